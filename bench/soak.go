package main

import (
	"context"
	"fmt"
	"io"
	"io/fs"
	"log"
	"math/rand/v2"
	"net/http"
	"path/filepath"
	"regexp"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/interop/harness"
)

const (
	soakRecords = 2000 // In a round.
	soakKeys    = 5000
	soakPause   = 50 * time.Millisecond // Between rounds.
)

// soakGauges are read from every node after each round, and summed.
var soakGauges = []struct {
	metric
	read func(*run, *harness.Node) float64
}{
	{metric{name: "resident memory", unit: "MiB"}, func(r *run, n *harness.Node) float64 {
		resident, _, err := residentMiB(n.PID())
		r.check(err)
		return resident
	}},
	{metric{name: "goroutines"}, func(r *run, n *harness.Node) float64 { return r.scrape(n, "go_goroutines") }},
	{metric{name: "open files"}, func(_ *run, n *harness.Node) float64 { return openFiles(n.PID()) }},
	{metric{name: "files on disk"}, func(_ *run, n *harness.Node) (files float64) {
		_ = filepath.WalkDir(n.DataDir, func(string, fs.DirEntry, error) error { files++; return nil })
		return files
	}},
}

var soak = scenario{
	name:  "soak",
	about: "mixed load on three nodes for as long as -soak says, watching for leaks",
	alone: true,
	measure: func(r *run) {
		// What expires or is snapshotted by design after days must be so many times in the run.
		r.cluster = r.newCluster(3, map[string]string{
			"log.retention.check.interval.ms": "5000", "log.cleaner.backoff.ms": "5000", "group.initial.rebalance.delay.ms": "0",
			"producer.id.expiration.ms": "120000", "offsets.retention.minutes": "2", "offsets.retention.check.interval.ms": "10000",
			"transactional.id.expiration.ms": "120000", "transaction.remove.expired.transaction.cleanup.interval.ms": "10000",
			"metadata.log.max.record.bytes.between.snapshots": "131072",
			"offsets.topic.num.partitions":                    "3", "transaction.state.log.num.partitions": "3",
		})
		for _, n := range r.cluster.Nodes {
			n.Console = harness.FreeAddr(r.T)
		}
		r.cluster.Start()
		r.cluster.CreateTopics(3, map[string]string{"retention.ms": "60000", "segment.ms": "20000"}, "events")
		r.cluster.CreateTopics(3, map[string]string{"cleanup.policy": "compact", "segment.ms": "20000", "delete.retention.ms": "20000"}, "table")

		samples := make([][]float64, len(soakGauges))
		for round, end := 0, time.Now().Add(r.soak); round < 4 || time.Now().Before(end); round++ {
			r.check(harness.Do(r.Context(), func(t harness.T) {
				inner := *r
				inner.T = t
				inner.soakRound(round)
			}))
			r.sleep(min(soakPause, r.soak))
			for i, g := range soakGauges {
				total := 0.0
				for _, n := range r.cluster.Nodes {
					total += g.read(r, n)
				}
				if samples[i] = append(samples[i], total); round%200 == 0 {
					log.Printf("  round %d, %s: %s", round, g.name, figure(total))
				}
			}
		}
		// The first quarter is for caches and retention to fill.
		for i, g := range soakGauges {
			quarter := len(samples[i]) / 4
			r.report(metric{name: "Soak, second quarter: " + g.name, unit: g.unit}, median(samples[i][quarter:2*quarter]))
			r.report(metric{name: "Soak, third quarter: " + g.name, unit: g.unit}, median(samples[i][2*quarter:3*quarter]))
			r.report(metric{name: "Soak, last quarter: " + g.name, unit: g.unit}, median(samples[i][3*quarter:]))
		}
		r.report(metric{name: "Soak: rounds"}, float64(len(samples[0])))
	},
}

// soakRound uses a new topic, new groups, a new transactional id and new connections.
func (r *run) soakRound(round int) {
	ctx, cancel := context.WithTimeout(r.Context(), harness.Patience)
	defer cancel()
	t := r.newTopic(r.cluster, 3, nil)
	value := newPayload(1, smallRecordBytes, 0).batches[0]

	writer := r.client(kgo.TransactionalID(t.name))
	for _, outcome := range []kgo.TransactionEndTry{kgo.TryAbort, kgo.TryCommit} {
		r.check(writer.BeginTransaction())
		var records []*kgo.Record
		for range soakRecords {
			key := strconv.AppendInt(nil, rand.Int64N(soakKeys), 10)
			for _, topic := range []string{t.name, "events", "table"} {
				records = append(records, &kgo.Record{Topic: topic, Key: key, Value: value})
			}
		}
		r.check(writer.ProduceSync(ctx, records...).FirstErr())
		r.check(writer.EndTransaction(ctx, outcome))
	}

	options := []kgo.Opt{kgo.ConsumerGroup(t.name), kgo.ConsumeTopics(t.name), kgo.FetchIsolationLevel(kgo.ReadCommitted())}
	if round%2 == 1 {
		options = append(options, kgo.ServerSideBalancer())
	}
	reader, read := r.client(options...), 0
	for read < soakRecords && ctx.Err() == nil {
		read += reader.PollFetches(ctx).NumRecords()
	}
	if read != soakRecords {
		r.Fatalf("%d records were committed, and %d came back", soakRecords, read)
	}
	r.check(reader.CommitUncommittedOffsets(ctx))
	reader.Close()

	name := t.name + "-app"
	found, err := (&kmsg.FindCoordinatorRequest{CoordinatorKey: name}).RequestWith(ctx, writer)
	r.check(err)
	g := newStreamsGroup(r.dial(r.cluster.Node(found.NodeID).Addr), name, t, len(t.leaders))
	r.check(g.settle(ctx))
	r.check(g.leave())
	r.deleteTopic(r.cluster, t)
}

// client returns a franz-go client that ends with the run, even if the cluster goes on.
func (r *run) client(options ...kgo.Opt) *kgo.Client {
	client, err := kgo.NewClient(append(options, kgo.SeedBrokers(r.cluster.Seeds()...))...)
	r.check(err)
	r.Cleanup(client.Close)
	return client
}

// scrape reads a gauge without labels from a node's /metrics.
func (r *run) scrape(n *harness.Node, name string) float64 {
	request, err := http.NewRequestWithContext(r.Context(), http.MethodGet, "http://"+n.Console+"/metrics", nil)
	r.check(err)
	response, err := http.DefaultClient.Do(request)
	r.check(err)
	defer response.Body.Close()
	page, err := io.ReadAll(response.Body)
	r.check(err)
	match := regexp.MustCompile(`(?m)^` + name + ` (.*)$`).FindSubmatch(page)
	if match == nil {
		r.check(fmt.Errorf("node %d has no metric %s", n.ID, name))
	}
	value, err := strconv.ParseFloat(string(match[1]), 64)
	r.check(err)
	return value
}
