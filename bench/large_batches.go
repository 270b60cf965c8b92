package main

import (
	"os/exec"
	"regexp"
	"strconv"

	"github.com/millrace-io/millrace/interop/harness"
)

// largeBatchBytes is the default of franz-go and librdkafka.
const largeBatchBytes = 1000 * 1000

var largeBatches = scenario{
	name:       "large-batches",
	about:      "bulk produce from the Java client and from librdkafka, in batches of up to 1 MB",
	slow:       true,
	alsoSynced: true,
	prepare:    lastingCluster(1),
	measure: func(r *run) {
		records, size := strconv.FormatInt(r.bytes/bulkRecordBytes, 10), strconv.Itoa(bulkRecordBytes)
		java := harness.Java(r.T, harness.Kafka44)
		java.Flags = []string{"-Xmx1G", "-XX:+UseParallelGC", "-Duser.language=en"}
		r.produceWith("the Java client", func(topic string) *exec.Cmd {
			return java.Tool("producer-perf-test", "--bootstrap-server", r.cluster.Bootstrap(), "--topic", topic, "--num-records", records,
				"--record-size", size, "--throughput", "-1", "--command-property", "linger.ms=5",
				"batch.size="+strconv.Itoa(largeBatchBytes), "buffer.memory="+strconv.Itoa(128<<20))
		})
		r.produceWith("librdkafka", func(topic string) *exec.Cmd {
			return harness.Python(r.T, "bench/librdkafka_producer.py", r.cluster.Bootstrap(), topic, records, size)
		})
	},
}

var sentRate = regexp.MustCompile(`(?m)^\d+ records sent, ([\d.]+) records/sec`)

// produceWith takes the rate from the program's last report, which leaves out its start.
func (r *run) produceWith(client string, program func(topic string) *exec.Cmd) {
	t := r.newTopic(r.cluster, bulkPartitions, nil)
	cmd := program(t.name)
	r.touchPages(r.bytes)
	var out string
	_, cpuSeconds := r.timed(brokers(r.cluster), func() { out = harness.Output(r.T, cmd) })
	reports := sentRate.FindAllStringSubmatch(out, -1)
	ends, err := r.cluster.Admin().ListEndOffsets(r.Context(), t.name)
	r.check(err)
	var stored int64
	for _, end := range ends[t.name] {
		stored += end.Offset
	}
	if len(reports) == 0 || stored != r.bytes/bulkRecordBytes {
		r.Fatalf("%s stored %d records of %d:\n%s", client, stored, r.bytes/bulkRecordBytes, out)
	}
	perSecond, err := strconv.ParseFloat(reports[len(reports)-1][1], 64)
	r.check(err)
	r.report(metric{name: "Bulk produce from " + client, unit: "MB/s", higherIsBetter: true}, perSecond*bulkRecordBytes/1e6)
	r.report(metric{name: "Bulk produce from " + client + ", broker CPU", unit: "s/GB"}, cpuSeconds/(float64(r.bytes)/1e9))
	r.deleteTopic(r.cluster, t)
}
