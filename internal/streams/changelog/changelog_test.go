package changelog

import (
	"encoding/binary"
	"fmt"
	"maps"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
	"pgregory.net/rapid"
)

func TestTheJavaHashIsTheClients(t *testing.T) {
	client := kgo.StickyKeyPartitioner(nil).ForTopic("")
	rapid.Check(t, func(t *rapid.T) {
		key, count := append([]byte{}, rapid.SliceOf(rapid.Byte()).Draw(t, "key")...), rapid.IntRange(1, 1000).Draw(t, "count")
		if got, want := Java.Partition(key, int32(count)), client.Partition(&kgo.Record{Key: key}, count); int(got) != want {
			t.Fatalf("got partition %d, want %d", got, want)
		}
	})
}

// stored returns what a store writes for a record's key.
func stored(rule Rule, key string, variant byte, count int32) (changelogKey, value []byte) {
	at := binary.BigEndian.AppendUint64(nil, 1_900_000_000_000+uint64(variant))
	switch rule.Layout {
	case Window:
		return slices.Concat([]byte(key), at, []byte{0, 0, 0, variant}), at
	case Session:
		return slices.Concat([]byte(key), at, at), at
	case SuppressedWindow:
		return slices.Concat([]byte(key), at), at
	case OuterJoin:
		return slices.Concat(at, []byte{variant % 2}, []byte(key)), at
	case Subscription:
		primary := fmt.Append(nil, "primary", key, variant)
		value = binary.BigEndian.AppendUint32(slices.Concat([]byte{1, 3}, make([]byte, 16), primary), uint32(rule.PrimaryHash.Partition(primary, count)))
		return slices.Concat(binary.BigEndian.AppendUint32(nil, uint32(len(key))), []byte(key), primary), value
	default:
		return []byte(key), at
	}
}

type entry struct{ key, value, mark []byte }

func restore(log []entry) map[string]string {
	state := map[string]string{}
	for _, e := range log {
		if state[string(e.key)] = string(e.value); e.value == nil {
			delete(state, string(e.key))
		}
	}
	return state
}

// compact drops what a later record supersedes, up to an offset, and the tombstones too.
func compact(log []entry, upTo int) (kept []entry) {
	for i, e := range log {
		if i >= upTo || e.value != nil && !slices.ContainsFunc(log[i+1:upTo], func(later entry) bool { return slices.Equal(e.key, later.key) }) {
			kept = append(kept, e)
		}
	}
	return kept
}

func TestRepeatedRescalesLeaveWhatTheNewCountWouldHave(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		rule, count := rapid.SampledFrom(Rules()).Draw(t, "rule"), int32(rapid.IntRange(2, 5).Draw(t, "count"))
		logs := make([][]entry, count)
		type id struct {
			key     string
			variant byte
		}
		live := map[id]bool{}
		put := func(at id, alive bool) {
			key, value := stored(rule, at.key, at.variant, count)
			if live[at] = alive; !alive {
				value = nil
			}
			partition := rule.Hash.Partition([]byte(at.key), count)
			logs[partition] = append(logs[partition], entry{key, value, nil})
		}
		for i := range 40 {
			put(id{fmt.Sprint("a-rather-long-key-", i), 0}, true)
		}
		for range 3 {
			for _, i := range rapid.SliceOfN(rapid.IntRange(0, 59), 0, 20).Draw(t, "writes") {
				at := id{fmt.Sprint("another-key-", i/3), byte(i % 2)}
				if rule.Layout == KeyValue {
					at.variant = 0
				}
				put(at, i%3 > 0)
			}
			evidence := NewEvidence(count)
			for partition := range logs {
				logs[partition] = compact(logs[partition], rapid.IntRange(0, len(logs[partition])).Draw(t, "compacted"))
				for _, e := range logs[partition] {
					evidence.Add(int32(partition), e.key, e.value, e.mark)
				}
			}
			// CRC-32 is linear, so a prefix that all keys share can leave its low bits as they
			// were. A second rule then fits, and the command asks which it is.
			linear := rule.Hash != Java && count&(count-1) == 0
			if left := evidence.Rules(); !slices.Contains(left, rule) || len(left) > 1 && !linear || !evidence.Proves(rule) {
				t.Fatalf("the evidence leaves %v", evidence.Rules())
			}
			before, from := slices.Clone(logs), count
			count += int32(rapid.IntRange(1, 5).Draw(t, "more"))
			logs = append(logs, make([][]entry, count-from)...)
			for partition, log := range before {
				for _, e := range log {
					if next, value, changed := rule.Move(e.key, e.value, int32(partition), from, count); changed {
						logs[partition] = append(logs[partition], entry{e.key, nil, rule.Mark()})
						logs[next] = append(logs[next], entry{e.key, value, e.mark})
					}
				}
			}
			for partition, log := range logs {
				want := map[string]string{}
				for at, alive := range live {
					if key, value := stored(rule, at.key, at.variant, count); alive && rule.Hash.Partition([]byte(at.key), count) == int32(partition) {
						want[string(key)] = string(value)
					}
				}
				if got := restore(log); !maps.Equal(got, want) {
					t.Fatalf("partition %d of %d restores %q, want %q", partition, count, got, want)
				}
			}
		}
	})
}

func TestOnePartitionOrFewKeysProveNothing(t *testing.T) {
	rule := Rule{Layout: KeyValue, Hash: Java}
	for _, c := range []struct {
		count, keys int32
		proves      bool
	}{{1, 1000, false}, {4, 7, false}, {4, 8, true}} {
		evidence := NewEvidence(c.count)
		for i := range 3 * c.keys {
			key := fmt.Append(nil, i%c.keys)
			evidence.Add(Java.Partition(key, c.count), key, key, nil)
		}
		if evidence.Proves(rule) != c.proves {
			t.Errorf("%+v does not hold", c)
		}
	}
}

func TestOldVersionsArriveAtTheHorizon(t *testing.T) {
	v := Versions{HistoryMs: 100, Horizon: 900}
	var got []int64
	for _, at := range []int64{500, 450, 300, 600, 950, 890, 840} {
		if v.Accepts(at) {
			if moved, needed := v.Retime([]byte("k"), at); needed {
				got = append(got, at, moved)
			}
		}
	}
	// 450 is behind a newer version. The store never took 300 and 840.
	if want := []int64{500, 900, 600, 900, 950, 950, 890, 900}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func FuzzRecords(f *testing.F) {
	for _, rule := range Rules() {
		key, value := stored(rule, "key", 1, 4)
		f.Add(key, value, Commit{StreamTime: 5, Emitted: map[string]int64{"a": 1}, Token: "t"}.Metadata())
	}
	f.Fuzz(func(t *testing.T, key, value []byte, metadata string) {
		for _, rule := range Rules() {
			part, fits := rule.Layout.RecordKey(key)
			if !fits {
				continue
			}
			rule.Layout.Detail(key)
			partition := rule.Hash.Partition(part, 4)
			if next, moved, _ := rule.Move(key, value, partition, 4, 7); rule.explains(key, value, partition, 4) && !rule.explains(key, moved, next, 7) {
				t.Errorf("%v does not explain the record that it moved", rule)
			}
		}
		c := ParseCommit(metadata)
		if again := ParseCommit(c.Metadata()); again.StreamTime != c.StreamTime || again.Token != c.Token || !maps.Equal(again.Emitted, c.Emitted) {
			t.Errorf("%+v came back as %+v", c, again)
		}
	})
}
