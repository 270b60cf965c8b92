package group

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/coordinator"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// Offsets are stored in Kafka's format, which lag monitors read.
const (
	offsetKeyVersion   = 1
	offsetValueVersion = 4
	// expiryTag holds the expiry that OffsetCommit v2-4 may ask for. Kafka falls
	// back to value version 1 for that, which has no topic id.
	expiryTag = 10000
	// offsetRecordBytes bounds a record's size apart from its strings.
	offsetRecordBytes = coordinator.RecordOverhead + 72
)

// Offset is a group's position in a partition.
type Offset struct {
	protocol.TopicPartition
	TopicID     protocol.UUID
	Offset      protocol.Offset
	LeaderEpoch protocol.LeaderEpoch
	Metadata    string
}

// stored is an offset with what decides its fate.
type stored struct {
	Offset
	committedMs int64
	expiresMs   int64 // Zero unless the client chose it.
	order       uint64
}

type offsets map[protocol.TopicPartition]stored

func comparePartitions(a, b protocol.TopicPartition) int {
	return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Partition, b.Partition))
}

func (o offsets) partitions() []protocol.TopicPartition {
	return slices.SortedFunc(maps.Keys(o), comparePartitions)
}

func offsetKey(groupID string, tp protocol.TopicPartition) []byte {
	key := kmsg.OffsetCommitKey{Version: offsetKeyVersion, Group: groupID, Topic: tp.Topic, Partition: tp.Partition}
	return key.AppendTo(make([]byte, 0, 10+len(groupID)+len(tp.Topic)))
}

func (o stored) record(groupID string) coordinator.Record {
	value := kmsg.OffsetCommitValue{
		Version: offsetValueVersion, Offset: int64(o.Offset.Offset), LeaderEpoch: int32(o.LeaderEpoch),
		Metadata: o.Metadata, CommitTimestamp: o.committedMs, TopicID: o.TopicID,
	}
	if o.expiresMs != 0 {
		value.UnknownTags.Set(expiryTag, binary.BigEndian.AppendUint64(nil, uint64(o.expiresMs)))
	}
	return coordinator.Record{Key: offsetKey(groupID, o.TopicPartition), Value: value.AppendTo(make([]byte, 0, 48+len(o.Metadata)))}
}

func decodeOffset(tp protocol.TopicPartition, data []byte) (stored, error) {
	var value kmsg.OffsetCommitValue
	if err := value.ReadFrom(data); err != nil {
		return stored{}, fmt.Errorf("the offset of %q is unreadable: %w", tp, err)
	}
	if value.Version != offsetValueVersion {
		return stored{}, fmt.Errorf("the offset of %q has version %d, which is unknown to this build; run a newer Millrace", tp, value.Version)
	}
	o := stored{
		Offset:      Offset{tp, value.TopicID, protocol.Offset(value.Offset), protocol.LeaderEpoch(value.LeaderEpoch), value.Metadata},
		committedMs: value.CommitTimestamp,
	}
	value.UnknownTags.Each(func(tag uint32, field []byte) {
		if tag == expiryTag && len(field) == 8 {
			o.expiresMs = int64(binary.BigEndian.Uint64(field))
		}
	})
	return o, nil
}

func (st *state) applyOffset(raw coordinator.Record, producerID int64) error {
	var key kmsg.OffsetCommitKey
	if err := key.ReadFrom(raw.Key); err != nil {
		return fmt.Errorf("an offset's key is unreadable: %w", err)
	}
	tp := protocol.TopicPartition{Topic: key.Topic, Partition: key.Partition}
	e := st.entry(key.Group)
	defer st.prune(e)
	if raw.Value == nil {
		// Compaction lets a tombstone displace an earlier pending offset too.
		delete(e.offsets, tp)
		for producerID, pending := range e.pending {
			if delete(pending, tp); len(pending) == 0 {
				delete(e.pending, producerID)
			}
		}
		return nil
	}
	o, err := decodeOffset(tp, raw.Value)
	if err != nil {
		return err
	}
	st.commits++
	o.order = st.commits
	st.topics[o.TopicID] = struct{}{}
	if producerID == coordinator.NoProducer {
		put(&e.offsets, tp, o)
		return nil
	}
	pending, groups := e.pending[producerID], st.transactions[producerID]
	put(&pending, tp, o)
	put(&e.pending, producerID, pending)
	put(&groups, e.id, struct{}{})
	st.transactions[producerID] = groups
	return nil
}

// put sets a key of a map that is made on first use.
func put[M ~map[K]V, K comparable, V any](m *M, key K, value V) {
	if *m == nil {
		*m = M{}
	}
	(*m)[key] = value
}

// EndTransaction implements coordinator.Machine.
func (st *state) EndTransaction(producerID int64, commit bool) {
	for id := range st.transactions[producerID] {
		e := st.groups[id]
		if e == nil {
			continue
		}
		for tp, o := range e.pending[producerID] {
			// The last record written wins, as it does in compaction.
			if commit && o.order > e.offsets[tp].order {
				put(&e.offsets, tp, o)
			}
		}
		delete(e.pending, producerID)
		st.prune(e)
	}
	delete(st.transactions, producerID)
}

func (e *entry) isPending(tp protocol.TopicPartition) bool {
	for _, pending := range e.pending {
		if _, ok := pending[tp]; ok {
			return true
		}
	}
	return false
}

// partitions returns those with a committed or a pending offset, in order.
func (e *entry) partitions() []protocol.TopicPartition {
	all := slices.Collect(maps.Keys(e.offsets))
	for _, pending := range e.pending {
		all = slices.AppendSeq(all, maps.Keys(pending))
	}
	slices.SortFunc(all, comparePartitions)
	return slices.Compact(all)
}

// deleteOffset writes a tombstone, unless the batch is too full for one.
func deleteOffset(op *coordinator.Op, groupID string, tp protocol.TopicPartition) (done bool) {
	key := offsetKey(groupID, tp)
	if op.Room() < len(key)+coordinator.RecordOverhead {
		return false
	}
	op.Write(coordinator.Record{Key: key})
	return true
}
