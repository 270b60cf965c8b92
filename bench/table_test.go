package main

import (
	"math"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/millrace-io/millrace/interop/harness"
)

func TestTableTurnsEachRatioInMillracesFavour(t *testing.T) {
	var r results
	add := func(m metric, product harness.Product, values ...float64) {
		for _, value := range values {
			r.add(m, product, value)
		}
	}
	rate := metric{name: "Rate", unit: "MB/s", higherIsBetter: true, target: 1.3}
	add(rate, harness.Millrace, 900, 1200, 1000)
	add(rate, harness.Kafka, 400, 600)
	add(rate, syncedKafka, 30)
	add(rate, floor, 2000)
	cost := metric{name: "Cost", unit: "µs", target: 2.5}
	add(cost, harness.Millrace, 0.5)
	add(cost, harness.Kafka, 0.25)
	add(metric{name: "Alone", unit: "s"}, harness.Millrace, 12.34)
	add(metric{name: "Unmeasured", unit: "s"}, harness.Millrace, math.NaN())

	want := `| Work  | Unit | Millrace        | Kafka 4.4     | Kafka, synced | Floor | Ratio | Target      |
| ----- | ---- | --------------- | ------------- | ------------- | ----- | ----- | ----------- |
| Rate  | MB/s | 1000 (900-1200) | 500 (400-600) | 30.0          | 2000  | 2.00  | 1.3, met    |
| Cost  | µs   | 0.500           | 0.250         |               |       | 0.500 | 2.5, missed |
| Alone | s    | 12.3            |               |               |       |       |             |
`
	if diff := cmp.Diff(want, r.table()); diff != "" {
		t.Error(diff)
	}
}
