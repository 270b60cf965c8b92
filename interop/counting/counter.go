package counting

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-io/millrace/interop/harness"
)

// inputInterval is the time between two inputs of a partition, until SetRates.
const inputInterval = 10 * time.Millisecond

// Counter is one subtopology: its input, its store and its results.
type Counter struct {
	t         harness.T
	name      string
	stopInput func()

	mu         sync.Mutex
	partitions []partition
	fault      error // The first wrong result or failed write.
}

type partition struct {
	// By key, beyond the count of one that each key starts with.
	sent, counted map[uint64]int64
	results       []result
	rate          float64 // Inputs a second.
	owed          float64
}

type result struct {
	at       time.Time
	instance string
}

// State is the size of a counter's store.
type State struct {
	Partitions int32
	// Keys is the number in each partition. Input is spread over all of them, so
	// a result is right only if the task has its whole state.
	Keys int
	// Preloaded gives every key a count of one, written straight to the
	// changelog. Otherwise the application creates the changelog.
	Preloaded bool
}

// AddCounter creates a counter's topics, and starts its input and the check of its results.
func (a *App) AddCounter(name string, state State) *Counter {
	a.t.Helper()
	prefix := a.ID + "-" + name
	a.cluster.CreateTopics(state.Partitions, nil, prefix+"-in", prefix+"-out")
	producer := a.cluster.Client(kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerLinger(0),
		kgo.ProducerBatchCompression(kgo.NoCompression()))
	consumer := a.cluster.Client(kgo.ConsumeTopics(prefix+"-out"), kgo.FetchIsolationLevel(kgo.ReadCommitted()))

	c := &Counter{t: a.t, name: name}
	for range state.Partitions {
		c.partitions = append(c.partitions, partition{sent: map[uint64]int64{}, counted: map[uint64]int64{}, rate: 1 / inputInterval.Seconds()})
	}
	var initial int64
	if state.Preloaded {
		initial = 1
		a.cluster.CreateTopics(state.Partitions, map[string]string{"cleanup.policy": "compact"}, prefix+"-changelog")
		c.preload(a.cluster, prefix+"-changelog", state)
	}
	c.stopInput = c.background(func(ctx context.Context) { c.feed(ctx, producer, prefix+"-in", state) })
	c.background(func(ctx context.Context) { c.watch(ctx, consumer, initial) })
	return c
}

// background runs job until the T ends, or until stop is called.
func (c *Counter) background(job func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(c.t.Context())
	var running sync.WaitGroup
	running.Go(func() { job(ctx) })
	stop = func() {
		cancel()
		running.Wait()
	}
	c.t.Cleanup(stop)
	return stop
}

func long(n uint64) []byte { return binary.BigEndian.AppendUint64(nil, n) }

func (s State) key(partition int32, i int) uint64 {
	return uint64(i)*uint64(s.Partitions) + uint64(partition)
}

func (c *Counter) preload(cluster *harness.Cluster, changelog string, state State) {
	c.t.Helper()
	// Batches of the size that a Streams producer writes.
	producer := cluster.Client(kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerBatchMaxBytes(16<<10),
		kgo.ProducerBatchCompression(kgo.NoCompression()))
	defer producer.Close()
	one := long(1)
	for i := range state.Keys {
		for p := range state.Partitions {
			producer.Produce(c.t.Context(), &kgo.Record{Topic: changelog, Partition: p, Key: long(state.key(p, i)), Value: one}, c.written)
		}
	}
	c.written(nil, producer.Flush(c.t.Context()))
	c.await(func() error { return nil })
}

func (c *Counter) written(_ *kgo.Record, err error) {
	if err != nil {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.fail(fmt.Errorf("writing: %w", err))
	}
}

func (c *Counter) fail(err error) {
	if c.fault == nil {
		c.fault = err
	}
}

func (c *Counter) feed(ctx context.Context, producer *kgo.Client, topic string, state State) {
	ticker := time.NewTicker(inputInterval)
	defer ticker.Stop()
	for last := time.Now().Add(-inputInterval); ; {
		now := time.Now()
		var due []*kgo.Record
		c.mu.Lock()
		for i := range state.Partitions {
			p := &c.partitions[i]
			for p.owed += p.rate * now.Sub(last).Seconds(); p.owed >= 1; p.owed-- {
				key := state.key(i, rand.IntN(state.Keys))
				p.sent[key]++
				due = append(due, &kgo.Record{Topic: topic, Partition: i, Key: long(key), Value: []byte{0}})
			}
		}
		c.mu.Unlock()
		last = now
		for _, record := range due {
			// Not under ctx: an input that is counted as sent must be written.
			producer.Produce(c.t.Context(), record, c.written)
		}
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return
		}
	}
}

// SetRates sets the inputs a second of each partition.
func (c *Counter) SetRates(rates []float64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for i, rate := range rates {
		c.partitions[i].rate = rate
	}
}

// Owners returns the instance that gave each partition's latest result.
func (c *Counter) Owners() []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	owners := make([]string, len(c.partitions))
	for i, p := range c.partitions {
		if n := len(p.results); n > 0 {
			owners[i] = p.results[n-1].instance
		}
	}
	return owners
}

