package main

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"time"

	"github.com/millrace-io/millrace/interop/counting"
	"github.com/millrace-io/millrace/interop/harness"
)

var (
	stateKeys = flag.Int("keys", 5_000_000, "keys of state in streams-scale-out and streams-rescale")
	leaves    = flag.Int("leaves", 10, "clean leaves in one run of streams-leave")
)

const (
	streamsPartitions = 4
	// kafkaHeartbeat is the period of Kafka's timer that a rebalance waits for.
	kafkaHeartbeat = 5 * time.Second
)

var (
	scaleOutPause = metric{name: "Streams: longest pause when an instance joins", unit: "s", target: 10}
	scaleOutTime  = metric{name: "Streams: from its start() to the end of the move", unit: "s", target: 0.67}
	classicPause  = metric{name: "The same pause, with Kafka on its classic protocol", unit: "s", target: 1}
	classicTime   = metric{name: "The same move, with Kafka on its classic protocol", unit: "s"}
	firstResult   = metric{name: "Streams: from start() to a new application's first result", unit: "s", target: 3}
	leavePause    = metric{name: "Streams: mean pause when an instance leaves cleanly", unit: "s", target: 3}
)

var streamsScaleOut = scenario{
	name:  "streams-scale-out",
	about: "a second instance joins a Streams application that has large state and steady input",
	slow:  true, once: true,
	measure: func(r *run) {
		pause, took := r.scaleOut(nil)
		r.report(scaleOutPause, pause)
		r.report(scaleOutTime, took)
		if r.product == harness.Kafka {
			pause, took = r.scaleOut(map[string]string{
				"group.protocol":                "classic",
				"probing.rebalance.interval.ms": "60000", // The shortest that the client accepts.
			})
		}
		r.report(classicPause, pause)
		r.report(classicTime, took)
	},
}

var streamsStart = scenario{
	name:  "streams-start",
	about: "the time from start() to the first result, for three new Streams applications",
	slow:  true, once: true,
	measure: func(r *run) {
		c := r.startedCluster()
		for i := range 4 {
			app := r.streamsApp(c, fmt.Sprint("app", i))
			clicks := app.AddCounter("clicks", counting.State{Partitions: streamsPartitions, Keys: 100})
			host := app.Start("a", clicks)
			// The first application pays for the broker's own first use.
			if took := clicks.FirstResult().Sub(host.Started()); i > 0 {
				r.report(firstResult, took.Seconds())
			}
			clicks.Finish()
			host.Stop()
		}
	},
}

var streamsLeave = scenario{
	name:  "streams-leave",
	about: "the pause when one of two Streams instances with little state stops cleanly",
	slow:  true, once: true,
	measure: func(r *run) {
		if *leaves < 1 {
			r.Fatalf("-leaves must be above zero")
		}
		app := r.streamsApp(r.startedCluster(), "app")
		clicks := app.AddCounter("clicks", counting.State{Partitions: streamsPartitions, Keys: 100})
		app.Start("a", clicks)
		clicks.AwaitOwners(map[string]int{"a": 4})
		slice := kafkaHeartbeat / time.Duration(*leaves)
		var total time.Duration
		for _, i := range rand.Perm(*leaves) {
			b := app.Start("b", clicks)
			clicks.AwaitOwners(map[string]int{"a": 2, "b": 2})
			// A random moment in each slice of the heartbeat period: a fair
			// sample of its phases, with less noise than independent draws.
			r.sleep(time.Second + time.Duration(i)*slice + rand.N(slice))
			leaving := time.Now()
			b.Stop()
			clicks.AwaitOwners(map[string]int{"a": 4})
			total += clicks.LongestPause(leaving)
		}
		clicks.Finish()
		r.report(leavePause, total.Seconds()/float64(*leaves))
	},
}

// scaleOut returns the longest pause and the length of the move, in seconds.
func (r *run) scaleOut(settings map[string]string) (pause, took float64) {
	if *stateKeys < streamsPartitions {
		r.Fatalf("-keys must be at least %d", streamsPartitions)
	}
	// Its own T ends the cluster and the instances before another move starts.
	r.check(harness.Do(r.Context(), func(t harness.T) {
		r := run{T: t, options: r.options, product: r.product}
		app := r.streamsApp(r.startedCluster(), "app")
		maps.Copy(app.Settings, settings)
		clicks := app.AddCounter("clicks", counting.State{Partitions: streamsPartitions, Keys: *stateKeys / streamsPartitions, Preloaded: true})
		app.Start("a", clicks)
		clicks.AwaitOwners(map[string]int{"a": 4})
		clicks.AwaitCaughtUp()
		r.sleep(2*time.Second + rand.N(kafkaHeartbeat))

		joining := time.Now()
		b := app.Start("b", clicks)
		moved := clicks.AwaitOwners(map[string]int{"a": 2, "b": 2})
		r.sleep(2 * time.Second) // A pause just after the move would count too.
		clicks.Finish()
		pause, took = clicks.LongestPause(joining).Seconds(), moved.Sub(b.Started()).Seconds()
	}))
	return pause, took
}

func (r *run) startedCluster() *harness.Cluster {
	c := r.newCluster(1, nil)
	c.Start()
	return c
}

func (r *run) streamsApp(c *harness.Cluster, id string) *counting.App {
	app := counting.New(r.T, c, id)
	app.Java.Flags = []string{"-Xmx512m"} // The JVM's own compilers and collector.
	return app
}
