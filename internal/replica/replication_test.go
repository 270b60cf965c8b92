package replica_test

import (
	"bytes"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/cluster/metadata"
	"github.com/millrace-io/millrace/internal/config"
	"github.com/millrace-io/millrace/internal/replica"
	"github.com/millrace-io/millrace/internal/wire/batch"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

const (
	maxLag    = 30 * time.Second
	fetchWait = 500 * time.Millisecond
	rackAware = "replica.selector.class=" + config.RackAwareSelector
)

var (
	alone = []int32{1}
	pair  = []int32{1, 2}
	trio  = []int32{1, 2, 3}
)

func TestFollowersStoreBatchesUnchanged(t *testing.T) {
	bubble(t, func(t *testing.T, w *world) {
		one, two := w.start(1), w.start(2)
		w.create(1, pair)
		one.produce(-1, "a", "b").expect(nil)
		one.submit(0, &replica.Produce{Acks: -1}, build(func(b *batch.Builder) { b.Codec = batch.Zstd }, "c")).expect(nil)
		w.sleep(fetchWait)
		expect(t, "the follower's log", two.committed(), "a b c")
		if !bytes.Equal(one.fetch(fetchRequest(0)).RecordBatches, two.fetch(fetchRequest(0)).RecordBatches) {
			t.Fatal("the replicas differ")
		}
	})
}

func TestOnlyTheNextFetchIsProgress(t *testing.T) {
	bubble(t, func(t *testing.T, w *world) {
		one := w.start(1)
		w.create(1, trio)
		one.produce(1, "a")
		expect(t, "what was sent", values(t, one.fetchAs(2, 0).RecordBatches), "a")
		one.fetchAs(3, 1)
		one.expectHighWatermark(0)

		w.elect(1, 1, 2, 3) // Broker 3's progress is forgotten.
		one.fetchAs(2, 1)
		one.expectHighWatermark(0)

		one.produce(1, "b")
		one.fetchAs(2, 2)
		diverging := w.followerRequest(3, 2)
		diverging.Topics[0].Partitions[0].LastFetchedEpoch = 0
		one.fetch(diverging)
		one.expectHighWatermark(0)
		one.fetchAs(3, 2)
		one.expectHighWatermark(2)
	})
}

func TestHighWatermarkIsTheLowestEndAndNeverFalls(t *testing.T) {
	bubble(t, func(t *testing.T, w *world) {
		one := w.start(1)
		w.create(1, trio)
		one.produce(1, "a", "b", "c")
		one.fetchAs(2, 3)
		one.fetchAs(3, 2)
		one.expectHighWatermark(2)
		w.register(3)
		one.fetchAs(3, 0)
		one.expectHighWatermark(2)
	})
}

func TestCaughtUpReplicaOutsideTheISRIsWaitedForWhileEligible(t *testing.T) {
	bubble(t, func(t *testing.T, w *world) {
		one := w.start(1)
		w.create(1, trio)
		w.setISR(1)
		one.fetchAs(2, 0)
		one.fetchAs(3, 0) // Its turn to be proposed has not come.
		one.produce(1, "a")
		one.fetchAs(2, 1)
		one.expectHighWatermark(0)
		w.fence(3, true)
		one.expectHighWatermark(1)
	})
}

func TestHighWatermarkStandsStillBelowMinISR(t *testing.T) {
	bubble(t, func(t *testing.T, w *world) {
		one := w.start(1)
		w.create(1, trio, "min.insync.replicas=2")
		w.setISR(1)
		one.produce(1, "a").expect(nil)
		one.fetchAs(2, 1)
		one.expectHighWatermark(0)
		w.setISR(1, 2)
		one.expectHighWatermark(1)
	})
}

func TestMinISRIsAtMostTheReplicaCount(t *testing.T) {
	bubble(t, func(t *testing.T, w *world) {
		one := w.start(1)
		w.create(1, alone, "min.insync.replicas=2")
		one.produce(-1, "a").expect(nil)
	})
}

func TestConsumersReadBelowTheHighWatermark(t *testing.T) {
	bubble(t, func(t *testing.T, w *world) {
		one := w.start(1)
		w.create(1, pair)
		parked := one.park(fetchRequest(0))
		one.produce(1, "a")
		one.produce(1, "b")
		w.expectParked(parked)
		one.fetchAs(2, 1)
		expect(t, "what was read", values(t, first(w.answered(parked)).RecordBatches), "a")
		expectCode(t, one.fetch(fetchRequest(2)).ErrorCode, nil)
		expectCode(t, one.fetch(fetchRequest(3)).ErrorCode, kerr.OffsetOutOfRange)
	})
}

func TestTooFewReplicasAppendNothing(t *testing.T) {
	bubble(t, func(t *testing.T, w *world) {
		one := w.start(1)
		w.create(1, trio, "min.insync.replicas=2")
		w.setISR(1)
		one.produce(-1, "a").expect(kerr.NotEnoughReplicas)
		_, err := one.leader().Append(build(nil, "a"), replica.Guard{})
		expectError(t, err, kerr.NotEnoughReplicas)
		expect(t, "the end", one.end(), 0)
	})
}

func TestAcksAllOutcomes(t *testing.T) {
	for name, c := range map[string]struct {
		event func(*world, *broker)
		want  error
	}{
		"the whole ISR has it":   {func(_ *world, b *broker) { b.fetchAs(3, 1) }, nil},
		"the laggard is evicted": {func(w *world, _ *broker) { w.setISR(1, 2) }, nil},
		"leadership moves":       {func(w *world, _ *broker) { w.elect(2, 2, 3) }, kerr.NotLeaderForPartition},
		"the topic is deleted":   {func(w *world, _ *broker) { w.apply(metadata.Record{RemoveTopic: &topicID}) }, kerr.NotLeaderForPartition},
		"a shrink stops the high watermark": {func(w *world, _ *broker) {
			w.setISR(1)
			w.sleep(time.Minute)
		}, kerr.RequestTimedOut},
		"the same leader starts a new epoch": {func(w *world, b *broker) {
			w.elect(1, 1, 2)
			b.fetchAs(2, 1)
		}, nil},
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(t *testing.T, w *world) {
				one := w.start(1)
				w.create(1, trio, "min.insync.replicas=2")
				pending := one.produce(-1, "a")
				one.fetchAs(2, 1)
				pending.expectWaiting()
				c.event(w, one)
				pending.expect(c.want)
			})
		})
	}
}

