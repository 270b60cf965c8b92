package main

import (
	"math/rand/v2"
	"time"

	"github.com/millrace-io/millrace/interop/counting"
)

var crashPause = metric{name: "Streams: pause in committed output when an instance is killed", unit: "s", target: 10}

var streamsCrash = scenario{
	name:  "streams-crash",
	about: "kill -9 of one of two exactly-once Streams instances that have standbys",
	slow:  true, once: true,
	measure: func(r *run) {
		c := r.newCluster(1, map[string]string{"group.streams.num.standby.replicas": "1"})
		c.Start()
		app := r.streamsApp(c, "app")
		app.Settings["processing.guarantee"] = "exactly_once_v2"
		clicks := app.AddCounter("clicks", counting.State{Partitions: streamsPartitions, Keys: 1000})
		app.Start("a", clicks)
		b := app.Start("b", clicks)
		clicks.AwaitOwners(map[string]int{"a": 2, "b": 2})
		clicks.AwaitCaughtUp()
		r.sleep(2*kafkaHeartbeat + rand.N(kafkaHeartbeat)) // The standbys start.

		killed := time.Now()
		b.Kill()
		clicks.AwaitOwners(map[string]int{"a": 4})
		clicks.Finish()
		r.report(crashPause, clicks.LongestPause(killed).Seconds())
	},
}
