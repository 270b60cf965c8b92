package replica_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/cluster/metadata"
	"github.com/millrace-io/millrace/internal/replica"
)

// consumer keeps a fetch session as a client does.
type consumer struct {
	b         *broker
	id, epoch int32
	maxBytes  int32
}

// request states the given partitions, with their offsets.
func (c *consumer) request(offsets ...[2]int64) *kmsg.FetchRequest {
	req := fetchRequest(0)
	template := req.Topics[0].Partitions[0]
	req.SessionID, req.SessionEpoch, req.Topics[0].Partitions = c.id, c.epoch, nil
	for _, o := range offsets {
		template.Partition, template.FetchOffset = int32(o[0]), o[1]
		req.Topics[0].Partitions = append(req.Topics[0].Partitions, template)
	}
	if c.epoch++; c.maxBytes > 0 {
		req.MaxBytes = c.maxBytes
	}
	return req
}

// summary spells an answer as "partition:records" words.
func (c *consumer) summary(resp *kmsg.FetchResponse) string {
	t := c.b.w.t
	t.Helper()
	expectCode(t, resp.ErrorCode, nil)
	c.id = resp.SessionID
	var words []string
	for _, topic := range resp.Topics {
		for _, p := range topic.Partitions {
			text := values(t, p.RecordBatches)
			if p.ErrorCode != 0 {
				text = kerr.TypedErrorForCode(p.ErrorCode).Message
			}
			words = append(words, fmt.Sprintf("%d:%s", p.Partition, text))
		}
	}
	return strings.Join(words, " ")
}

func (c *consumer) poll(want string, offsets ...[2]int64) {
	c.b.w.t.Helper()
	expect(c.b.w.t, "the answer", c.summary(c.b.call(c.request(offsets...))), want)
}

func (b *broker) produceTo(partition int32, values ...string) {
	b.w.t.Helper()
	b.submit(partition, &replica.Produce{Acks: 1}, build(nil, values...)).expect(nil)
}

func at(partition, offset int64) [2]int64 { return [2]int64{partition, offset} }

func TestSessionAnswersOnlyWhatChanged(t *testing.T) {
	bubble(t, func(t *testing.T, w *world) {
		one := w.start(1)
		w.create(3, alone)
		c := consumer{b: one}
		c.poll("0: 1: 2:", at(0, 0), at(1, 0), at(2, 0))
		c.poll("")
		one.produceTo(1, "a")
		c.poll("1:a")
		c.poll("1:a") // The client has not moved on.
		c.poll("", at(1, 1))

		parked := one.park(c.request())
		w.expectParked(parked)
		one.produceTo(2, "b")
		expect(t, "the answer", c.summary(w.answered(parked)), "2:b")

		forget := c.request()
		forget.ForgottenTopics = []kmsg.FetchRequestForgottenTopic{{TopicID: topicID, Partitions: []int32{2}}}
		expect(t, "the answer", c.summary(one.call(forget)), "")
		one.produceTo(2, "c")
		c.poll("7:UNKNOWN_TOPIC_OR_PARTITION", at(7, 0))

		w.apply(metadata.Record{RemoveTopic: &topicID})
		synctest.Wait() // Each partition learns of it by itself, in any order.
		answers := strings.Fields(c.summary(one.call(c.request())))
		slices.Sort(answers)
		expect(t, "the answer", strings.Join(answers, " "), "0:UNKNOWN_TOPIC_ID 1:UNKNOWN_TOPIC_ID 7:UNKNOWN_TOPIC_ID")
	})
}

func TestSessionServesPartitionsInTurn(t *testing.T) {
	bubble(t, func(t *testing.T, w *world) {
		one := w.start(1)
		w.create(3, alone)
		for p := range int32(3) {
			one.produceTo(p, "a")
			one.produceTo(p, "b")
		}
		c := consumer{b: one, maxBytes: 1}
		c.poll("0:a 1: 2:", at(0, 0), at(1, 0), at(2, 0))
		c.poll("1:a", at(0, 1))
		c.poll("2:a", at(1, 1))
		c.poll("0:b", at(2, 1))
		c.poll("1:b", at(0, 2))
		c.poll("2:b", at(1, 2))
		c.poll("", at(2, 2))
	})
}

