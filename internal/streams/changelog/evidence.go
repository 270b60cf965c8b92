package changelog

import (
	"hash/crc32"
	"math"
	"slices"
)

// MarkHeader is on the tombstones that a rescale or an adoption leaves. What comes
// before one in its partition is either deleted, or where the marked rule puts it.
// So a later rescale needs no memory of which keys are dead, and compaction removes
// no mark before the records that it excuses.
const MarkHeader = "millrace.moved"

// Mark returns the value of MarkHeader. An empty one says that all was deleted.
func (r Rule) Mark() []byte {
	return []byte{byte(slices.Index(Layouts, r.Layout)), byte(slices.Index(Hashes, r.Hash)), byte(slices.Index(Hashes, r.PrimaryHash))}
}

// provingBits is how unlikely it must be that a wrong rule fits by chance.
const provingBits = 16

// Evidence narrows the rules down to those that explain every record of a changelog.
// Its size is fixed.
type Evidence struct {
	count int32
	rules []Rule
	// Sets of rules: those that fit the finished partitions, and the present one.
	settled, present uint64
	partition        int32
	keys             [][]uint32 // Some distinct keys that each rule has explained.
	marked           bool

	// Values counts the records that are not tombstones.
	Values int64
}

// NewEvidence starts on a changelog that was written as count partitions.
func NewEvidence(count int32) *Evidence {
	rules := Rules()
	return &Evidence{count: count, rules: rules, keys: make([][]uint32, len(rules)), settled: math.MaxUint64, present: math.MaxUint64}
}

// Add takes the records one partition after another, each in order. The mark is nil
// for a record that has none.
func (e *Evidence) Add(partition int32, key, value, mark []byte) {
	if partition != e.partition {
		e.partition, e.settled, e.present = partition, e.settled&e.present, math.MaxUint64
	}
	if value == nil && mark != nil {
		e.present = math.MaxUint64
		if i := slices.IndexFunc(e.rules, func(r Rule) bool { return slices.Equal(r.Mark(), mark) }); i >= 0 {
			e.present, e.marked = 1<<i, true
		}
	}
	if value == nil || key == nil {
		return
	}
	e.Values++
	for i, rule := range e.rules {
		if e.present&e.settled&(1<<i) == 0 {
			continue
		}
		if !rule.explains(key, value, partition, e.count) {
			e.present &^= 1 << i
		} else if len(e.keys[i]) < provingBits {
			part, _ := rule.Layout.RecordKey(key)
			if sum := crc32.ChecksumIEEE(part); !slices.Contains(e.keys[i], sum) {
				e.keys[i] = append(e.keys[i], sum)
			}
		}
	}
}

// Rules returns those that explain every record.
func (e *Evidence) Rules() (rules []Rule) {
	for i, rule := range e.rules {
		if e.present&e.settled&(1<<i) != 0 {
			rules = append(rules, rule)
		}
	}
	return rules
}

// Proves reports whether one of Rules has explained too many keys to fit by chance.
// With one partition none has.
func (e *Evidence) Proves(rule Rule) bool {
	return e.marked || float64(len(e.keys[slices.Index(e.rules, rule)]))*math.Log2(float64(e.count)) >= provingBits
}