func TestISRTooSmallByTheTimeOfTheAnswer(t *testing.T) {
	bubble(t, func(t *testing.T, w *world) {
		one := w.start(1)
		w.create(1, pair, "min.insync.replicas=2")
		r := replica.Produce{Acks: -1, Timeout: time.Second, Writes: []replica.Write{{Partition: one.partition(), Records: build(nil, "a")}}}
		one.Produce(t.Context(), &r)
		one.fetchAs(2, 1)
		w.setISR(1)
		r.Await(t.Context())
		expectError(t, r.Writes[0].Err, kerr.NotEnoughReplicasAfterAppend)
	})
}

func TestDuplicateWaitsForItsOriginal(t *testing.T) {
	bubble(t, func(t *testing.T, w *world) {
		one := w.start(1)
		w.create(1, pair)
		send := func() write {
			return one.submit(0, &replica.Produce{Acks: -1}, build(func(b *batch.Builder) { b.Producer(7, 0, 0, false) }, "a"))
		}
		send()
		retry := send()
		retry.expectWaiting()
		one.fetchAs(2, 1)
		retry.expect(nil)
		expect(t, "the log", one.committed(), "a")
	})
}

func TestFollowerTakesTheLeadersBounds(t *testing.T) {
	bubble(t, func(t *testing.T, w *world) {
		one, two := w.start(1), w.start(2)
		w.create(1, trio)
		one.produce(1, "a", "b")
		one.produce(1, "c")
		one.fetchAs(3, 2)
		w.sleep(fetchWait)
		expect(t, "the follower's end", two.end(), 3)
		expect(t, "the follower's committed log", two.committed(), "a b")

		w.fence(3, true)
		deletion, err := one.partition().DeleteRecords(1)
		check(t, err)
		lowest, err := deletion.Await(t.Context(), time.Now().Add(time.Millisecond))
		check(t, err)
		expect(t, "the low watermark", lowest, 1)
		expect(t, "the follower's start", two.offset(replica.Earliest, -2), 1)
	})
}

