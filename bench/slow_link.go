package main

import (
	"fmt"
	"io"
	"net"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-io/millrace/interop/harness"
)

var slowLink = scenario{
	name:  "slow-link",
	about: "as root, replicate and fetch one partition over round trips of 0, 1 and 20 ms, beside a bare TCP stream",
	alone: true, slow: true,
	measure: func(r *run) {
		for _, roundTrip := range []time.Duration{0, time.Millisecond, 20 * time.Millisecond} {
			r.check(harness.Do(r.Context(), func(t harness.T) {
				inner := *r
				inner.T = t
				inner.overSlowLink(roundTrip)
			}))
		}
	},
}

func (r *run) overSlowLink(roundTrip time.Duration) {
	const batchRecords, window = 900, 32
	ns := r.newNamespace()
	if ns == nil {
		return
	}
	far := ns.detour(roundTrip)
	load := newPayload(batchRecords, bulkRecordBytes, 0)
	batches := r.bytes / 2 / load.valueBytes(1)
	bytes := load.valueBytes(batches)
	rate := func(name string, work func()) {
		seconds, _ := r.timed(nil, work)
		r.report(metric{name: fmt.Sprintf("Round trip of %v: %s", roundTrip, name), unit: "MB/s"}, float64(bytes)/1e6/seconds)
	}
	rate("a bare TCP stream", func() { r.stream(ns.host(), far, bytes) })

	c := r.newCluster(2, map[string]string{
		"listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SLOW:PLAINTEXT", "inter.broker.listener.name": "SLOW",
	})
	var seed string
	for _, n := range c.Nodes {
		_, port, _ := net.SplitHostPort(harness.FreeAddr(r.T))
		seed = net.JoinHostPort(far, port)
		n.Settings["listeners"] += ",SLOW://" + net.JoinHostPort(ns.host(), port)
		n.Settings["advertised.listeners"] = "PLAINTEXT://" + n.Addr + ",SLOW://" + seed
	}
	c.Start()
	t := r.newTopic(c, 1, map[string]string{"min.insync.replicas": "2"})
	p := r.producer(c.Node(t.leaders[0]).Addr, t, []int32{0}, load)
	r.touchPages(2 * bytes)
	rate("replication", func() { r.check(p.stream(int32(batches), window)) })

	// The consumer's own limit, a MiB for a partition by default, is not the broker's to lift.
	consumer := c.Client(kgo.SeedBrokers(seed), kgo.ConsumeTopics(t.name), kgo.FetchMaxPartitionBytes(50<<20))
	rate("fetch", func() {
		for left := batches * batchRecords; left > 0; {
			fetches := consumer.PollFetches(r.Context())
			r.check(fetches.Err())
			left -= int64(fetches.NumRecords())
		}
	})
	r.readBack(c, t, []*producer{p})
}

// stream sends bytes to a listener on host, which far leads to.
func (r *run) stream(host, far string, bytes int64) {
	listener, err := new(net.ListenConfig).Listen(r.Context(), "tcp", net.JoinHostPort(host, "0"))
	r.check(err)
	defer listener.Close()
	_, port, _ := net.SplitHostPort(listener.Addr().String())
	receiver := r.dial(net.JoinHostPort(far, port))
	sender, err := listener.Accept()
	r.check(err)
	defer sender.Close()
	r.each(2, func(i int) (err error) {
		block := make([]byte, 1<<20)
		for left := bytes; left > 0 && err == nil; left -= int64(len(block)) {
			if i == 0 {
				_, err = sender.Write(block)
			} else {
				_, err = io.ReadFull(receiver.socket, block)
			}
		}
		return err
	})
}