// Skew gives nearly 90% of the input to the partitions of the instance that has
// partition 0, which must be four of twelve. It returns the new rates.
func (c *Counter) Skew() []float64 {
	owners, hot := c.Owners(), []float64{300, 250, 200, 130}
	rates := make([]float64, len(owners))
	for i, owner := range owners {
		if rates[i] = 15; owner == owners[0] {
			rates[i], hot = hot[0], hot[1:]
		}
	}
	c.SetRates(rates)
	return rates
}

// Busiest returns the input of the busiest of so many instances, as a multiple of the mean.
func (c *Counter) Busiest(rates []float64, instances int) float64 {
	byOwner, total := map[string]float64{}, 0.0
	for i, owner := range c.Owners() {
		byOwner[owner] += rates[i]
		total += rates[i]
	}
	return slices.Max(slices.Collect(maps.Values(byOwner))) * float64(instances) / total
}

// watch checks that each result is one more than the last of its key.
func (c *Counter) watch(ctx context.Context, consumer *kgo.Client, initial int64) {
	for {
		fetches := consumer.PollFetches(ctx)
		if ctx.Err() != nil {
			return
		}
		now := time.Now()
		c.mu.Lock()
		c.fail(fetches.Err())
		for record := range fetches.RecordsAll() {
			key, r := binary.BigEndian.Uint64(record.Key), result{at: now}
			p := &c.partitions[key%uint64(len(c.partitions))] // The task's, not the output's.
			var count int64
			_, err := fmt.Sscan(string(record.Value), &count, &r.instance)
			if p.counted[key]++; err != nil || count != initial+p.counted[key] {
				c.fail(fmt.Errorf("key %d has the result %q, want a count of %d", key, record.Value, initial+p.counted[key]))
			}
			p.results = append(p.results, r)
		}
		c.mu.Unlock()
	}
}

// await waits for a condition of the results, but fails at once on a wrong one.
func (c *Counter) await(condition func() error) {
	c.t.Helper()
	harness.Eventually(c.t, func() error {
		c.mu.Lock()
		defer c.mu.Unlock()
		if c.fault != nil {
			c.t.Fatalf("counter %s: %v", c.name, c.fault)
		}
		return condition()
	})
}

// AwaitOwners waits until each instance is producing the results of the given
// number of partitions. It returns when the last of those began to.
func (c *Counter) AwaitOwners(want map[string]int) (since time.Time) {
	c.t.Helper()
	called := time.Now()
	c.await(func() error {
		owners := map[string]int{}
		since = time.Time{}
		for _, p := range c.partitions {
			i := len(p.results) - 1
			if i < 0 || p.results[i].at.Before(called) {
				continue
			}
			owner := p.results[i].instance
			owners[owner]++
			for i > 0 && p.results[i-1].instance == owner {
				i--
			}
			if p.results[i].at.After(since) {
				since = p.results[i].at
			}
		}
		if !maps.Equal(owners, want) {
			return fmt.Errorf("counter %s has results from %v, want %v", c.name, owners, want)
		}
		return nil
	})
	return since
}

// AwaitCaughtUp waits until every input sent so far has its result.
func (c *Counter) AwaitCaughtUp() {
	c.t.Helper()
	var sent []int
	c.await(func() error {
		for i, p := range c.partitions {
			if len(sent) == i {
				sent = append(sent, 0)
				for _, n := range p.sent {
					sent[i] += int(n)
				}
			}
		}
		for i, p := range c.partitions {
			if len(p.results) < sent[i] {
				return fmt.Errorf("counter %s has %d results for %d inputs of partition %d", c.name, len(p.results), sent[i], i)
			}
		}
		return nil
	})
}

// Finish stops the input, and checks that each input has been counted exactly once.
func (c *Counter) Finish() {
	c.t.Helper()
	c.stopInput()
	c.AwaitCaughtUp()
	c.await(func() error {
		for i, p := range c.partitions {
			if !maps.Equal(p.sent, p.counted) {
				c.t.Fatalf("counter %s: the results of partition %d do not match its input", c.name, i)
			}
		}
		return nil
	})
}

// FirstResult waits for the first result and returns when it arrived.
func (c *Counter) FirstResult() (first time.Time) {
	c.t.Helper()
	c.await(func() error {
		for _, p := range c.partitions {
			if len(p.results) > 0 && (first.IsZero() || p.results[0].at.Before(first)) {
				first = p.results[0].at
			}
		}
		if first.IsZero() {
			return errors.New("no result has arrived")
		}
		return nil
	})
	return first
}

// LongestPause returns the longest gap between two results of one partition,
// among the gaps that ended after since.
func (c *Counter) LongestPause(since time.Time) (longest time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, p := range c.partitions {
		for i := len(p.results) - 1; i > 0 && p.results[i].at.After(since); i-- {
			longest = max(longest, p.results[i].at.Sub(p.results[i-1].at))
		}
	}
	return longest
}