func TestStuckFollowerIsEvictedAndBusyOneIsNot(t *testing.T) {
	bubble(t, func(t *testing.T, w *world) {
		one := w.start(1)
		w.create(1, trio)
		one.fetchAs(2, 0)
		one.fetchAs(3, 0)
		w.sleep(10 * maxLag) // Level followers of an idle partition stay.
		// Broker 2 is always one record behind.
		for offset := range int64(44) {
			w.expectNoProposal()
			one.produce(1, "x")
			one.fetchAs(2, offset)
			w.sleep(time.Second)
		}
		w.sleep(time.Second)
		w.expectProposal(1, 2)
	})
}

func TestJoiningNeedsTheHighWatermarkAndTheEpochsStart(t *testing.T) {
	bubble(t, func(t *testing.T, w *world) {
		one := w.start(1)
		w.create(1, trio)
		w.setISR(1, 2)
		one.produce(1, "a", "b", "c")
		one.fetchAs(2, 2)
		one.fetchAs(3, 1)
		w.expectNoProposal()
		w.elect(1, 1, 2)
		one.fetchAs(3, 2)
		w.expectNoProposal()
		one.fetchAs(3, 3)
		w.expectProposal(1, 2, 3)
	})
}

func TestOnlyTheControllerChangesTheISR(t *testing.T) {
	bubble(t, func(t *testing.T, w *world) {
		one := w.start(1)
		w.create(1, trio)
		w.setISR(1)
		one.fetchAs(2, 0)
		p := w.expectProposal(1, 2)
		one.fetchAs(3, 0)
		w.answer(p, nil)
		one.fetchAs(3, 0)
		w.expectNoProposal()
		w.setISR(1, 2)
		one.fetchAs(3, 0)
		w.expectProposal(1, 2, 3)
	})
}

func TestPendingAdditionCounts(t *testing.T) {
	bubble(t, func(t *testing.T, w *world) {
		one := w.start(1)
		w.create(1, pair)
		w.setISR(1)
		one.fetchAs(2, 0)
		w.expectProposal(1, 2)
		pending := one.produce(-1, "a")
		w.sleep(maxLag + 20*time.Second) // It no longer counts as caught up.
		pending.expectWaiting()
	})
}

func TestPendingRemovalStillCounts(t *testing.T) {
	bubble(t, func(t *testing.T, w *world) {
		one := w.start(1)
		w.create(1, pair)
		pending := one.produce(-1, "a")
		w.sleep(maxLag * 3 / 2)
		w.answer(w.expectProposal(1), nil)
		pending.expectWaiting()
		w.setISR(1)
		pending.expect(nil)
	})
}

func TestAnswersToAProposal(t *testing.T) {
	const rollBack, hold, resend = "roll back", "hold", "resend"
	for code, want := range map[*kerr.Error]string{
		kerr.IneligibleReplica: rollBack, kerr.OperationNotAttempted: rollBack,
		kerr.UnknownTopicID: hold, kerr.UnknownTopicOrPartition: hold, kerr.FencedLeaderEpoch: hold,
		kerr.InvalidRequest: hold, kerr.InvalidUpdateVersion: hold, kerr.NewLeaderElected: hold,
		kerr.NotController: resend, kerr.StaleBrokerEpoch: resend, kerr.RequestTimedOut: resend,
	} {
		t.Run(code.Message, func(t *testing.T) {
			bubble(t, func(t *testing.T, w *world) {
				one := w.start(1)
				w.create(1, pair)
				w.setISR(1)
				one.fetchAs(2, 0)
				w.fence(2, true)
				pending := one.produce(-1, "a")
				w.answer(w.expectProposal(1, 2), code)
				if want == resend {
					w.expectProposal(1, 2)
				}
				if w.expectNoProposal(); want != rollBack {
					pending.expectWaiting()
					w.setISR(1)
				}
				pending.expect(nil)
			})
		})
	}
}

