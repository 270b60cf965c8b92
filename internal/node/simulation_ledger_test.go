package node_test

import (
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

type simPlace struct {
	partition int32
	offset    int64
}

type simOutcome int

const (
	simAborted simOutcome = iota // Or at least never asked to commit.
	simInDoubt
	simCommitted
)

// simLedger holds all that the cluster has promised or shown, and fails the test
// when it contradicts itself.
type simLedger struct {
	t *testing.T

	mu           sync.Mutex
	records      map[simPlace]simFact
	ends         [simPartitions]int64
	outcomes     map[string]simOutcome
	writes       [simPartitions]int
	commits      int
	offsets      int
	disturbed    bool
	minority     int32
	minorityFrom time.Time
}

type simFact struct{ value, source string }

func newSimLedger(t *testing.T) *simLedger {
	return &simLedger{t: t, records: map[simPlace]simFact{}, outcomes: map[string]simOutcome{}}
}

// failf reports only the first fault, since the rest follow from it.
func (l *simLedger) failf(format string, args ...any) {
	if !l.t.Failed() {
		l.t.Errorf(format, args...)
	}
}

// learn checks that an offset, once acknowledged or served, never holds anything else.
func (l *simLedger) learn(at simPlace, fact simFact) {
	known, ok := l.records[at]
	if !ok {
		l.records[at], l.ends[at.partition] = fact, max(l.ends[at.partition], at.offset+1)
	} else if known.value != fact.value {
		l.failf("partition %d, offset %d: %q was %s, but %q was %s", at.partition, at.offset, known.value, known.source, fact.value, fact.source)
	}
}

// setMinority names the node that is cut off from all others, or 0.
func (l *simLedger) setMinority(id int32) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.minority, l.minorityFrom = id, time.Now()
}

func (l *simLedger) acknowledged(id int32, sent time.Time, at simPlace, value string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if id == l.minority && sent.After(l.minorityFrom) {
		l.failf("node %d acknowledged %q while cut off from all others", id, value)
	}
	l.writes[at.partition]++
	l.learn(at, simFact{value, fmt.Sprint("acknowledged by node ", id)})
}

func (l *simLedger) decide(value string, outcome simOutcome) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.outcomes[value] = outcome; outcome == simCommitted {
		l.commits++
	}
}

func (l *simLedger) read(r *simReader, record *kgo.Record) {
	l.mu.Lock()
	defer l.mu.Unlock()
	value := string(record.Value)
	if record.Attrs.IsControl() {
		value = fmt.Sprintf("marker %x of epoch %d", record.Key, record.ProducerEpoch)
	}
	l.learn(simPlace{r.partition, record.Offset}, simFact{value, fmt.Sprint("served by node ", r.node)})
	if r.isolation == 0 || !strings.HasPrefix(value, "txn") {
		return
	}
	if l.outcomes[value] == simAborted {
		l.failf("node %d served the aborted %q at offset %d of partition %d", r.node, value, record.Offset, r.partition)
	}
	if r.seen != nil {
		r.seen[value]++
	}
}

// expectProgress checks that service has resumed, so that no run passes by doing nothing.
func (l *simLedger) expectProgress() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.writes, l.commits, l.offsets = [simPartitions]int{}, 0, 0
	for waited := 0; min(l.writes[0], l.writes[1], l.writes[2], l.commits, l.offsets) == 0; waited++ {
		if waited == 30 {
			l.failf("the repaired cluster took %v writes, %d transactions and %d offsets", l.writes, l.commits, l.offsets)
			return
		}
		l.mu.Unlock()
		time.Sleep(time.Second)
		l.mu.Lock()
	}
}

func (l *simLedger) expectEnd(id, partition int32, end int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if last := l.ends[partition] - 1; end <= last {
		l.failf("partition %d ends at %d on node %d, but offset %d was %s", partition, end, id, last, l.records[simPlace{partition, last}].source)
	}
}

func (l *simLedger) offsetCommitted() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.offsets++
}

func (l *simLedger) setDisturbed(disturbed bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.disturbed = disturbed
}

// calm reports whether every node can hear from every other.
func (l *simLedger) calm() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return !l.disturbed
}

// expectTransactions checks that each is whole or absent, and whole if committed.
func (l *simLedger) expectTransactions(id int32, seen map[string]int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for value, outcome := range l.outcomes {
		if n := seen[value]; n != simPartitions && (n != 0 || outcome == simCommitted) {
			l.failf("node %d has %d records of %q, want %d", id, n, value, simPartitions)
		}
	}
}