func TestSessionErrors(t *testing.T) {
	bubble(t, func(t *testing.T, w *world) {
		one := w.start(1)
		w.create(1, alone)
		c := consumer{b: one}
		c.poll("0:", at(0, 0))
		refused := func(edit func(*kmsg.FetchRequest), want error) {
			t.Helper()
			req := (&consumer{b: one, id: c.id, epoch: c.epoch}).request()
			edit(req)
			expectCode(t, one.call(req).ErrorCode, want)
		}
		refused(func(r *kmsg.FetchRequest) { r.SessionEpoch++ }, kerr.InvalidFetchSessionEpoch)
		refused(func(r *kmsg.FetchRequest) { r.SessionID++ }, kerr.FetchSessionIDNotFound)
		refused(func(r *kmsg.FetchRequest) { r.ReplicaState.ID = 2 }, kerr.FetchSessionIDNotFound)
		refused(func(r *kmsg.FetchRequest) { r.Version = 12 }, kerr.FetchSessionTopicIDError)

		other := consumer{b: one}
		other.poll("0:", at(0, 0))
		expect(t, "a session id past the cache's size", other.id, 0)

		parked := one.park(c.request())
		refused(func(r *kmsg.FetchRequest) { r.SessionEpoch = -1 }, nil) // Closes it.
		w.answered(parked)
		refused(func(*kmsg.FetchRequest) {}, kerr.FetchSessionIDNotFound)

		c = consumer{b: one}
		c.poll("0:", at(0, 0))
		c.poll("")
		w.sleep(3 * time.Minute)
		refused(func(*kmsg.FetchRequest) {}, kerr.FetchSessionIDNotFound)
	}, "max.incremental.fetch.session.cache.slots=1")
}

func TestFetchWaitsForMinBytesOrMaxWait(t *testing.T) {
	bubble(t, func(t *testing.T, w *world) {
		one := w.start(1)
		w.create(1, alone)
		req := fetchRequest(0)
		req.MinBytes = 100
		parked := one.park(req)
		one.produceTo(0, "a")
		w.expectParked(parked)
		one.produceTo(0, "b")
		expect(t, "the records", values(t, first(w.answered(parked)).RecordBatches), "a b")

		req.Topics[0].Partitions[0].FetchOffset = 1
		parked = one.park(req)
		w.sleep(time.Minute - 1)
		w.expectParked(parked)
		w.sleep(1)
		expect(t, "the records", values(t, first(w.answered(parked)).RecordBatches), "b")
		expect(t, "the files left open", func() int { w.sleep(2 * time.Minute); return one.disk.OpenFiles() }(), 0)
	})
}

func TestFetchSizeLimits(t *testing.T) {
	bubble(t, func(t *testing.T, w *world) {
		one := w.start(1)
		w.create(3, alone)
		big := strings.Repeat("x", 600)
		one.produceTo(1, big)
		one.produceTo(1, big)
		one.produceTo(2, "a")
		c := consumer{b: one, epoch: -1}
		req := c.request(at(0, 0), at(1, 0), at(2, 0))
		expect(t, "the answer under fetch.max.bytes", c.summary(one.call(req)), "0: 1:"+big+" 2:a")
		for i := range req.Topics[0].Partitions {
			req.Topics[0].Partitions[i].PartitionMaxBytes = 0
		}
		expect(t, "the answer under a tiny limit", c.summary(one.call(req)), "0: 1:"+big+" 2:")
	}, "fetch.max.bytes=1024")
}

func TestReleaseFetchesAnswersConsumersEarly(t *testing.T) {
	bubble(t, func(t *testing.T, w *world) {
		one := w.start(1)
		w.create(1, pair)
		consuming, following := one.park(fetchRequest(0)), one.park(w.followerRequest(2, 0))
		one.ReleaseFetches(orders)
		expectCode(t, first(w.answered(consuming)).ErrorCode, nil)
		w.expectParked(following)
	})
}

func TestAWaitingFetchGetsAllOfOneProduce(t *testing.T) {
	bubble(t, func(t *testing.T, w *world) {
		const partitions = 200
		one := w.start(1)
		w.create(partitions, alone, "flush.messages=1000")
		// A fetch that is woken too early may still come late, so it gets many chances.
		for round := range int64(30) {
			var offsets [][2]int64
			request := replica.Produce{Acks: 1, Timeout: time.Minute}
			for i := range int32(partitions) {
				p, err := one.Find(replica.Ref{Topic: topic, Partition: i}, nil)
				offsets = append(offsets, at(int64(i), round))
				request.Writes = append(request.Writes, replica.Write{Partition: p, Err: err, Records: build(nil, "a")})
			}
			c := consumer{b: one}
			parked := one.park(c.request(offsets...))
			one.Produce(t.Context(), &request)
			expect(t, "the partitions with records", strings.Count(c.summary(w.answered(parked)), ":a"), partitions)
		}
	})
}
