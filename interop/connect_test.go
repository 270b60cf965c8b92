package interop

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-io/millrace/interop/harness"
)

// A distributed worker keeps its settings, offsets and statuses in compacted
// topics, joins a group with a protocol of its own, and here runs its source in
// transactions.
func TestConnectRunsASourceAndASink(t *testing.T) {
	t.Parallel()
	connectors := harness.Java(t, harness.Kafka44, "interop/java/connectors")
	c := harness.Start(t, harness.Options{Settings: map[string]string{"group.initial.rebalance.delay.ms": "0"}})
	c.CreateTopics(2, nil, "numbers")
	rest := "http://" + harness.FreeAddr(t)
	settings := map[string]string{
		"bootstrap.servers":           c.Bootstrap(),
		"listeners":                   rest,
		"group.id":                    "workers",
		"plugin.discovery":            "service_load",
		"key.converter":               "org.apache.kafka.connect.storage.StringConverter",
		"value.converter":             "org.apache.kafka.connect.storage.StringConverter",
		"exactly.once.source.support": "enabled",
		"consumer.isolation.level":    "read_committed",
		"offset.flush.interval.ms":    "500",
	}
	for _, kind := range []string{"config", "offset", "status"} {
		settings[kind+".storage.topic"] = "connect-" + kind
		settings[kind+".storage.replication.factor"] = "1"
	}
	worker := harness.StartProcess(t, "the worker",
		connectors.Command("org.apache.kafka.connect.cli.ConnectDistributed", harness.WriteProperties(t, settings)))
	until := func(check func() error) {
		t.Helper()
		harness.Eventually(t, func() error {
			if !worker.Running() {
				t.Fatal("the worker has exited")
			}
			return check()
		})
	}
	call := func(method, path, body, want string) {
		t.Helper()
		until(func() error { return connectCall(method, rest+path, body, want) })
	}

	call("GET", "/health", "", `"healthy"`)
	call("PUT", "/connectors/sink/config", `{"connector.class": "PrintSink", "topics": "numbers"}`, `"name":"sink"`)
	// A new limit restarts the source's task, which must go on from its stored offset.
	for _, limit := range []int{100, 300} {
		call("PUT", "/connectors/source/config", fmt.Sprintf(`{"connector.class": "NumberSource", "limit": "%d"}`, limit), `"name":"source"`)
		until(func() error { return printedOnceEach(worker.Stdout(), "sink", limit) })
		call("GET", "/connectors/source/offsets", "", fmt.Sprintf(`{"next":%d}`, limit))
	}
	call("GET", "/connectors/source/status", "", `"tasks":[{"id":0,"state":"RUNNING"`)
	call("GET", "/connectors/sink/offsets", "", `"kafka_topic":"numbers"`)

	if record := pollRecords(t, c.Client(kgo.ConsumeTopics("numbers")), 1)[0]; !record.Attrs.IsTransactional() {
		t.Error("the source wrote outside a transaction")
	}
}

func connectCall(method, url, body, want string) error {
	request, err := http.NewRequest(method, url, strings.NewReader(body))
	if err != nil {
		return err
	}
	request.Header.Set("Content-Type", "application/json")
	response, err := (&http.Client{Timeout: harness.Patience}).Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	if err == nil && (response.StatusCode >= 300 || !strings.Contains(string(answer), want)) {
		return fmt.Errorf("%s %s gave %s, %s; want %s", method, url, response.Status, answer, want)
	}
	return err
}
