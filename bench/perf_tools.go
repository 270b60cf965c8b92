package main

import (
	"regexp"
	"strconv"
	"strings"

	"github.com/millrace-io/millrace/interop/harness"
)

var (
	toolProduceRate = metric{name: "kafka-producer-perf-test", unit: "MB/s", higherIsBetter: true}
	toolProduceCPU  = metric{name: "kafka-producer-perf-test, broker CPU", unit: "s/GB"}
	toolFetchRate   = metric{name: "kafka-consumer-perf-test", unit: "MB/s", higherIsBetter: true}
	toolFetchCPU    = metric{name: "kafka-consumer-perf-test, broker CPU", unit: "s/GB"}
)

// perfTools is a second opinion on throughput, by a client that we did not write.
var perfTools = scenario{
	name:    "perf-tools",
	about:   "produce and fetch 1 KiB records with Kafka's own performance tools",
	slow:    true,
	prepare: lastingCluster(1),
	measure: func(r *run) {
		t := r.newTopic(r.cluster, bulkPartitions, nil)
		records := strconv.FormatInt(r.bytes/bulkRecordBytes, 10)
		java := harness.Java(r.T, harness.Kafka44)
		java.Flags = []string{"-Xmx512M", "-XX:+UseG1GC", "-Duser.language=en"}
		tool := func(cpu metric, name string, args ...string) (out string) {
			cmd := java.Tool(name, append(args, "--bootstrap-server", r.cluster.Bootstrap(), "--topic", t.name, "--num-records", records)...)
			_, cpuSeconds := r.timed(brokers(r.cluster), func() { out = harness.Output(r.T, cmd) })
			r.report(cpu, cpuSeconds/(float64(r.bytes)/1e9))
			return out
		}
		// The tools' own megabytes are powers of two, so their record rates are used.
		report := func(rate metric, out, pattern string) {
			match := regexp.MustCompile(strings.ReplaceAll(pattern, "RECORDS", records)).FindStringSubmatch(out)
			if match == nil {
				r.Fatalf("%s did not move %s records:\n%s", rate.name, records, out)
			}
			perSecond, err := strconv.ParseFloat(match[1], 64)
			r.check(err)
			r.report(rate, perSecond*bulkRecordBytes/1e6)
		}

		r.touchPages(r.bytes)
		out := tool(toolProduceCPU, "producer-perf-test", "--record-size", strconv.Itoa(bulkRecordBytes), "--throughput", "-1")
		report(toolProduceRate, out, `(?m)^RECORDS records sent, ([\d.]+) records/sec.*99.9th`)
		// The last column leaves out the time taken to join the group.
		out = tool(toolFetchCPU, "consumer-perf-test", "--timeout", "60000")
		report(toolFetchRate, out, `(?m), RECORDS, .*, ([\d.]+)$`)
		r.deleteTopic(r.cluster, t)
	},
}
