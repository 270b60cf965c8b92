// Package load knows how much work a Streams application has: what its clients report,
// how fast each task's input grows, and how many instances that needs. It is pure.
package load

import (
	"bytes"
	"regexp"
	"strings"
	"sync"
	"time"

	"github.com/millrace-io/millrace/internal/config"
	"github.com/millrace-io/millrace/internal/telemetry"
)

// Limits on one report. What is past them is left out.
const (
	maxTasks        = 2048
	maxStoresOfTask = 32
	maxNameBytes    = 255
)

// Report is one push of a thread (KIP-1076), or of an instance (KIP-1091).
type Report struct {
	// Member is set for a thread, and Process for an instance.
	Member  string `cbor:"1,keyasint,omitempty"`
	Process string `cbor:"2,keyasint,omitempty"`
	State   string `cbor:"3,keyasint,omitempty"`
	// Interval is the time to the next push.
	Interval time.Duration `cbor:"4,keyasint"`

	// Processing and Overhead are shares of the thread's last minute or so. Overhead is
	// commits and punctuation, which do not grow with the input.
	Processing float64 `cbor:"5,keyasint,omitempty"`
	Overhead   float64 `cbor:"6,keyasint,omitempty"`
	// Cost is the seconds that a record takes, and 0 while none has come.
	Cost  float64                `cbor:"7,keyasint,omitempty"`
	Tasks map[string]*TaskReport `cbor:"8,keyasint,omitempty"`
}

// TaskReport counts from when the thread took the task on.
type TaskReport struct {
	Consumed int64             `cbor:"1,keyasint,omitempty"`
	Dropped  int64             `cbor:"2,keyasint,omitempty"`
	Stores   map[string]*Store `cbor:"3,keyasint,omitempty"`
}

// Store is the size of one task's part of a store. One in memory tells no bytes.
type Store struct {
	Keys  int64 `cbor:"1,keyasint,omitempty"`
	Bytes int64 `cbor:"2,keyasint,omitempty"`
}

// The client reports a state by its place in these lists.
var (
	threadStates   = []string{"CREATED", "STARTING", "PARTITIONS_REVOKED", "PARTITIONS_ASSIGNED", "RUNNING", "PENDING_SHUTDOWN", "DEAD"}
	instanceStates = []string{"CREATED", "REBALANCING", "RUNNING", "PENDING_SHUTDOWN", "NOT_RUNNING", "PENDING_ERROR", "ERROR"}
)

const (
	namespace     = "org.apache.kafka.stream."
	instanceState = "client.state"
)

// readers has the metrics of a thread that are asked for. Two that look useful are not:
// thread.blocked.time.ns.total outruns the clock under the streams protocol, and
// task.active.process.ratio samples only the last loop.
var readers = map[string]func(*Digest, *telemetry.Point){
	"thread.thread.state":        func(d *Digest, p *telemetry.Point) { d.report.State = stateOf(threadStates, p) },
	"thread.process.ratio":       func(d *Digest, p *telemetry.Point) { d.report.Processing = min(p.Value, 1) },
	"thread.commit.ratio":        addOverhead,
	"thread.punctuate.ratio":     addOverhead,
	"thread.process.latency.avg": func(d *Digest, p *telemetry.Point) { d.report.Cost = min(p.Value/1000, time.Hour.Seconds()) },
	"thread.process.rate":        func(d *Digest, p *telemetry.Point) { d.rate = p.Value },

	"topic.records.consumed.total": func(d *Digest, p *telemetry.Point) { add(&d.task(p).Consumed, p) },
	"task.dropped.records.total":   func(d *Digest, p *telemetry.Point) { add(&d.task(p).Dropped, p) },

	"state.estimate.num.keys":    addKeys,
	"state.num.keys":             addKeys,
	"state.total.sst.files.size": addBytes,
	"state.size.all.mem.tables":  addBytes,
}

func addOverhead(d *Digest, p *telemetry.Point) {
	d.report.Overhead = min(d.report.Overhead+p.Value, 1)
}
func addKeys(d *Digest, p *telemetry.Point)  { add(&d.store(p).Keys, p) }
func addBytes(d *Digest, p *telemetry.Point) { add(&d.store(p).Bytes, p) }

// add saturates far enough below the limit for sums over a group.
func add(sum *int64, p *telemetry.Point) { *sum = int64(min(float64(*sum)+p.Value, 1<<46)) }

func stateOf(states []string, p *telemetry.Point) string {
	if p.Value >= float64(len(states)) {
		return ""
	}
	return states[int(p.Value)]
}

// Subscriptions returns the broker's own. They select by the names that Streams gives
// its clients, so that no other client pushes anything.
func Subscriptions(interval time.Duration) []telemetry.Subscription {
	if interval == 0 {
		return nil
	}
	var ofThreads telemetry.Prefixes
	for name := range readers {
		ofThreads = append(ofThreads, namespace+name)
	}
	return []telemetry.Subscription{
		{Prefixes: ofThreads, Interval: interval, Match: threadClients()},
		{Prefixes: telemetry.Prefixes{namespace + instanceState}, Interval: interval, Match: instanceClients()},
	}
}

var threadClients, instanceClients = clientsNamed(`-StreamThread-\d+-consumer$`), clientsNamed(`-admin$`)

func clientsNamed(pattern string) func() []config.ClientMatch {
	return sync.OnceValue(func() []config.ClientMatch {
		return []config.ClientMatch{{Selector: "client_id", Pattern: regexp.MustCompile(pattern)}}
	})
}

// Digest makes a report of a push. Its zero value is ready.
type Digest struct {
	group  string
	report Report
	rate   float64
}

// Add takes in a point, if it is of use.
func (d *Digest) Add(p *telemetry.Point) {
	name, ours := bytes.CutPrefix(p.Name, []byte(namespace))
	if !ours || p.Value < 0 {
		return
	}
	if string(name) == instanceState {
		d.group, d.report.Process = string(p.Label("application_id")), string(p.Label("process_id"))
		d.report.State = stateOf(instanceStates, p)
	} else if read := readers[string(name)]; read != nil {
		if d.group == "" {
			d.group, d.report.Member = string(p.Label("group_id")), string(p.Label("group_member_id"))
		}
		read(d, p)
	}
}

// Report returns no group if the push was not a Streams application's.
func (d *Digest) Report(interval time.Duration) (group string, _ *Report) {
	d.report.Interval = interval
	// Each way overstates the cost at times. The average latency is of loops, however few
	// records each had, and the rate is too low for a thread's first half minute.
	if d.rate > 0 && d.report.Processing > 0 {
		d.report.Cost = min(d.report.Cost, d.report.Processing/d.rate)
	}
	return d.group, &d.report
}

func (d *Digest) task(p *telemetry.Point) *TaskReport {
	return entry(&d.report.Tasks, p.Label("task_id"), maxTasks)
}

// store finds the label that names it, such as rocksdb_window_state_id.
func (d *Digest) store(p *telemetry.Point) *Store {
	for _, l := range p.Labels {
		if bytes.HasSuffix(l.Key, []byte("state_id")) {
			return entry(&d.task(p).Stores, l.Value, maxStoresOfTask)
		}
	}
	return new(Store)
}

// entry returns one that is in no map if it is past a limit.
func entry[T any](entries *map[string]*T, name []byte, limit int) *T {
	e := (*entries)[string(name)]
	if e == nil {
		if e = new(T); len(*entries) < limit && len(name) <= maxNameBytes {
			if *entries == nil {
				*entries = map[string]*T{}
			}
			(*entries)[strings.ToValidUTF8(string(name), "\ufffd")] = e
		}
	}
	return e
}
