// Package counting drives interop/java/Counting.java, a stateful Kafka Streams
// application, under steady input. It checks every result, and records when each
// arrived and from which instance, so that tests and benchmarks can watch tasks move.
package counting

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/millrace-io/millrace/interop/harness"
)

// App is one application id on a cluster.
type App struct {
	ID string
	// Settings go to each instance that starts from now on.
	Settings map[string]string
	// Java is the program; a benchmark changes its flags.
	Java *harness.Program

	t       harness.T
	cluster *harness.Cluster
}

// New returns an application that uses the streams protocol. Its record cache
// is off, so that every input has a result at once.
func New(t harness.T, c *harness.Cluster, id string) *App {
	t.Helper()
	return &App{
		ID: id,
		Settings: map[string]string{
			"application.id":             id,
			"bootstrap.servers":          c.Bootstrap(),
			"group.protocol":             "streams",
			"statestore.cache.max.bytes": "0",
			"state.dir":                  t.TempDir(),
		},
		Java:    harness.Java(t, harness.Kafka44, "interop/java/Counting.java"),
		t:       t,
		cluster: c,
	}
}

// Host is a JVM with one or more instances of the application.
type Host struct {
	*harness.Process
	t harness.T
}

// Start starts a JVM with the named instances, separated by commas. The build
// has one subtopology for each counter, in order. An instance that has run
// before finds its state directory again.
func (a *App) Start(instances string, build ...*Counter) Host {
	a.t.Helper()
	var counters []string
	for _, c := range build {
		counters = append(counters, c.name)
	}
	args := []string{instances, strings.Join(counters, ",")}
	for _, key := range slices.Sorted(maps.Keys(a.Settings)) {
		args = append(args, key+"="+a.Settings[key])
	}
	name := fmt.Sprintf("instance %s of %s, counting %v", instances, a.ID, counters)
	return Host{harness.StartProcess(a.t, name, a.Java.Command("Counting", args...)), a.t}
}

// Started returns the moment at which the JVM called KafkaStreams.start.
func (h Host) Started() time.Time {
	h.t.Helper()
	var millis int64
	harness.Eventually(h.t, func() error {
		_, line, _ := strings.Cut(h.Stdout(), "starting ")
		_, err := fmt.Sscanf(line, "%d\n", &millis)
		return err
	})
	return time.UnixMilli(millis)
}

// Restore is a range of a changelog that an active task had to read before it could run.
type Restore struct {
	Partition int32
	From, To  int64
}

// Restores returns the JVM's restores so far.
func (h Host) Restores() []Restore {
	var restores []Restore
	for line := range strings.Lines(h.Stdout()) {
		var r Restore
		if _, err := fmt.Sscanf(line, "restoring %d %d %d\n", &r.Partition, &r.From, &r.To); err == nil {
			restores = append(restores, r)
		}
	}
	return restores
}

// AwaitRestored waits until the JVM has restored so many changelog partitions, and
// returns the records that it read and when it was done.
func (h Host) AwaitRestored(partitions int) (records int64, at time.Time) {
	h.t.Helper()
	harness.Eventually(h.t, func() error {
		done := 0
		records = 0
		for line := range strings.Lines(h.Stdout()) {
			var count, millis int64
			if _, err := fmt.Sscanf(line, "restored %d %d\n", &count, &millis); err == nil && done < partitions {
				done, records, at = done+1, records+count, time.UnixMilli(millis)
			}
		}
		if done < partitions {
			return fmt.Errorf("%d of %d partitions are restored", done, partitions)
		}
		return nil
	})
	return records, at
}

// Failure returns the exceptions that have ended a stream thread, if any have.
func (h Host) Failure() string {
	_, text, _ := strings.Cut(h.Stdout(), "failed: ")
	return text
}
