// Bench runs Millrace and Apache Kafka in turn on the same work, and prints a
// table of ratios. docs/performance.md describes the method.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/millrace-io/millrace/interop/harness"
)

// scenarios is in the order of the table.
var scenarios = []scenario{
	launch,
	junit,
	bulk,
	bulkReplicated,
	bulkUnsynced,
	largeBatches,
	throughput,
	perfTools,
	compressed,
	unbatched,
	latency,
	flushed,
	transactions,
	pipeline,
	replicated,
	heartbeats,
	manyPartitions,
	compaction,
	leaderFailover,
	controllerFailover,
	streamsScaleOut,
	streamsStart,
	streamsLeave,
	streamsCrash,
	streamsRestore,
	streamsRestoreEOS,
	streamsSkew,
	streamsRescale,
	migration,
	balancing,
	coldReads,
	slowLink,
	growth,
	soak,
}

// options is how much work a benchmark does, and on what.
type options struct {
	products []harness.Product
	runs     int
	warmUp   time.Duration // Kafka's. Millrace has no JIT compiler, and gets a tenth.
	duration time.Duration // Of a run that counts operations.
	bytes    int64         // Of a run that moves data.
	soak     time.Duration
}

const defaultBytes = 1 << 30

func main() {
	log.SetFlags(0)
	playPart()
	var o options
	flag.IntVar(&o.runs, "runs", 5, "runs of each scenario on each broker")
	flag.DurationVar(&o.warmUp, "warmup", 30*time.Second, "Kafka's warm-up; Millrace gets a tenth")
	flag.DurationVar(&o.duration, "duration", 5*time.Second, "length of a run that counts operations")
	mib := flag.Int64("mib", defaultBytes>>20, "MiB in a run that moves data")
	flag.DurationVar(&o.soak, "soak", time.Hour, "length of the soak scenario")
	only := flag.String("only", "", "run only this `product`: millrace, kafka, kafka-synced or floor")
	flag.Usage = usage
	flag.Parse()

	o.bytes = *mib << 20
	for _, product := range []harness.Product{harness.Millrace, harness.Kafka, syncedKafka, floor} {
		if *only == "" || strings.EqualFold(*only, string(product)) {
			o.products = append(o.products, product)
		}
	}
	if err := benchmark(o, flag.Args()); err != nil {
		log.Fatalf("bench: %v", err)
	}
}

func usage() {
	fmt.Fprint(os.Stderr, "usage: go run ./bench [flags] [all | SCENARIO...]\n\nScenarios (* runs by default):\n")
	for _, s := range scenarios {
		mark := " "
		if s.byDefault {
			mark = "*"
		}
		fmt.Fprintf(os.Stderr, "%s %-20s %s\n", mark, s.name, s.about)
	}
	fmt.Fprint(os.Stderr, "\nFlags:\n")
	flag.PrintDefaults()
}

func benchmark(o options, names []string) error {
	if len(o.products) == 0 {
		return errors.New("-only takes millrace, kafka, kafka-synced or floor")
	}
	if o.runs < 1 || o.bytes < 1 || o.duration <= 0 {
		return errors.New("-runs, -mib and -duration must be above zero")
	}
	chosen, err := choose(names)
	if err != nil {
		return err
	}
	ctx, release := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer release()

	// One scenario's failure does not cost the others' results.
	var all results
	var failures error
	for _, s := range chosen {
		earlier := len(all.lines)
		if err := s.run(ctx, o, &all); err != nil {
			failures = errors.Join(failures, fmt.Errorf("%s: %w", s.name, err))
		}
		if own := (results{all.lines[earlier:]}); len(chosen) > 1 && len(own.lines) > 0 {
			log.Print(own.table()) // A run of hours may not reach its end.
		}
		if ctx.Err() != nil {
			break
		}
	}
	fmt.Printf("\n%s\n", machine())
	if slices.ContainsFunc(chosen, func(s scenario) bool { return !s.alone }) {
		fmt.Printf("Median (lowest-highest) of %d run(s), or one of a long scenario. Ratio is how many times better Millrace did.\n", o.runs)
	}
	fmt.Printf("\n%s", all.table())
	return failures
}

func choose(names []string) ([]scenario, error) {
	if slices.Equal(names, []string{"all"}) {
		return scenarios, nil
	}
	if len(names) == 0 {
		return slices.DeleteFunc(slices.Clone(scenarios), func(s scenario) bool { return !s.byDefault }), nil
	}
	var chosen []scenario
	for _, name := range names {
		i := slices.IndexFunc(scenarios, func(s scenario) bool { return s.name == name })
		if i < 0 {
			return nil, fmt.Errorf("there is no scenario %q; -h lists them, and flags go before them", name)
		}
		chosen = append(chosen, scenarios[i])
	}
	return chosen, nil
}