func TestRefusedRetryDoesNotDisownAnUnansweredCopy(t *testing.T) {
	bubble(t, func(t *testing.T, w *world) {
		one := w.start(1)
		w.create(1, pair)
		w.setISR(1)
		one.fetchAs(2, 0)
		w.fence(2, true)
		pending := one.produce(-1, "a")
		w.answer(w.expectProposal(1, 2), kerr.RequestTimedOut)
		w.answer(w.expectProposal(1, 2), kerr.IneligibleReplica)
		w.answer(w.expectProposal(1), nil)
		pending.expectWaiting()
		w.setISR(1)
		pending.expect(nil)
	})
}

func TestOnlyActiveBrokersAreProposed(t *testing.T) {
	bubble(t, func(t *testing.T, w *world) {
		one := w.start(1)
		w.fence(2, true)
		w.create(1, pair)
		w.setISR(1)
		w.start(2)
		w.sleep(time.Minute)
		w.expectNoProposal()
		w.fence(2, false) // The partition is idle, and still the follower is noticed.
		w.expectProposal(1, 2)
		expect(t, "the end", one.end(), 0)
	})
}

func TestProposalsAndFetchesCarryBrokerEpochs(t *testing.T) {
	bubble(t, func(t *testing.T, w *world) {
		one := w.start(1)
		w.create(1, pair)
		w.setISR(1)
		stale := w.followerRequest(2, 0)
		w.register(2)
		expectCode(t, one.fetch(stale).ErrorCode, kerr.NotLeaderForPartition)
		w.expectNoProposal()
		one.fetchAs(2, 0)
		for _, member := range w.expectProposal(1, 2).NewEpochISR {
			expect(t, "a member's epoch", member.BrokerEpoch, w.image.Broker(member.BrokerID).Epoch)
		}
		expectCode(t, one.fetchAs(4, 0).ErrorCode, kerr.NotLeaderForPartition)
	})
}

func TestEpochsAndTheirEnds(t *testing.T) {
	bubble(t, func(t *testing.T, w *world) {
		one := w.start(1)
		w.create(1, alone)
		w.elect(1, 1)
		one.produce(1, "a", "b") // Epoch 1.
		w.elect(metadata.NoLeader)
		w.elect(1, 1)
		one.produce(1, "c") // Epoch 3.
		one = one.restart(one.disk.Kill())
		w.elect(1, 1)

		expect(t, "a batch's epoch", batch.Batch(one.fetch(fetchRequest(2)).RecordBatches).LeaderEpoch(), 3)
		type answer struct {
			epoch protocol.LeaderEpoch
			end   protocol.Offset
		}
		for asked, want := range []answer{{0, 0}, {1, 2}, {1, 2}, {3, 3}, {4, 3}, {-1, -1}} {
			epoch, end, err := one.partition().EpochEnd(-1, protocol.LeaderEpoch(asked))
			check(t, err)
			expect(t, "the answer", answer{epoch, end}, want)
		}
	})
}

func TestFollowerKeepsWhatIsAboveItsHighWatermark(t *testing.T) {
	bubble(t, func(t *testing.T, w *world) {
		one, two := w.start(1), w.start(2)
		w.create(1, pair)
		one.produce(-1, "a").expect(nil)
		w.isolate(1, true)
		expect(t, "what the follower knows is committed", two.committed(), "")
		two = two.restart(two.disk.Kill())
		w.elect(1, 1, 2)
		w.elect(2, 2)
		expect(t, "the new leader's log", two.committed(), "a")
	})
}

func TestFollowerCutsItsFork(t *testing.T) {
	bubble(t, func(t *testing.T, w *world) {
		one, two := w.start(1), w.start(2)
		w.create(1, pair)
		one.produce(-1, "a").expect(nil)
		w.isolate(1, true)
		// The two lead in turn, and each has epochs that the other lacks.
		one.produce(1, "b0")
		w.elect(2, 1, 2)
		two.produce(1, "b1")
		two.produce(1, "c1")
		w.elect(1, 1, 2)
		one.produce(1, "c2")
		one.produce(1, "d2")
		w.elect(1, 1, 2) // An epoch without records.
		w.elect(2, 1, 2)
		pending := two.produce(-1, "d4")
		w.isolate(1, false)
		w.sleep(time.Second)
		pending.expect(nil)
		expect(t, "the follower's log", one.committed(), "a b1 c1 d4")
	})
}

