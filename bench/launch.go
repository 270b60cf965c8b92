package main

import (
	"time"

	"github.com/millrace-io/millrace/interop/harness"
)

var (
	launchTime = metric{name: "Launch to first acknowledged write", unit: "ms", target: 100}
	idleMemory = metric{name: "Memory, idle", unit: "MiB", target: 20}
)

var launch = scenario{
	name:      "launch",
	about:     "from starting a process on an empty directory to a first write; then idle memory",
	byDefault: true,
	measure: func(r *run) {
		c := r.newCluster(1, nil)
		node := c.Node(1)
		load := newPayload(1, 100, 0)
		cmd := node.Command() // Kafka's format step comes before the clock starts.

		start := time.Now()
		node.Process = harness.StartProcess(r.T, string(r.product), cmd)
		connection := r.dialWhenUp(node)
		t, err := createTopic(connection, "first", 1)
		r.check(err)
		p, err := newProducer(r.Context(), connection, t, []int32{0}, load, nil)
		r.check(err)
		r.check(retry(r.Context(), p.write))
		r.report(launchTime, milliseconds(time.Since(start)))

		r.readBack(c, t, []*producer{p})
		r.sleep(r.duration)
		resident, _, err := residentMiB(node.PID())
		r.check(err)
		r.report(idleMemory, resident)
	},
}

// dialWhenUp connects as soon as a starting node listens.
func (r *run) dialWhenUp(node *harness.Node) (c *conn) {
	r.check(retryWhile(r.Context(), func(error) bool { return node.Running() }, func() (err error) {
		c, err = dial(r.Context(), node.Addr)
		return err
	}))
	return c
}

func milliseconds(d time.Duration) float64 { return d.Seconds() * 1000 }
