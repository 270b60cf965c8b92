package metrics

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func textOf(t *testing.T, page *Page) string {
	var text strings.Builder
	if err := page.WriteText(&text); err != nil {
		t.Fatal(err)
	}
	return text.String()
}

func TestBucketsAreCumulativeAndIncludeTheirBound(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var r Requests
		for _, took := range []time.Duration{time.Millisecond, 2 * time.Millisecond, time.Minute} {
			began := r.Begin(10)
			time.Sleep(took)
			r.End(began, 7)
		}
		var page Page
		page.Requests([]API{{"Produce", &r}, {"Uncalled", new(Requests)}})
		text := textOf(t, &page)
		for _, want := range []string{
			`le="0.0005"} 0`, `le="0.001"} 1`, `le="0.0025"} 2`, `le="30"} 2`, `le="+Inf"} 3`, `_sum{api="Produce"} 60.003`,
			`requests_total{api="Produce"} 3`, `request_bytes_total{api="Produce"} 30`, `response_bytes_total{api="Produce"} 21`,
		} {
			if !strings.Contains(text, want+"\n") || strings.Contains(text, "Uncalled") {
				t.Fatalf("want %s, and no API that was not called, in\n%s", want, text)
			}
		}
	})
}

func TestLabelsAreEscaped(t *testing.T) {
	var page Page
	page.Gauge("g", "Help.")(1, "group", "a\"b\\c\nd\xff")
	if got, want := textOf(t, &page), `g{group="a\"b\\c\nd`+"\ufffd\"} 1\n"; !strings.HasSuffix(got, want) {
		t.Fatalf("got %q, want it to end in %q", got, want)
	}
}

func TestCountingDoesNotAllocate(t *testing.T) {
	for _, r := range []*Requests{nil, {}} {
		if allocations := testing.AllocsPerRun(100, func() { r.End(r.Begin(1), 1) }); allocations != 0 {
			t.Fatalf("a request cost %v allocations", allocations)
		}
	}
}

func BenchmarkCountRequest(b *testing.B) {
	var r Requests
	for b.Loop() {
		r.End(r.Begin(100), 100)
	}
}