func TestDivergenceIsAnsweredAtOnceWithoutRecords(t *testing.T) {
	bubble(t, func(t *testing.T, w *world) {
		one := w.start(1)
		w.create(1, pair)
		one.produce(1, "a")
		w.elect(1, 1, 2)
		one.produce(1, "b", "c")
		req := w.followerRequest(2, 2)
		req.Topics[0].Partitions[0].LastFetchedEpoch = 0
		p := first(w.answered(one.park(req)))
		expect(t, "the diverging epoch", p.DivergingEpoch.Epoch, 0)
		expect(t, "its end", p.DivergingEpoch.EndOffset, 1)
		expect(t, "the records", len(p.RecordBatches), 0)
	})
}

func TestFollowerBehindTheLeadersStartResumesThere(t *testing.T) {
	bubble(t, func(t *testing.T, w *world) {
		one, two := w.start(1), w.start(2)
		w.create(1, pair)
		one.produce(-1, "a").expect(nil)
		w.isolate(2, true)
		w.setISR(1)
		one.produce(1, "b")
		one.produce(1, "c", "d")
		_, err := one.partition().DeleteRecords(3) // Inside a batch.
		check(t, err)
		one.produce(1, "e")
		w.isolate(2, false)
		w.sleep(2 * time.Second)
		expect(t, "the follower's start", two.offset(replica.Earliest, -2), 3)
		expect(t, "the follower's log", two.committed(), one.committed())
	})
}

func TestFollowerAheadOfTheLeaderCutsBack(t *testing.T) {
	bubble(t, func(t *testing.T, w *world) {
		one, two := w.start(1), w.start(2)
		w.create(1, pair)
		one.produce(-1, "a")
		w.isolate(2, true)
		w.setISR(1)
		one.produce(1, "b", "c")
		_, err := one.partition().DeleteRecords(3)
		check(t, err)
		w.elect(2, 2) // Unclean.
		w.isolate(2, false)
		w.sleep(2 * time.Second)
		two.produce(-1, "z").expect(nil)
		w.sleep(fetchWait)
		expect(t, "the follower's end", one.end(), 2)
		if got := one.committed(); !strings.HasSuffix(got, "z") {
			t.Fatalf("the follower holds %q", got)
		}
	})
}

func TestLeaderEpochIsChecked(t *testing.T) {
	bubble(t, func(t *testing.T, w *world) {
		one := w.start(1)
		w.create(1, alone)
		w.elect(1, 1)
		for epoch, want := range map[protocol.LeaderEpoch]error{-1: nil, 0: kerr.FencedLeaderEpoch, 1: nil, 2: kerr.UnknownLeaderEpoch} {
			req := fetchRequest(0)
			req.Topics[0].Partitions[0].CurrentLeaderEpoch = int32(epoch)
			expectCode(t, one.fetch(req).ErrorCode, want)
			_, err := one.partition().ListOffset(replica.OffsetQuery{Timestamp: replica.Latest, LeaderEpoch: epoch, Replica: -1})
			expectError(t, err, want)
			_, _, err = one.partition().EpochEnd(epoch, 0)
			expectError(t, err, want)
		}
	})
}

func TestConsumerCanDetectTruncation(t *testing.T) {
	bubble(t, func(t *testing.T, w *world) {
		one, two := w.start(1), w.start(2)
		w.create(1, pair)
		one.produce(-1, "a").expect(nil)
		w.isolate(1, true)
		w.setISR(1)
		one.produce(-1, "b").expect(nil)
		w.elect(2, 2)
		two.produce(-1, "x", "y").expect(nil)
		_, end, err := two.partition().EpochEnd(1, 0)
		check(t, err)
		expect(t, "the end of the epoch that the consumer read to 2", end, 1)
	})
}

