package mirror

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/config"
	"github.com/millrace-io/millrace/internal/replica"
	"github.com/millrace-io/millrace/internal/wire/batch"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// partition is what a broker remembers of a copy for as long as it leads it.
type partition struct {
	id   protocol.PartitionID
	name protocol.TopicPartition

	mu        sync.Mutex
	sourceEnd protocol.Offset
	heard     time.Time
	problem   string
	// The copy cannot go on until our own epoch and producer ids are above these.
	wantedEpoch protocol.LeaderEpoch
	wantedID    int64
	// emptyUpTo is the source's end when it last had nothing to give below it.
	emptyUpTo protocol.Offset
	// The copy has all that the source had at level. It will have as of markedAt once it reaches mark.
	level, markedAt time.Time
	mark            protocol.Offset
	outdated        bool
	servedAt        time.Time
}

func (p *partition) wants() (protocol.LeaderEpoch, int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.wantedEpoch, p.wantedID
}

func (p *partition) lastServed() time.Time {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.servedAt
}

// task is a copy during one term of ours and one of the source's. It belongs to one lane.
type task struct {
	*partition
	leader      *replica.Leader
	sourceID    protocol.UUID
	sourceEpoch protocol.LeaderEpoch
	// tombstoneLife is 0 unless the topic is compacted.
	tombstoneLife time.Duration

	tail    replica.Tail
	dropped bool
}

// tombstoneLife returns how long a compacted topic is sure to keep a tombstone or marker.
// It is never so short that the pause between two fetches would count as an absence.
func tombstoneLife(settings *config.Values) time.Duration {
	if !slices.Contains(config.CleanupPolicy.Get(settings), "compact") {
		return 0
	}
	return max(protocol.Millis(config.DeleteRetentionMs.Get(settings)), CallTimeout)
}

var (
	errOutdated = errors.New("the copy has been behind for longer than delete.retention.ms, and may have missed deletions; " +
		"unless it starts again by itself, raise that setting at the source or the rate, and delete the copy")
	errWaiting = errors.New("the copy waits for the controller to move past the source's leader epochs and producer ids")
)

// take acts on the source's answer. Unless first, a lack of records means nothing.
func (t *task) take(answer *kmsg.FetchResponseTopicPartition, idFloor int64, first bool) error {
	start, diverging := protocol.Offset(answer.LogStartOffset), answer.DivergingEpoch
	switch {
	case answer.ErrorCode == kerr.OffsetOutOfRange.Code:
		return errOutOfRange
	case answer.ErrorCode != 0:
		return fmt.Errorf("the source says %w", kerr.ErrorForCode(answer.ErrorCode))
	case diverging.EndOffset >= 0 && protocol.Offset(diverging.EndOffset) <= t.tail.Start && t.tail.Start < t.tail.End:
		return errors.New("the source has lost every record that the copy has; keep them with `millrace migrate finish --force`, or delete the copy to follow the source")
	case diverging.EndOffset >= 0:
		return cmp.Or(t.leader.DropFork(t.tail, protocol.LeaderEpoch(diverging.Epoch), protocol.Offset(diverging.EndOffset)), replica.ErrSpent)
	}
	batches, err := t.vet(answer.RecordBatches, protocol.Offset(answer.HighWatermark), idFloor, first)
	if err != nil {
		return err
	}
	return t.leader.AppendCopied(t.tail, batches, start)
}

// errOutOfRange is for the lane to look into, since Kafka's answer leaves out the log's start.
var errOutOfRange = errors.New("the offset is out of the source's range")

// skipTo follows errOutOfRange.
func (t *task) skipTo(sourceStart protocol.Offset) error {
	if sourceStart <= t.tail.End {
		return fmt.Errorf("the copy ends at offset %d, which the source's log has not reached; delete the copy to start again", t.tail.End)
	}
	return cmp.Or(t.leader.SkipTo(t.tail, sourceStart), replica.ErrSpent)
}

// vet returns the batches to append.
func (t *task) vet(data []byte, sourceEnd protocol.Offset, idFloor int64, first bool) ([]byte, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	now := time.Now()
	t.sourceEnd, t.heard, t.problem = sourceEnd, now, ""
	if len(data) >= batch.HeaderSize && !batch.HasMagic(data) {
		return nil, fmt.Errorf("the records at offset %d have a format from before Kafka 0.11; delete them at the source, or leave the topic out", t.tail.End)
	}

	size, next, epoch, thinned := 0, t.tail.End, max(t.tail.LastEpoch, 0), false
	for b := range batch.All(data) {
		// Kafka's epochs do not fall, but batches from before it had them have none.
		if epoch = max(epoch, b.LeaderEpoch()); epoch >= t.leader.Epoch() || b.ProducerID() >= idFloor {
			t.wantedEpoch, t.wantedID = max(t.wantedEpoch, epoch), max(t.wantedID, b.ProducerID())
			return nil, errWaiting
		}
		b.SetLeaderEpoch(epoch)
		thinned = thinned || b.BaseOffset() > next || protocol.Offset(b.Count()) < b.NextOffset()-b.BaseOffset()
		size, next = size+len(b), b.NextOffset()
	}
	batches := data[:size]
	// Compaction can leave no batch at the end of a log. A source that reads from tiered
	// storage may also answer with nothing, but never of a compacted topic.
	if bare := len(data) == 0 && first && next < sourceEnd && t.tombstoneLife > 0; bare && t.emptyUpTo == sourceEnd {
		batches, next, thinned = batch.Placeholders(next, sourceEnd, max(epoch, t.sourceEpoch)), sourceEnd, true
	} else if t.emptyUpTo = 0; bare {
		t.emptyUpTo = sourceEnd
	}

	if t.tail.Start == t.tail.End {
		t.level = now // It holds nothing that a tombstone could delete.
	} else if t.level.IsZero() {
		t.level = t.tail.Written
	}
	if t.outdated = t.outdated || t.tombstoneLife > 0 && thinned && now.Sub(t.level) > t.tombstoneLife; t.outdated {
		return nil, errOutdated
	}
	switch {
	case next >= sourceEnd:
		t.level, t.markedAt, t.mark = now, now, sourceEnd
	case next >= t.mark:
		if t.markedAt.After(t.level) {
			t.level = t.markedAt
		}
		t.markedAt, t.mark = now, sourceEnd
	}
	if len(batches) > 0 {
		t.servedAt = now
	}
	return batches, nil
}
