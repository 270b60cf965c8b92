package main

import (
	"math"
	"strconv"

	"github.com/millrace-io/millrace/interop/harness"
)

var durability = scenario{
	name:    "durability",
	about:   "the bulk produce and the unbatched writes, with every write synced and with none, on both brokers",
	prepare: lastingCluster(1),
	measure: func(r *run) {
		for _, mode := range []struct{ name, flushMessages string }{{"both synced", "1"}, {"neither synced", strconv.Itoa(math.MaxInt64)}} {
			configs := map[string]string{"flush.messages": mode.flushMessages}
			bytes := r.bytes / 4 // Kafka syncs each batch by itself.
			if r.cluster.Product != harness.Kafka || mode.flushMessages != "1" {
				bytes = r.bytes
			}
			t, producers := r.produceBulkTo(configs, 0, bytes,
				metric{name: "Produce, " + mode.name, unit: "MB/s", higherIsBetter: true},
				metric{name: "Produce, " + mode.name + ", broker CPU", unit: "s/GB"})
			r.readBack(r.cluster, t, producers)
			r.deleteTopic(r.cluster, t)
			r.writeOneByOne(unbatchedConnections, bulkPartitions, configs,
				metric{name: "Unbatched writes, " + mode.name, unit: "requests/s", higherIsBetter: true},
				metric{name: "Unbatched writes, " + mode.name + ", broker CPU", unit: "µs/request"})
		}
	},
}