func TestNewLeaderWithholdsItsEndUntilItHasCaughtUp(t *testing.T) {
	bubble(t, func(t *testing.T, w *world) {
		one := w.start(1)
		w.create(1, pair)
		began := time.Now().UnixMilli()
		one.produce(1, "a")
		one.fetchAs(2, 1)
		w.sleep(time.Second)
		one.produce(1, "b")
		w.elect(1, 1, 2)
		for timestamp, want := range map[int64]error{
			replica.Latest: kerr.OffsetNotAvailable, began + 1: kerr.OffsetNotAvailable, replica.Earliest: nil, began: nil,
		} {
			_, err := one.partition().ListOffset(replica.OffsetQuery{Timestamp: timestamp, LeaderEpoch: -1, Replica: -1})
			expectError(t, err, want)
		}
		one.fetchAs(2, 2)
		expect(t, "the latest offset", one.offset(replica.Latest, -1), 2)
	})
}

func TestLeaderRedirectsToAnInSyncReplicaInTheRack(t *testing.T) {
	bubble(t, func(t *testing.T, w *world) {
		one := w.start(1)
		w.create(1, trio)
		one.produce(1, "a")
		one.fetchAs(2, 1)
		one.fetchAs(3, 1)
		w.setISR(1, 2)
		for rack, want := range map[string]int32{"": -1, "rack1": -1, "rack2": 2, "rack3": -1, "elsewhere": -1} {
			req := fetchRequest(0)
			req.Rack = rack
			p := first(w.answered(one.park(req)))
			expect(t, "the replica for "+rack, p.PreferredReadReplica, want)
			expect(t, "having records", len(p.RecordBatches) > 0, want == -1)
		}
	}, rackAware)
}

func TestFollowerServesWhatIsCommitted(t *testing.T) {
	bubble(t, func(t *testing.T, w *world) {
		one, two := w.start(1), w.start(2)
		w.create(1, trio)
		parked := two.park(fetchRequest(0))
		one.produce(1, "a")
		w.expectParked(parked)
		expectCode(t, two.fetch(fetchRequest(1)).ErrorCode, nil)
		expectCode(t, two.fetch(fetchRequest(2)).ErrorCode, kerr.OffsetOutOfRange)
		one.fetchAs(3, 1)
		expect(t, "what was read", values(t, first(w.answered(parked)).RecordBatches), "a")

		old := fetchRequest(0)
		old.Version = 10
		expectCode(t, two.fetch(old).ErrorCode, kerr.NotLeaderForPartition)

		parked = two.park(fetchRequest(1))
		w.change(func(p *metadata.Partition) { p.Replicas, p.ISR, p.LeaderEpoch = []int32{1, 3}, []int32{1, 3}, 1 })
		expectCode(t, first(w.answered(parked)).ErrorCode, kerr.NotLeaderForPartition)
	}, rackAware)
}

// No fake time passes in this test, so nothing on the way waits for a timer.
func TestFailoverWaitsForNoTimer(t *testing.T) {
	for _, late := range []int32{2, 3} {
		bubble(t, func(t *testing.T, w *world) {
			_, two, _ := w.start(1), w.start(2), w.start(3)
			w.create(1, trio)
			// Broker 3 has a fetch parked at broker 2 already.
			w.apply(metadata.Record{Partition: &metadata.PartitionRecord{
				TopicID: topicID, Index: 1, State: &metadata.Partition{Replicas: []int32{2, 3}, ISR: []int32{2, 3}, Leader: 2},
			}})
			w.isolate(1, true)
			w.brokers[late].blind = true
			w.elect(2, 2, 3)
			w.brokers[late].catchUp()
			two.produce(-1, "a").expect(nil)
		})
	}
}

func TestUncleanLeaderReportsRecovery(t *testing.T) {
	bubble(t, func(t *testing.T, w *world) {
		w.start(1)
		w.create(1, pair)
		w.change(func(p *metadata.Partition) { p.ISR, p.LeaderEpoch, p.Recovering = alone, 1, true })
		expect(t, "the recovery state", w.expectProposal(1).LeaderRecoveryState, 0)
	})
}

func TestReassignmentCopiesAndThenDeletes(t *testing.T) {
	bubble(t, func(t *testing.T, w *world) {
		one, two := w.start(1), w.start(2)
		w.create(1, alone)
		one.produce(-1, "a").expect(nil)
		w.change(func(p *metadata.Partition) { p.Replicas, p.Adding, p.Removing = []int32{2, 1}, []int32{2}, alone })
		w.answer(w.expectProposal(1, 2), kerr.NewLeaderElected)
		w.change(func(p *metadata.Partition) {
			*p = metadata.Partition{Replicas: []int32{2}, ISR: []int32{2}, Leader: 2, LeaderEpoch: 1, PartitionEpoch: p.PartitionEpoch}
		})
		expect(t, "the new replica's log", two.committed(), "a")
		expect(t, "the old replica's directories", one.directories(), 0)
	})
}

