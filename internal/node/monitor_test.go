package node_test

import (
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/millrace-io/millrace/internal/node/nodetest"
)

func expectPage(t *testing.T, c *nodetest.Cluster, id int32, page string, status int, text string) {
	t.Helper()
	client := http.Client{Transport: &http.Transport{DialContext: c.Fabric.Host(nodetest.ClientHost).DialContext, DisableKeepAlives: true}}
	resp, err := client.Get("http://" + nodetest.Host(id) + page)
	if err != nil {
		t.Fatal(err)
	}
	defer resp.Body.Close()
	if body, _ := io.ReadAll(resp.Body); resp.StatusCode != status || !strings.Contains(string(body), text) {
		t.Errorf("node %d answers %s with %d %.300q, want %d %q", id, page, resp.StatusCode, body, status, text)
	}
}

func TestTheMonitorServesChecksAndMetricsAndNothingElse(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := nodetest.New(t, 1, "listener.security.protocol.map=PLAINTEXT:SASL_PLAINTEXT,CONTROLLER:PLAINTEXT", "sasl.enabled.mechanisms=PLAIN",
			`listener.name.plaintext.plain.sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required username="a" password="b" user_a="b";`)
		c.Console = true
		c.Start(1)
		for _, page := range []string{"/healthz", "/readyz", "/readyz/in-sync", "/stoppable"} {
			expectPage(t, c, 1, nodetest.MonitorPort+page, http.StatusOK, "")
			expectPage(t, c, 1, nodetest.ConsolePort+page, http.StatusOK, "")
		}
		expectPage(t, c, 1, nodetest.MonitorPort+"/metrics", http.StatusOK, "millrace_ready 1")
		expectPage(t, c, 1, nodetest.ConsolePort+"/metrics", http.StatusUnauthorized, "")
		for _, page := range []string{"/", "/assets/index.html", "/api/v1/topics", "/api/v1/topics/t/records", "/api/v1/cluster"} {
			expectPage(t, c, 1, nodetest.MonitorPort+page, http.StatusNotFound, "")
		}
	})
}

func TestChecksHoldARollingRestartBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const ready, inSync, stoppable = nodetest.MonitorPort + "/readyz", nodetest.MonitorPort + "/readyz/in-sync", nodetest.MonitorPort + "/stoppable"
		c := nodetest.New(t, 1)
		c.Console = true
		c.StartAll(1, 2, 3)
		admin := kadm.NewClient(c.Client())
		for name, replicas := range map[string]int16{"pairs": 2, "lone": 1} {
			if _, err := admin.CreateTopic(t.Context(), 3, replicas, nil, name); err != nil {
				t.Fatal(err)
			}
		}
		time.Sleep(time.Second)
		expectPage(t, c, 2, stoppable, http.StatusOK, "")

		c.Stop(3)
		time.Sleep(time.Second)
		expectPage(t, c, 2, inSync, http.StatusOK, "")
		expectPage(t, c, 2, stoppable, http.StatusServiceUnavailable, "last in-sync replica of 1 of")

		// It reaches the controller, but not the leader of one of its partitions.
		c.Fabric.Cut(nodetest.Host(2), nodetest.Host(3))
		c.Start(3)
		time.Sleep(5 * time.Second)
		expectPage(t, c, 3, ready, http.StatusOK, "")
		expectPage(t, c, 3, inSync, http.StatusServiceUnavailable, "out of sync in 1 of")

		c.Fabric.Heal()
		time.Sleep(time.Minute)
		expectPage(t, c, 3, inSync, http.StatusOK, "")
		expectPage(t, c, 2, stoppable, http.StatusOK, "")
	})
}
