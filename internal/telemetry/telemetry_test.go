package telemetry

import (
	"fmt"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"

	"github.com/millrace-io/millrace/internal/metrics"
	"github.com/millrace-io/millrace/internal/telemetry/telemetrytest"
)

var start = time.Unix(1_700_000_000, 0)

func put(s *Store, instance string, push []byte) error {
	values := Values{ClientID: "c", InstanceID: instance}
	err := Decode(push, values.Add)
	s.Put(&values, start, time.Second)
	return err
}

// scrape fails unless Prometheus can read the page.
func scrape(t *testing.T, s *Store, now time.Time) string {
	var page metrics.Page
	var text strings.Builder
	s.Write(&page, now)
	if err := page.WriteText(&text); err != nil {
		t.Fatal(err)
	}
	parser := expfmt.NewTextParser(model.LegacyValidation)
	if _, err := parser.TextToMetricFamilies(strings.NewReader(text.String())); err != nil {
		t.Fatalf("%v in\n%s", err, text.String())
	}
	return text.String()
}

func TestValuesAreShownUntilTheirClientFallsSilent(t *testing.T) {
	push := telemetrytest.Push{Client: []string{"group_id", "g"}}
	push.Add("org.apache.kafka.consumer.lag", 7, "topic", "a\"b", "client_id", "forged")
	push.Add("org.apache.kafka.consumer.nothing", math.NaN())
	var s Store
	if err := put(&s, "i", push.Bytes); err != nil {
		t.Fatal(err)
	}
	want := `millrace_client_consumer_lag{client_id="c",client_instance_id="i",group_id="g",topic="a\"b"} 7`
	if got := scrape(t, &s, start); !strings.Contains(got, want) || strings.Contains(got, "nothing") {
		t.Errorf("got\n%s", got)
	}
	if got := scrape(t, &s, start.Add(4*time.Second)); strings.Contains(got, "lag") || s.series != 0 {
		t.Errorf("later, got\n%s", got)
	}
	if put(&s, "i", push.Bytes[:len(push.Bytes)-1]) == nil {
		t.Error("a push that is cut short is accepted")
	}
}

func TestSeriesAreBounded(t *testing.T) {
	const clients, each = 15, maxSeriesOfClient + 10
	var push telemetrytest.Push
	for i := range each - 1 {
		push.Add("m", 1, "n", fmt.Sprint(i))
	}
	push.Add(strings.Repeat("long", maxSeriesBytes), 1)
	var s Store
	for i := range clients {
		if err := put(&s, fmt.Sprint(i), push.Bytes); err != nil {
			t.Fatal(err)
		}
	}
	if shown := strings.Count(scrape(t, &s, start), "millrace_client_m{"); shown != maxSeries || s.dropped != clients*each-maxSeries {
		t.Errorf("%d series are shown and %d dropped", shown, s.dropped)
	}
}

func FuzzPush(f *testing.F) {
	f.Add(telemetrytest.Thread("g", "m", 1, "0_0"))
	f.Fuzz(func(t *testing.T, push []byte) {
		var s Store
		_ = put(&s, "i", push) // Whatever was read before a fault must be fit to show.
		scrape(t, &s, start)
	})
}
