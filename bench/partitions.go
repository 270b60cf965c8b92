package main

import (
	"fmt"
	"os/exec"
	"time"

	"github.com/millrace-io/millrace/interop/harness"
)

var (
	partitionsCreate  = metric{name: "10,000 partitions: create and write to each", unit: "s", target: 5}
	partitionsRestart = metric{name: "10,000 partitions: restart after kill -9 and write again", unit: "s", target: 10}
)

var manyPartitions = scenario{
	name:  "partitions",
	about: "10,000 partitions, within 1,024 open files for Millrace; Kafka needs more and gets them",
	once:  true,
	measure: func(r *run) {
		const topicCount, topicPartitions = 10, 1000
		c := r.newCluster(1, nil)
		node := c.Node(1)
		load := newPayload(1, smallRecordBytes, 0)
		topics, producers := make([]topic, topicCount), make([]*producer, topicCount)
		writeToEach := func() {
			r.each(topicCount, func(i int) error { return retry(r.Context(), producers[i].patientWrite) })
		}
		r.launchWithFewFiles(node)
		node.WaitReady()
		r.touchPages(r.bytes / 8)

		start := time.Now()
		for i := range topics {
			var err error
			topics[i], err = createTopic(r.dial(node.Addr), fmt.Sprintf("wide-%d", i), topicPartitions)
			r.check(err)
			producers[i] = r.producer(node.Addr, topics[i], topics[i].ledBy(1), load)
		}
		writeToEach()
		r.report(partitionsCreate, time.Since(start).Seconds())

		node.Kill()
		start = time.Now()
		r.launchWithFewFiles(node)
		for _, p := range producers {
			p.conn = r.dialWhenUp(node)
		}
		writeToEach()
		r.report(partitionsRestart, time.Since(start).Seconds())

		for i, t := range topics {
			r.readBack(c, t, producers[i:i+1])
		}
	},
}

// patientWrite pauses after a refusal. Its request is large, and repeating it
// at once would slow the broker that it waits for.
func (p *producer) patientWrite() error {
	err := p.write()
	if err != nil {
		time.Sleep(100 * time.Millisecond)
	}
	return err
}

func (r *run) launchWithFewFiles(node *harness.Node) {
	cmd := node.Command()
	if r.product == harness.Millrace {
		cmd = exec.Command(harness.Require(r.T, "sh", "a POSIX shell"), append([]string{"-c", `ulimit -n 1024 && exec "$@"`, "sh"}, cmd.Args...)...)
	}
	node.Process = harness.StartProcess(r.T, string(r.product), cmd)
}