func TestThrottlesPaceOnlyReplicasThatAreCatchingUp(t *testing.T) {
	for _, side := range []string{"leader", "follower"} {
		t.Run(side, func(t *testing.T) {
			bubble(t, func(t *testing.T, w *world) {
				one, two := w.start(1), w.start(2)
				w.apply(metadata.Record{Settings: &metadata.SettingsRecord{
					Resource: metadata.ClusterDefaults, Overrides: map[string]string{side + ".replication.throttled.rate": "10000"},
				}})
				w.create(1, alone, side+".replication.throttled.replicas=0:1,0:2")
				fill := func() {
					for range 20 {
						one.produce(-1, strings.Repeat("x", 10_000)).expect(nil)
					}
				}
				fill()
				w.change(func(p *metadata.Partition) { p.Replicas = pair })
				w.sleep(10 * time.Second)
				if end := two.end(); end < 9 || end > 12 {
					t.Fatalf("after 10 s at a batch a second the follower has %d batches", end)
				}
				w.sleep(11 * time.Second)
				w.setISR(1, 2)
				w.sleep(fetchWait)
				fill()
			}, "replica.fetch.max.bytes=10000")
		})
	}
}

func TestOneFetchBringsMegabytesUnlessItIsThrottled(t *testing.T) {
	for side, want := range map[string]protocol.Offset{"neither": 8, "leader": 2, "follower": 2} {
		t.Run(side, func(t *testing.T) {
			bubble(t, func(t *testing.T, w *world) {
				one, two := w.start(1), w.start(2)
				var throttled []string
				if side != "neither" {
					w.apply(metadata.Record{Settings: &metadata.SettingsRecord{
						Resource: metadata.ClusterDefaults, Overrides: map[string]string{side + ".replication.throttled.rate": "10000"},
					}})
					throttled = []string{side + ".replication.throttled.replicas=0:1,0:2"}
				}
				w.create(1, alone, throttled...)
				for range 8 {
					one.produce(-1, strings.Repeat("x", 500_000)).expect(nil)
				}
				var second protocol.Offset
				w.spy(func(req *kmsg.FetchRequest) {
					if len(req.Topics) > 0 && second == 0 {
						second = protocol.Offset(req.Topics[0].Partitions[0].FetchOffset)
					}
				})
				w.change(func(p *metadata.Partition) { p.Replicas = pair })
				w.sleep(10 * time.Minute)
				w.spy(nil)
				expect(t, "where the second fetch starts", second, want)
				expect(t, "the follower's end", two.end(), 8)
			})
		})
	}
}

func TestFollowerSessionNamesOnlyPartitionsThatMoved(t *testing.T) {
	bubble(t, func(t *testing.T, w *world) {
		one := w.start(1)
		w.start(2)
		w.create(100, pair)
		var widest int
		w.spy(func(req *kmsg.FetchRequest) {
			for _, t := range req.Topics {
				widest = max(widest, len(t.Partitions))
			}
		})
		for range 3 {
			one.produce(-1, "a").expect(nil)
			w.sleep(time.Second)
		}
		w.spy(nil)
		expect(t, "the most partitions in a fetch", widest, 1)
	})
}

func TestAWriteThatArrivesAheadOfAnElectionsNewsIsTaken(t *testing.T) {
	bubble(t, func(_ *testing.T, w *world) {
		old, next, other := w.start(1), w.start(2), w.start(3)
		w.create(1, trio)
		next.blind = true
		w.elect(2, trio...)
		old.produce(1, "late").expect(kerr.NotLeaderForPartition)

		early := next.produce(1, "early")
		early.expectWaiting()
		next.catchUp()
		early.expect(nil)

		astray := other.produce(1, "astray")
		w.sleep(50 * time.Millisecond)
		astray.expect(kerr.NotLeaderForPartition)
	})
}
