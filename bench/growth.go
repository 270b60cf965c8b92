package main

import (
	"fmt"
	"math/rand/v2"
	"strconv"
	"sync/atomic"
)

// growthClients is how many connections measure the cost of a request.
const growthClients = 16

// A dimension is one way for a broker's job to grow.
type dimension struct {
	noun, request string
	// size is the larger of the two that are measured, when -mib has its default.
	size int
	// start returns a function that grows the job to a size, and one that makes a
	// request whose cost might depend on it.
	start func(*run) (grow func(size int), request func(client int) error)
	// after, if set, measures more at each size.
	after func(r *run, label string)
	// last, if set, measures more at the larger size.
	last func(r *run, label string)
}

var dimensions = []dimension{
	{noun: "partitions", request: "write", size: 100_000, start: growPartitions, after: measureCreate, last: measureIdle},
	{noun: "groups", request: "heartbeat", size: 20_000, start: growGroups},
	{noun: "members of a group", request: "heartbeat", size: 2000, start: growMembers},
	{noun: "connections", request: "write", size: 5000, start: growConnections}, // As many as 16,384 open files allow.
	{noun: "MiB stored", request: "fetch", size: 2000, start: growLog},
}

var growth = scenario{
	name:  "growth",
	about: "cost and memory at ten times the partitions, groups, members, connections and stored bytes",
	alone: true,
	measure: func(r *run) {
		for _, d := range dimensions {
			r.cluster = lastingCluster(1)(r)
			grow, request := d.start(r)
			tenth := max(1, int(int64(d.size)*r.bytes/defaultBytes/10))
			for _, size := range []int{tenth, 10 * tenth} {
				label := fmt.Sprintf("%d %s", size, d.noun)
				grow(size)
				_, cost := r.operations(brokers(r.cluster), growthClients, request)
				resident, _, err := residentMiB(r.cluster.Node(1).PID())
				r.check(err)
				r.report(metric{name: label + ": broker CPU", unit: "µs/" + d.request}, cost)
				r.report(metric{name: label + ": memory", unit: "MiB"}, resident)
				if d.after != nil {
					d.after(r, label)
				}
				if d.last != nil && size > tenth {
					d.last(r, label)
				}
			}
			r.cluster.Node(1).Kill()
		}
	},
}

// smallWrites returns a request that writes one record to a topic of its own.
func (r *run) smallWrites() func(client int) error {
	t, load := r.newTopic(r.cluster, growthClients, nil), newPayload(1, smallRecordBytes, 0)
	producers := make([]*producer, growthClients)
	for i := range producers {
		producers[i] = r.producer(r.cluster.Node(1).Addr, t, []int32{int32(i)}, load)
	}
	return func(i int) error { return producers[i].write() }
}

// growPartitions adds topics of ten partitions, and writes to each so that it has a log.
func growPartitions(r *run) (grow func(int), request func(int) error) {
	const topicPartitions = 10
	c, load, topics := r.dial(r.cluster.Node(1).Addr), newPayload(1, smallRecordBytes, 0), 0
	return func(size int) {
		for ; topics*topicPartitions < size; topics++ {
			t, err := createTopic(c, "idle-"+strconv.Itoa(topics), topicPartitions)
			r.check(err)
			p, err := newProducer(r.Context(), c, t, t.ledBy(1), load, nil)
			r.check(err)
			r.check(retry(r.Context(), p.write))
		}
		// By default a minute, in which the broker saves those writes' high watermarks.
		r.sleep(12 * r.duration)
	}, r.smallWrites()
}

// measureIdle by default spans two minutes, and so one of Go's periodic collections.
func measureIdle(r *run, label string) {
	seconds, cpuSeconds := r.timed(brokers(r.cluster), func() { r.sleep(24 * r.duration) })
	r.report(metric{name: label + ": idle", unit: "% of a core"}, 100*cpuSeconds/seconds)
}

// measureCreate takes a median, since a round is so short that one chore or
// collection would swamp it.
func measureCreate(r *run, label string) {
	const rounds, topics = 9, 20
	c := r.dial(r.cluster.Node(1).Addr)
	costs := make([]float64, rounds)
	for i := range costs {
		_, cpuSeconds := r.timed(brokers(r.cluster), func() {
			for range topics {
				_, err := createTopic(c, fmt.Sprintf("new-%x", rand.Uint64()), 1)
				r.check(err)
			}
		})
		costs[i] = cpuSeconds * 1e6 / topics
	}
	r.report(metric{name: label + ": creating a topic, broker CPU", unit: "µs"}, median(costs))
}

// growGroups adds streams groups of one member, which all heartbeat in turn.
func growGroups(r *run) (grow func(int), request func(int) error) {
	t := r.newTopic(r.cluster, 1, nil)
	var conns [growthClients]*conn
	var groups [growthClients][]*streamsGroup
	var turns [growthClients]int
	for i := range conns {
		conns[i] = r.dial(r.cluster.Node(1).Addr)
	}
	r.check(awaitCoordinator(r.Context(), conns[0], groupCoordinator, t.name))
	grow = func(size int) {
		r.each(growthClients, func(i int) error {
			for len(groups[i])*growthClients < size {
				g := newStreamsGroup(conns[i], fmt.Sprintf("group-%d-%d", i, len(groups[i])), t, 1)
				groups[i] = append(groups[i], g)
				if err := retry(r.Context(), g.beat); err != nil {
					return err
				}
			}
			return nil
		})
	}
	return grow, func(i int) error {
		turns[i]++
		return groups[i][turns[i]%len(groups[i])].beat()
	}
}

// growMembers replaces one streams group by a larger one. A group has one
// connection, so the other clients have groups of the same size.
func growMembers(r *run) (grow func(int), request func(int) error) {
	var groups [growthClients]*streamsGroup
	grow = func(size int) {
		t := r.newTopic(r.cluster, int32(size), nil)
		for i := range groups {
			groups[i] = newStreamsGroup(r.dial(r.cluster.Node(1).Addr), fmt.Sprintf("%s-%d", t.name, i), t, size)
		}
		r.each(growthClients, func(i int) error { return groups[i].settle(r.Context()) })
	}
	return grow, func(i int) error { return groups[i].beat() }
}

// growConnections adds connections that make one request and fall silent.
func growConnections(r *run) (grow func(int), request func(int) error) {
	t, open := r.newTopic(r.cluster, 1, nil), 0
	return func(size int) {
		for ; open < size; open++ {
			_, err := describeTopic(r.dial(r.cluster.Node(1).Addr), t.name)
			r.check(err)
		}
	}, r.smallWrites()
}

// growLog fills one partition, and fetches one batch at a time from random offsets.
func growLog(r *run) (grow func(int), request func(int) error) {
	t, addr := r.newTopic(r.cluster, 1, nil), r.cluster.Node(1).Addr
	p := r.producer(addr, t, []int32{0}, newPayload(bulkBatchRecords, bulkRecordBytes, 0))
	var conns [growthClients]*conn
	var end atomic.Int64
	for i := range conns {
		conns[i] = r.dial(addr)
	}
	grow = func(size int) {
		r.check(p.stream(int32(int64(size)<<20/(bulkBatchRecords*bulkRecordBytes)), bulkWindow))
		end.Store(int64(p.acked) * bulkBatchRecords)
	}
	return grow, func(i int) error {
		fetched, err := fetchOneBatch(conns[i], t, rand.Int64N(end.Load()))
		if err == nil && len(fetched.RecordBatches) == 0 {
			return fmt.Errorf("a fetch inside %s got no records", t.name)
		}
		return err
	}
}
