package load

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/millrace-io/millrace/internal/streams/placement"
	"github.com/millrace-io/millrace/internal/telemetry"
	"github.com/millrace-io/millrace/internal/telemetry/telemetrytest"
)

func near(got, want, within float64) bool { return math.Abs(got-want) <= within }

func TestAReportIsBounded(t *testing.T) {
	var tasks []string
	for i := range 2 * maxTasks {
		tasks = append(tasks, fmt.Sprint("0_", i))
	}
	var d Digest
	if err := telemetry.Decode(telemetrytest.Thread("g", "m", 1e300, tasks...), d.Add); err != nil {
		t.Fatal(err)
	}
	group, r := d.Report(time.Second)
	if task := r.Tasks["0_0"]; group != "g" || len(r.Tasks) != maxTasks || task.Consumed <= 0 || *task.Stores["counts"] != (Store{100, 1024}) {
		t.Errorf("group %q has %d tasks, and the first is %+v", group, len(r.Tasks), task)
	}
}

func TestCostIsTheLowerOfTwoEstimates(t *testing.T) {
	for rate, want := range map[float64]float64{50: 0.002, 400: 0.001} {
		push := telemetrytest.Push{Bytes: telemetrytest.Thread("g", "m", 0)}
		push.Add(namespace+"thread.process.rate", rate)
		var d Digest
		err := telemetry.Decode(push.Bytes, d.Add)
		if _, r := d.Report(time.Second); err != nil || !near(r.Cost, want, 1e-9) {
			t.Errorf("at %v records a second the cost is %v (%v)", rate, r.Cost, err)
		}
	}
}

func TestAMeterIgnoresBurstsAndTrickles(t *testing.T) {
	tasks := []placement.Task{{Subtopology: "0"}, {Subtopology: "1"}}
	measure := func(intervals int, rates func(i int) (a, b int64)) *Meter {
		m, ends := new(Meter), []int64{0, 0}
		for i := range intervals + 1 {
			m.Add(time.Unix(int64(i), 0), tasks, slices.Clone(ends))
			a, b := rates(i)
			ends[0], ends[1] = ends[0]+a, ends[1]+b
		}
		return m
	}
	burst := measure(Intervals, func(i int) (int64, int64) { return 300, map[bool]int64{true: 1e6, false: 100}[i/2 == 2] })
	if l := burst.Loads(nil)[tasks[1]]; !near(l.Part, 0.25, 1e-9) || !near(l.Rate, 100, 1e-9) {
		t.Errorf("after a burst the load is %+v", l)
	}
	if l := burst.Loads(Weights{"1": 3})[tasks[1]]; !near(l.Part, 0.5, 1e-9) {
		t.Errorf("at three times the cost the load is %+v", l)
	}
	if measure(Intervals, func(int) (int64, int64) { return 90, 5 }).Loads(nil) != nil {
		t.Error("a trickle is weighed")
	}
	if measure(Intervals-1, func(int) (int64, int64) { return 900, 5 }).Loads(nil) != nil {
		t.Error("less than a window is weighed")
	}
}

func TestWeightsFollowWhatThreadsShow(t *testing.T) {
	thread := func(slowness, a, b float64) Observation {
		return Observation{Cost: slowness * (a*0.001 + b*0.010) / (a + b), Mix: []Rate{{"a", a}, {"b", b}}}
	}
	w := Fit([]Observation{thread(1, 900, 100), thread(1, 100, 300), thread(1, 500, 20)})
	if !near(w.Of("b")/w.Of("a"), 10, 1.5) {
		t.Errorf("the weights are %v, want 1 to 10", w)
	}
	if w := Fit([]Observation{thread(1, 500, 500), thread(2, 510, 490)}); w != nil {
		t.Errorf("a slow machine gives the weights %v", w)
	}
}

func TestAdvice(t *testing.T) {
	// Two instances of two threads, which take 10 ms for a record.
	advise := func(cost float64, backlog int64, rates ...float64) string {
		threads := slices.Repeat([]Thread{{Cost: cost}}, 4)
		for i, rate := range rates {
			threads[i%4].Tasks = append(threads[i%4].Tasks, Input{placement.Task{Subtopology: "0", Partition: int32(i)}, rate, backlog})
		}
		return Advise(threads, 2, nil).Summary
	}
	twelve := func(rate float64) []float64 { return slices.Repeat([]float64{rate}, 12) }
	for _, c := range []struct{ got, want string }{
		{advise(0, 0, twelve(0)...), "needs 1 instance; it has 2."},
		{advise(0, 0, twelve(10)...), "cannot be judged"},
		{advise(0.01, 0, twelve(10)...), "keeps 1.2 threads busy, which needs 1 instance; it has 2."},
		{advise(0.01, 1000, twelve(25)...), "needs 2 instances; it has 2. Its backlog of 12000 records will take about 2m0s."},
		{advise(0.01, 0, twelve(55)...), "needs 6 instances; it has 2. It is falling behind."}, // No two tasks share a thread.
		{advise(0.01, 0, 5, 500, 5, 5), "needs 1 instance; it has 2. It is falling behind. Task 0_1 has a hot partition, which needs 5.0 threads"},
		{advise(0.01, 0, 200, 300), "2 tasks fill a thread each, and 0_1 needs 3.0"},
	} {
		if !strings.Contains(c.got, c.want) {
			t.Errorf("got %q, want %q", c.got, c.want)
		}
	}
}
