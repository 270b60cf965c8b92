//go:build unix

package interop

import (
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-io/millrace/interop/harness"
)

func TestConsoleSaysWhatIsDown(t *testing.T) {
	t.Parallel()
	r := newConsoleRun(t, 3)
	r.cluster.CreateTopics(3, nil, "a-safe")
	r.cluster.CreateTopics(1, map[string]string{"min.insync.replicas": "3"}, "b-strict")
	_, err := r.cluster.Admin().CreateTopic(t.Context(), 3, 1, nil, "c-lone")
	r.check(err)
	r.produce("c-lone", 6)
	described, err := r.cluster.Admin().ListTopics(t.Context(), "c-lone")
	r.check(err)
	partitionOn := map[int32]int32{}
	for _, p := range described["c-lone"].Partitions {
		partitionOn[p.Replicas[0]] = p.Partition
	}
	r.commit("app", "c-lone", 0, 0, 0)
	r.settle(r.thread("app", "app-1", "@c-lone > read > write > @b-strict"))
	r.open("brokers", "3 of 3")
	r.shows("#live", "Live")

	r.failing.Store(true)
	r.cluster.Node(1).Pause()
	r.shows("#live.bad", "Stale since")
	r.shows("#banners", "This page is stale: it shows the cluster as it was at")
	r.shoot("stale")
	r.cluster.Node(1).Resume()
	r.shows("#live.good", "Live")
	r.shows("#banners", "!stale")

	r.cluster.Node(3).Kill()
	r.open("topics", "1 offline", "1 below the minimum in sync", "under-replicated")
	r.shows("tbody tr:nth-child(1)", "c-lone", "offline")
	r.shows("tbody tr:nth-child(2)", "b-strict")
	r.shoot("broken-topics")
	r.click(`[data-health="under-min-isr"]`)
	r.shows("tbody", "b-strict", "!c-lone", "!a-safe")

	r.open("topics/c-lone", "is offline", "customer-", "!The topic is empty")
	r.shoot("broken-topic")
	writer := r.cluster.Client(kgo.RecordPartitioner(kgo.ManualPartitioner()))
	r.check(writer.ProduceSync(t.Context(), &kgo.Record{Topic: "c-lone", Partition: partitionOn[1], Value: []byte("meanwhile")}).FirstErr())
	r.shows(".records", "meanwhile")
	r.open(fmt.Sprint("topics/c-lone?partition=", partitionOn[3]), "No records could be read")
	for _, page := range [][]string{
		{"applications", "input unavailable", "≥ 5"}, {"applications/app", "input unavailable", "Partitions of b-strict cannot commit writes", "not writable"}, {"flow", "1 offline"},
		{"groups", "input unavailable"}, {"groups/app", "the partition is offline"}, {"brokers", "2 of 3", "Unreachable"},
	} {
		r.open(page[0], page[1:]...)
		r.shoot("broken-" + strings.ReplaceAll(page[0], "/", "-"))
	}

	r.cluster.Node(2).Kill()
	r.shows("main", "1 of 3", "The quorum is lost")
	r.shows("#live.bad", "Quorum lost")
	r.shoot("quorum-lost")
	status := harness.Output(t, exec.Command(harness.Binary(t), "cluster", "status", "--bootstrap-server", r.cluster.Node(1).Addr))
	if !strings.Contains(status, "The quorum is lost") || !strings.Contains(status, "In service: 1 of 3") {
		t.Errorf("millrace cluster status shows:\n%s", status)
	}
	r.click("#banners .dismiss")
	r.open("topics", "leader not serving")
	r.shows("#banners", "!quorum")
	r.shows("#live.bad", "Quorum lost")
}
