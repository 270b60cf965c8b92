package main

import (
	"fmt"
	"slices"
	"time"

	"github.com/millrace-io/millrace/interop/counting"
	"github.com/millrace-io/millrace/interop/harness"
)

const loadWindow = 10 * time.Second

var (
	skewBusiest = metric{name: "Streams: the busiest instance's input, 40 s after it got 88%", unit: "times the mean", target: 2.4}
	skewPause   = metric{name: "Streams: longest pause meanwhile", unit: "s"}
)

var streamsSkew = scenario{
	name:  "streams-skew",
	about: "one of three Streams instances gets nearly 90% of the input; Millrace's load window is 10 s",
	slow:  true, once: true,
	measure: func(r *run) {
		settings := map[string]string{}
		if r.product == harness.Millrace {
			settings["group.streams.load.window.ms"] = fmt.Sprint(loadWindow.Milliseconds())
		}
		c := r.newCluster(1, settings)
		c.Start()
		app := r.streamsApp(c, "app")
		clicks := app.AddCounter("clicks", counting.State{Partitions: 12, Keys: 20_000, Preloaded: true})
		clicks.SetRates(slices.Repeat([]float64{15}, 12))
		app.Start("a,b,c", clicks)
		clicks.AwaitOwners(map[string]int{"a": 4, "b": 4, "c": 4})
		clicks.AwaitCaughtUp()

		rates, skewed := clicks.Skew(), time.Now()
		r.sleep(4 * loadWindow)
		owners := clicks.Owners()
		r.sleep(2 * loadWindow)
		if later := clicks.Owners(); !slices.Equal(owners, later) {
			r.Fatalf("tasks are still moving, from %v to %v", owners, later)
		}
		clicks.Finish()
		r.report(skewBusiest, clicks.Busiest(rates, 3))
		r.report(skewPause, clicks.LongestPause(skewed).Seconds())
	},
}
