package interop

import (
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-io/millrace/interop/harness"
)

func TestSignalsStopABusyBrokerWithCodeZero(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{Product: harness.Millrace})
	c.CreateTopics(1, nil, "events")
	broker := c.Node(1)
	for i, signal := range []os.Signal{syscall.SIGTERM, os.Interrupt} {
		// Its fetch would outwait the test, so the broker must not wait for it.
		client := c.Client(kgo.ConsumeTopics("events"), kgo.FetchMaxWait(2*harness.Patience))
		if err := client.ProduceSync(t.Context(), &kgo.Record{Topic: "events", Value: []byte(signal.String())}).FirstErr(); err != nil {
			t.Fatal(err)
		}
		pollRecords(t, client, i+1)

		broker.Signal(signal)
		if code := broker.Wait(); code != 0 {
			t.Fatalf("on the signal %q the broker exited with code %d", signal, code)
		}
		if out := broker.Stdout(); !strings.HasPrefix(out, "millrace ready") || strings.Count(out, "\n") != 1 {
			t.Errorf("stdout should be the one ready line, and is %q", out)
		}
		client.Close()
		broker.Start()
	}
	pollRecords(t, c.Client(kgo.ConsumeTopics("events")), 2)
}
