package replica_test

import (
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/millrace-io/millrace/internal/replica"
	"github.com/millrace-io/millrace/internal/storage/vfs"
	"github.com/millrace-io/millrace/internal/wire/batch"
)

const unsynced = "flush.messages=9223372036854775807"

// onSync runs fn before each sync of a segment.
func (b *broker) onSync(fn func() error) {
	b.disk.Inject(func(op vfs.Op, name string) error {
		if op == vfs.OpSync && strings.HasSuffix(name, ".log") {
			return fn()
		}
		return nil
	})
}

func (b *broker) countSyncs() *atomic.Int32 {
	var syncs atomic.Int32
	b.onSync(func() error {
		syncs.Add(1)
		return nil
	})
	return &syncs
}

func TestWritersShareASyncAndAreAnsweredAfterIt(t *testing.T) {
	bubble(t, func(t *testing.T, w *world) {
		one := w.start(1)
		w.create(1, alone, "flush.messages=1")
		disk := make(chan error)
		one.onSync(func() error { return <-disk })
		leading, second, third := one.produce(1, "a"), one.produce(-1, "b"), one.produce(1, "c")
		leading.expectWaiting()
		expect(t, "the log before any sync", one.committed(), "")
		disk <- nil
		leading.expect(nil)
		second.expectWaiting()
		disk <- nil
		second.expect(nil)
		third.expect(nil)

		one = one.restart(one.disk.Crash(1))
		w.elect(1, 1)
		expect(t, "the log after a power cut", one.committed(), "a b c")
	})
}

func TestFollowerSyncsBeforeItReportsProgress(t *testing.T) {
	bubble(t, func(t *testing.T, w *world) {
		one, two := w.start(1), w.start(2)
		w.create(1, pair, "flush.messages=1")
		disk := make(chan error)
		two.onSync(func() error { return <-disk })
		pending := one.produce(-1, "a")
		pending.expectWaiting()
		close(disk)
		pending.expect(nil)
	})
}

func TestRetryOfWhatAKilledProcessLeftUnsyncedIsSyncedFirst(t *testing.T) {
	bubble(t, func(t *testing.T, w *world) {
		one := w.start(1)
		w.create(1, alone, unsynced)
		send := func() write {
			return one.submit(0, &replica.Produce{Acks: -1}, build(func(b *batch.Builder) { b.Producer(7, 0, 0, false) }, "a"))
		}
		send().expect(nil)
		one = one.restart(one.disk.Kill())
		w.apply(topicSettings("flush.messages=1"))
		w.elect(1, 1)
		syncs := one.countSyncs()
		send().expect(nil)
		expect(t, "the syncs", syncs.Load(), 1)
	})
}

func TestLastReplicaStandingSyncs(t *testing.T) {
	bubble(t, func(t *testing.T, w *world) {
		one := w.start(1)
		w.start(2)
		w.create(1, pair, "min.insync.replicas=2", unsynced)
		syncs := one.countSyncs()
		one.produce(-1, "a").expect(nil)
		expect(t, "the syncs with a second copy", syncs.Load(), 0)
		w.setISR(1)
		expect(t, "the syncs without", syncs.Load(), 1)
	})
}

func TestFlushMessagesAndFlushMs(t *testing.T) {
	bubble(t, func(t *testing.T, w *world) {
		one := w.start(1)
		w.create(1, alone, "flush.messages=3", "flush.ms=1000")
		syncs := one.countSyncs()
		one.produce(1, "a", "b").expect(nil)
		expect(t, "the syncs after two records", syncs.Load(), 0)
		one.produce(1, "c").expect(nil)
		expect(t, "the syncs after three", syncs.Load(), 1)
		one.produce(1, "d").expect(nil)
		w.sleep(time.Second)
		expect(t, "the syncs after a second", syncs.Load(), 2)
		w.sleep(time.Hour)
		expect(t, "the syncs after an idle hour", syncs.Load(), 2)
	})
}

func TestFullSegmentIsSyncedAndNobodyWaits(t *testing.T) {
	bubble(t, func(t *testing.T, w *world) {
		one := w.start(1)
		w.create(1, alone, "segment.bytes=1048576", unsynced)
		disk, large := make(chan error), strings.Repeat("x", 600<<10)
		defer close(disk)
		var syncs atomic.Int32
		one.onSync(func() error {
			syncs.Add(1)
			return <-disk
		})
		one.produce(-1, large).expect(nil)
		expect(t, "the syncs while the segment has room", syncs.Load(), 0)
		one.produce(-1, large).expect(nil)
		one.produce(-1, "a").expect(nil)
		expect(t, "the syncs under way", syncs.Load(), 1)
	})
}

