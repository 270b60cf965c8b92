package diagram

import (
	"strings"
	"testing"
)

const described = `Topologies:
   Sub-topology: 0
    Source: read (topics: [a, b])
      --> count (all), route
    Processor: count (all) (stores: [totals])
      --> write
      <-- read
    Sink: write (topic: out)
      <-- count (all)
    Sink: route (topic: null)
      <-- read

   Sub-topology: 1 for global store (will not generate tasks)
    Source: rates (topics: [rates])
      --> fill
    Processor: fill (stores: [rates])
      --> none
      <-- rates

`

func TestParseReadsWhatDescribePrints(t *testing.T) {
	d, err := Parse(strings.ReplaceAll(strings.Replace(described, "topic: null", "extractor class: App$$Lambda@1", 1), "\n", "\r\n"))
	if err != nil || Text(d) != described+"\n" {
		t.Fatalf("got %+v, %v", d, err)
	}
	for text, want := range map[string]string{
		"":                    "no sub-topology",
		"INFO started\n":      "line 1",
		described + described: "comes twice",
		"Sub-topology: 0\n":   "incomplete",
		"Sub-topology: 0\nSource: s (topics: [a-z]+)": "pattern",
	} {
		if _, err := Parse(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gave %v, want %q", text, err, want)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add(described)
	f.Fuzz(func(t *testing.T, text string) {
		if d, err := Parse(text); err == nil && len(Compare(d, d)) > 0 {
			t.Errorf("it differs from itself: %v", Compare(d, d))
		}
	})
}
