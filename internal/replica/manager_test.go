package replica_test

import (
	"errors"
	"fmt"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/millrace-io/millrace/internal/cluster/metadata"
	"github.com/millrace-io/millrace/internal/replica"
	"github.com/millrace-io/millrace/internal/storage/vfs"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

func TestIdlePartitionsCostNothing(t *testing.T) {
	bubble(t, func(t *testing.T, w *world) {
		one := w.start(1)
		goroutines := runtime.NumGoroutine()
		w.create(1000, alone)
		expect(t, "the log", one.committed(), "")
		w.sleep(time.Hour)
		expect(t, "the directories", one.directories(), 0)
		if now := runtime.NumGoroutine(); now > goroutines {
			t.Fatalf("the goroutines grew from %d to %d", goroutines, now)
		}
	})
}

func TestStartOpensNoLog(t *testing.T) {
	bubble(t, func(t *testing.T, w *world) {
		one := w.start(1)
		w.create(10, alone)
		for p := range int32(10) {
			one.produceTo(p, "a")
		}
		disk := one.disk.Kill()
		var touched atomic.Int32
		disk.Inject(func(_ vfs.Op, name string) error {
			if strings.Contains(name, "-") {
				touched.Add(1)
			}
			return nil
		})
		one = one.restart(disk)
		expect(t, "the calls on logs", touched.Load(), 0)
		expect(t, "the log", one.committed(), "a")
	})
}

func TestRecreatedTopicInheritsNothing(t *testing.T) {
	bubble(t, func(t *testing.T, w *world) {
		one := w.start(1)
		w.create(1, alone)
		one.produce(1, "a").expect(nil)
		id := protocol.UUID{2}
		w.apply(metadata.Record{RemoveTopic: &topicID}, metadata.Record{Topic: &metadata.TopicRecord{ID: id, Name: topic}},
			metadata.Record{Partition: &metadata.PartitionRecord{TopicID: id, State: &metadata.Partition{Replicas: alone, ISR: alone, Leader: 1}}})
		expect(t, "the directories", one.directories(), 0)
		expect(t, "the end", one.end(), 0)
		expectCode(t, one.fetch(fetchRequest(0)).ErrorCode, kerr.UnknownTopicID)
	})
}

func TestReplicaThatReturnsBeforeItsFilesAreGoneStartsEmpty(t *testing.T) {
	bubble(t, func(t *testing.T, w *world) {
		one := w.start(1)
		w.create(1, alone)
		one.produce(1, "a").expect(nil)
		one.disk.Inject(func(vfs.Op, string) error { return errors.New("the disk is busy") })
		for _, id := range []int32{2, 1} {
			w.change(func(p *metadata.Partition) {
				p.Replicas, p.ISR, p.Leader, p.LeaderEpoch = []int32{id}, []int32{id}, id, p.LeaderEpoch+1
			})
		}
		one.disk.Inject(nil)
		one.produce(1, "b").expect(nil)
		w.sleep(time.Minute)
		expect(t, "the log", one.committed(), "b")
	})
}

func TestOldMetadataIsNotActedOn(t *testing.T) {
	bubble(t, func(t *testing.T, w *world) {
		one := w.start(1)
		beforeTheTopic := w.image
		w.create(2, alone)
		one.produceTo(0, "a")
		one.produceTo(1, "b")
		check(t, one.disk.MkdirAll("/data/lost+found"))
		withTheTopic, disk := w.image, one.disk.Kill()
		_ = one.Close()

		w.change(func(p *metadata.Partition) { p.Replicas, p.ISR, p.Leader = []int32{2}, []int32{2}, 2 })
		w.register(1)
		one = w.open(1, disk)
		for _, image := range []*metadata.Image{beforeTheTopic, withTheTopic} {
			one.Apply(image, metadata.Diff(one.image, image))
			one.image = image
			one.produce(1, "c").expect(kerr.NotLeaderForPartition)
			expect(t, "the directories before catching up", one.directories(), 3)
		}
		one.catchUp()
		w.settle()
		expect(t, "the directories after catching up", one.directories(), 2)

		w.register(1) // Another process has taken the id.
		one.submit(1, &replica.Produce{Acks: 1}, build(nil, "d")).expect(kerr.NotLeaderForPartition)
		expect(t, "the directories of a superseded broker", one.directories(), 2)
	})
}

func TestWatchersSeeEachTerm(t *testing.T) {
	bubble(t, func(t *testing.T, w *world) {
		one := w.start(1)
		w.create(1, pair)
		var seen []string
		one.Watch(topic, func(_ int32, l *replica.Leader) {
			if l == nil {
				seen = append(seen, "resigned")
			} else {
				seen = append(seen, fmt.Sprint(l.Epoch()))
			}
		})
		term := one.leader()
		end, err := term.Append(build(nil, "a"), replica.Guard{})
		check(t, err)
		data, err := term.Read(nil, 0, 1)
		check(t, err)
		expect(t, "the uncommitted log", values(t, data), "a")
		one.expectHighWatermark(0)
		one.fetchAs(2, 1)
		check(t, term.Wait(t.Context(), end))

		w.setISR(1)
		w.elect(1, 1)
		_, err = term.Append(build(nil, "b"), replica.Guard{})
		expectError(t, err, kerr.NotLeaderForPartition)
		w.elect(2, 2)
		w.elect(1, 1)
		w.apply(metadata.Record{RemoveTopic: &topicID})
		expect(t, "the terms", strings.Join(seen, " "), "0 1 resigned 3 resigned")
	})
}

func TestCloseEndsWaitsAndSyncs(t *testing.T) {
	bubble(t, func(t *testing.T, w *world) {
		one := w.start(1)
		w.create(1, pair)
		one.produce(1, "a")
		one.fetchAs(2, 1)
		pending, parked := one.produce(-1, "b"), one.park(fetchRequest(1))
		check(t, one.Close())
		pending.expect(kerr.NotLeaderForPartition)
		expectCode(t, first(w.answered(parked)).ErrorCode, kerr.NotLeaderForPartition)
		expect(t, "the open files", one.disk.OpenFiles(), 0)

		one = one.restart(one.disk.Crash(1))
		expect(t, "the end", one.end(), 2)
	})
}