func TestFailedSyncAcknowledgesNothingAndIsNotRepeated(t *testing.T) {
	for _, replicas := range [][]int32{alone, pair} {
		bubble(t, func(t *testing.T, w *world) {
			one := w.start(1)
			w.start(2)
			w.create(1, replicas, "flush.messages=1")
			one.onSync(func() error { return errors.New("input/output error") })
			one.produce(-1, "a").expect(kerr.KafkaStorageError)
			syncs := one.countSyncs()
			w.sleep(time.Minute)
			one.produce(-1, "b").expect(kerr.KafkaStorageError)
			_, err := one.leader().Committed()
			expectError(t, err, kerr.KafkaStorageError)
			expect(t, "further syncs", syncs.Load(), 0)
			expect(t, "standing down", one.diskFailed.Load(), len(replicas) > 1)
		})
	}
}

func TestFullDiskFailsWritesKeepsReadsAndRecovers(t *testing.T) {
	bubble(t, func(t *testing.T, w *world) {
		one, two := w.start(1), w.start(2)
		w.create(1, pair)
		one.produce(-1, "a").expect(nil)
		one.disk.SetCapacity(1)
		one.produce(-1, "lost").expect(kerr.KafkaStorageError)
		expect(t, "the log", one.committed(), "a")
		one.disk.SetCapacity(1 << 20)

		two.disk.SetCapacity(1)
		pending := one.produce(-1, "b")
		w.sleep(5 * time.Second)
		pending.expectWaiting()
		two.disk.SetCapacity(1 << 20)
		w.sleep(2 * time.Second)
		pending.expect(nil)
		expect(t, "the follower's log", two.committed(), "a b")
		expect(t, "standing down", one.diskFailed.Load() || two.diskFailed.Load(), false)
	})
}

func TestLogThatWillNotOpenIsTriedAgain(t *testing.T) {
	bubble(t, func(t *testing.T, w *world) {
		one := w.start(1)
		w.create(1, alone)
		one.produce(1, "a").expect(nil)
		one = one.restart(one.disk.Kill())
		w.elect(1, 1)
		one.disk.Inject(func(vfs.Op, string) error { return errors.New("too many open files") })
		one.produce(1, "b").expect(kerr.KafkaStorageError)
		one.disk.Inject(nil)
		w.sleep(time.Second)
		expect(t, "the log", one.committed(), "a")
	})
}

func TestRetentionKeepsItsPaceEvenOnUntouchedLogs(t *testing.T) {
	bubble(t, func(t *testing.T, w *world) {
		one := w.start(1)
		w.create(1, alone, "retention.ms=1500")
		one.produce(1, "a").expect(nil)
		one = one.restart(one.disk.Kill())
		w.elect(1, 1)
		w.sleep(2 * time.Second)
		expect(t, "the start", one.offset(replica.Earliest, -1), 1)

		one.produce(1, "b").expect(nil)
		w.apply(topicSettings("retention.ms=-1"))
		w.sleep(time.Minute)
		expect(t, "the log under the new setting", one.committed(), "b")
	}, "log.retention.check.interval.ms=1000")
}

func TestCompactionKeepsItsPaceOnLeaderAndFollower(t *testing.T) {
	bubble(t, func(t *testing.T, w *world) {
		one, two := w.start(1), w.start(2)
		w.create(1, pair, "cleanup.policy=compact", "internal.segment.bytes=100", "min.cleanable.dirty.ratio=0")
		for _, value := range []string{"a1", "b1", "a2", "c1"} {
			one.produce(-1, value).expect(nil)
		}
		w.sleep(time.Second)
		expect(t, "the log before the cleaner's turn", one.committed(), "a1 b1 a2 c1")
		w.sleep(time.Second)
		expect(t, "the leader's log", one.committed(), "b1 a2 c1")
		expect(t, "the follower's log", two.committed(), "b1 a2 c1")
	}, "log.cleaner.backoff.ms=2000")
}

func TestIdleProducersExpire(t *testing.T) {
	bubble(t, func(t *testing.T, w *world) {
		one := w.start(1)
		w.create(1, alone)
		one.submit(0, &replica.Produce{Acks: -1}, build(func(b *batch.Builder) { b.Producer(7, 0, 0, false) }, "a"))
		for _, want := range []int{1, 0} {
			w.sleep(3 * time.Second)
			producers, err := one.partition().Producers()
			check(t, err)
			expect(t, "the producers", len(producers), want)
		}
	}, "producer.id.expiration.ms=5000", "producer.id.expiration.check.interval.ms=1000")
}
