// Package telemetrytest writes pushes as the Java client does.
package telemetrytest

import (
	"math"

	"google.golang.org/protobuf/encoding/protowire"
)

func field(dst []byte, number protowire.Number, value []byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(dst, number, protowire.BytesType), value)
}

func attributes(dst []byte, number protowire.Number, pairs []string) []byte {
	for i := 0; i < len(pairs); i += 2 {
		dst = field(dst, number, field(field(nil, 1, []byte(pairs[i])), 2, field(nil, 1, []byte(pairs[i+1]))))
	}
	return dst
}

// Push is a push in the making.
type Push struct {
	// Client has the client's own labels, as pairs of name and value.
	Client []string
	Bytes  []byte
}

// Add appends a gauge.
func (p *Push) Add(name string, value float64, labels ...string) {
	point := protowire.AppendFixed64(protowire.AppendTag(nil, 4, protowire.Fixed64Type), math.Float64bits(value))
	metric := field(field(nil, 1, []byte(name)), 5, field(nil, 1, attributes(point, 7, labels)))
	p.Bytes = field(p.Bytes, 1, field(field(nil, 1, attributes(nil, 1, p.Client)), 2, field(nil, 2, metric)))
}

// Thread returns the push of a stream thread that spends 2 ms on a record, and whose
// tasks have each consumed so many records into a store "counts" of 100 keys.
func Thread(group, member string, consumed float64, tasks ...string) []byte {
	const stream = "org.apache.kafka.stream."
	p := Push{Client: []string{"group_id", group, "group_member_id", member}}
	for name, value := range map[string]float64{
		"thread.state": 4, "process.ratio": 0.4, "commit.ratio": 0.1, "punctuate.ratio": 0, "process.latency.avg": 2,
	} {
		p.Add(stream+"thread."+name, value, "thread_id", member)
	}
	for _, task := range tasks {
		p.Add(stream+"topic.records.consumed.total", consumed, "thread_id", member, "task_id", task, "processor_node_id", "KSTREAM-SOURCE-0000000000", "topic", "in")
		p.Add(stream+"task.dropped.records.total", 3, "thread_id", member, "task_id", task)
		for name, value := range map[string]float64{"estimate.num.keys": 100, "total.sst.files.size": 1000, "size.all.mem.tables": 24} {
			p.Add(stream+"state."+name, value, "thread_id", member, "task_id", task, "rocksdb_state_id", "counts")
		}
	}
	return p.Bytes
}
