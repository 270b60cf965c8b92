package node_test

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/node/nodetest"
)

func scrape(t *testing.T, c *nodetest.Cluster, id int32) string {
	t.Helper()
	client := http.Client{Transport: &http.Transport{DialContext: c.Fabric.Host(nodetest.ClientHost).DialContext, DisableKeepAlives: true}}
	resp, err := client.Get("http://" + nodetest.Host(id) + nodetest.MonitorPort + "/metrics")
	if err != nil {
		t.Fatal(err)
	}
	defer resp.Body.Close()
	page, _ := io.ReadAll(resp.Body)
	return string(page)
}

func TestEveryMetricOfTheAlertsAndTheDashboardExists(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := rig{nodetest.New(t, 1, "offsets.topic.num.partitions=1"), t}
		c.Console = true
		c.Start(1)
		c.create("t", []int32{1})
		c.fill(1, "t", 2, 1)
		c.expectRecords(1, "t", 2)
		c.must(c.commit(c.coordinator(1, 0, "g"), "g", "t", 1, ""))
		page, unsampled := scrape(t, c.Cluster, 1), c.Node(1).MetricNames(t.Context())
		for _, file := range []string{"alerts.yaml", "dashboard.json"} {
			text, err := os.ReadFile("../../packaging/monitoring/" + file)
			c.must(err)
			uses := regexp.MustCompile(`(millrace_\w+)(\{[^}]*)?`).FindAllStringSubmatch(strings.ReplaceAll(string(text), `\"`, `"`), -1)
			if len(uses) < 20 || strings.Count(string(text), "- alert: ") != strings.Count(string(text), " remedy: ") {
				t.Errorf("%s names %d metrics, or has an alert without a remedy", file, len(uses))
			}
			for _, use := range uses {
				samples := strings.Join(regexp.MustCompile(`(?m)^`+use[1]+`[ {].*`).FindAllString(page, -1), "\n")
				if samples == "" && !slices.Contains(unsampled, use[1]) {
					t.Errorf("%s names %s, which no node has", file, use[1])
				}
				for _, label := range regexp.MustCompile(`\w+="\w+"`).FindAllString(use[2], -1) {
					if !strings.Contains(samples, label) {
						t.Errorf("%s asks %s for %s, and it has:\n%s", file, use[1], label, samples)
					}
				}
			}
		}
	})
}

func TestMetricsShowWhatADeadBrokerCosts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := rig{nodetest.New(t, 3, "balance.heal.after.ms=30000"), t}
		c.Console = true
		c.StartAll(1, 2, 3)
		c.create("strict", []int32{1, 3}, "min.insync.replicas=2")
		c.create("lax", []int32{1, 3}, "min.insync.replicas=1")
		c.create("moved", []int32{1})
		c.must(c.createWide("everywhere", 1))
		expect := func(samples ...string) {
			t.Helper()
			pages := scrape(t, c.Cluster, 1) + scrape(t, c.Cluster, 2)
			for _, sample := range samples {
				if name, _, _ := strings.Cut(sample, " "); !strings.Contains(pages, fmt.Sprintf("\nmillrace_%s\n", sample)) {
					t.Errorf("want %s, got %q", sample, regexp.MustCompile(`(?m)^millrace_`+name+` .*`).FindAllString(pages, -1))
				}
			}
		}
		expect("quorum_voters 3", "quorum_silent_voters 0", "balance_moves 0", "balance_stalled_moves 0", "balance_stuck 0", "balance_paused 0")
		c.Kill(3)
		ask[kmsg.Response](c, 1, &kmsg.AlterPartitionAssignmentsRequest{TimeoutMillis: 20000, Topics: []kmsg.AlterPartitionAssignmentsRequestTopic{
			{Topic: "moved", Partitions: []kmsg.AlterPartitionAssignmentsRequestTopicPartition{{Replicas: []int32{3}}}}}})
		time.Sleep(20 * time.Second)
		expect("quorum_silent_voters 1", "under_min_isr_partitions 1", "balance_moves 1", "balance_stalled_moves 1")
		time.Sleep(time.Minute)
		expect("balance_stuck 1")
	})
}
