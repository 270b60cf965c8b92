package main

import (
	"context"
	"log"
	"maps"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/millrace-io/millrace/interop/harness"
)

// A scenario is one kind of work, which may fill several lines of the table.
type scenario struct {
	name, about string
	byDefault   bool
	// slow leaves it out of go test, since no option makes it small.
	slow bool
	// alone runs Millrace only, and once: the scenario compares it with itself.
	alone bool
	// once holds it to one run, which takes minutes.
	once bool
	// jvmClient gives Millrace all of Kafka's warm-up, for the sake of a client that lasts through the runs.
	jvmClient bool
	// alsoSynced adds a column for Kafka with every write synced.
	alsoSynced bool
	// prepare, if set, starts a cluster that lasts through all of a product's
	// runs, and is warmed up by unrecorded ones.
	prepare func(*run) *harness.Cluster
	// measure does one run and reports its figures.
	measure func(*run)
	// measureFloor, if set, does one run against the floor program.
	measureFloor func(*run)
}

// syncedKafka is Kafka with the durability that Millrace has by default.
const syncedKafka harness.Product = "Kafka-synced"

// A run is one turn of one product. What it starts ends with it.
type run struct {
	harness.T
	options
	product harness.Product
	cluster *harness.Cluster // What the scenario prepared, if anything.
	routes  []route          // The ways to that cluster, if it has several.
	results *results         // Nil in a warm-up.
}

// run alternates the products, so that a slow spell of the machine falls on
// both. The scenario's figures count only if every run passed its checks.
func (s scenario) run(ctx context.Context, o options, all *results) error {
	if s.alone {
		o.products = []harness.Product{harness.Millrace}
	}
	if s.alone || s.once {
		o.runs = 1
	}
	var own results
	err := harness.Do(ctx, func(t harness.T) {
		turn := func(r run, measure func(*run)) {
			err := harness.Do(ctx, func(t harness.T) {
				r.T = t
				measure(&r)
			})
			// A prepared cluster reports its faults to the outer T.
			if err != nil || t.Failed() {
				t.Fatalf("a run of %s failed: %v", r.product, err)
			}
		}
		var runs []run
		for _, product := range o.products {
			r := run{T: t, options: o, product: product}
			if product == syncedKafka {
				if !s.alsoSynced {
					continue
				}
				r.bytes /= 4 // It syncs each batch by itself.
			}
			if s.prepare != nil && product != floor {
				log.Printf("%s: warming up %s", s.name, product)
				r.cluster = s.prepare(&r)
				for end := time.Now().Add(s.warmUpTime(&r)); time.Now().Before(end); {
					turn(r, s.measure)
				}
			}
			r.results = &own
			runs = append(runs, r)
		}
		for i := range o.runs {
			log.Printf("%s: run %d of %d", s.name, i+1, o.runs)
			for _, r := range runs {
				if r.product != floor {
					turn(r, s.measure)
				} else if s.measureFloor != nil {
					turn(r, s.measureFloor)
				}
			}
		}
	})
	if err == nil {
		all.lines = append(all.lines, own.lines...)
	}
	return err
}

func (s scenario) warmUpTime(r *run) time.Duration {
	if r.product != harness.Millrace || s.jvmClient {
		return r.warmUp
	}
	return r.warmUp / 10
}

func (r *run) report(m metric, value float64) {
	if r.results != nil {
		log.Printf("  %-8s %s: %s %s", r.product, m.name, figure(value), m.unit)
		r.results.add(m, r.product, value)
	}
}

// newCluster lays out the run's product on its defaults, plus settings.
func (r *run) newCluster(nodes int, settings map[string]string) *harness.Cluster {
	if r.product != syncedKafka {
		return harness.NewCluster(r.T, harness.Options{Product: r.product, Nodes: nodes, Settings: settings, Benchmark: true})
	}
	synced := map[string]string{"log.flush.interval.messages": "1"}
	maps.Copy(synced, settings)
	return harness.NewCluster(r.T, harness.Options{Product: harness.Kafka, Nodes: nodes, Settings: synced, Benchmark: true})
}

// lastingCluster returns a scenario's prepare function. A run's topic is deleted
// without the usual delay, so that its pages do not burden the next run.
func lastingCluster(nodes int) func(*run) *harness.Cluster {
	return func(r *run) *harness.Cluster {
		c := r.newCluster(nodes, map[string]string{"log.segment.delete.delay.ms": "0", "log.initial.task.delay.ms": "0"})
		c.Start()
		return c
	}
}

func (r *run) check(err error) {
	if err != nil {
		r.Fatalf("%v", err)
	}
}

// each runs n jobs at once. The first to fail fails the run, whose end closes
// the connections that the others may be waiting on.
func (r *run) each(n int, job func(i int) error) {
	var jobs sync.WaitGroup
	r.Cleanup(jobs.Wait)
	outcomes := make(chan error, n)
	for i := range n {
		jobs.Go(func() { outcomes <- job(i) })
	}
	for range n {
		r.check(<-outcomes)
	}
}

func (r *run) sleep(d time.Duration) {
	select {
	case <-time.After(d):
	case <-r.Context().Done():
		r.Fatalf("interrupted")
	}
}

// timed returns the seconds that work took, and the CPU seconds that the
// processes spent meanwhile.
func (r *run) timed(processes []*harness.Process, work func()) (seconds, cpuSeconds float64) {
	spent := func() (total float64) {
		for _, p := range processes {
			cpu, err := cpuTime(p.PID())
			r.check(err)
			total += cpu
		}
		return total
	}
	before, start := spent(), time.Now()
	work()
	return time.Since(start).Seconds(), spent() - before
}

func brokers(c *harness.Cluster) []*harness.Process {
	var processes []*harness.Process
	for _, n := range c.Nodes {
		processes = append(processes, n.Process)
	}
	return processes
}

// touchPages writes and deletes a file somewhat larger than what a run will
// write. In a virtual machine, the first touch of a page costs more than a
// broker's work on it.
func (r *run) touchPages(bytes int64) {
	if r.results == nil {
		return
	}
	file, err := os.Create(filepath.Join(r.TempDir(), "pages"))
	r.check(err)
	block := make([]byte, 1<<20)
	for written := int64(0); written < bytes+bytes/4 && err == nil; written += int64(len(block)) {
		_, err = file.Write(block)
	}
	file.Close()
	r.check(err)
	r.check(os.Remove(file.Name()))
}
