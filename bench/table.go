package main

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/millrace-io/millrace/interop/harness"
)

// A metric is one line of the table.
type metric struct {
	name, unit     string
	higherIsBetter bool
	// target is how many times better than Kafka Millrace should do, or zero.
	target float64
}

type results struct{ lines []line }

type line struct {
	metric
	samples map[harness.Product][]float64
}

// add records a sample. NaN is a figure that this system cannot measure.
func (r *results) add(m metric, product harness.Product, value float64) {
	if math.IsNaN(value) {
		return
	}
	i := slices.IndexFunc(r.lines, func(l line) bool { return l.metric == m })
	if i < 0 {
		i = len(r.lines)
		r.lines = append(r.lines, line{m, map[harness.Product][]float64{}})
	}
	r.lines[i].samples[product] = append(r.lines[i].samples[product], value)
}

// table returns the results as Markdown, with its columns aligned.
func (r *results) table() string {
	rows := [][]string{{"Work", "Unit", "Millrace", "Kafka 4.4", "Kafka, synced", "Floor", "Ratio", "Target"}}
	for _, l := range r.lines {
		ratio, target := l.verdict()
		rows = append(rows, []string{l.name, l.unit, l.summary(harness.Millrace), l.summary(harness.Kafka), l.summary(syncedKafka), l.summary(floor), ratio, target})
	}
	widths := make([]int, len(rows[0]))
	for _, row := range rows {
		for i, cell := range row {
			widths[i] = max(widths[i], utf8.RuneCountInString(cell))
		}
	}
	var rule []string
	for _, width := range widths {
		rule = append(rule, strings.Repeat("-", width))
	}
	var text strings.Builder
	for _, row := range slices.Insert(rows, 1, rule) {
		for i, cell := range row {
			fmt.Fprintf(&text, "| %-*s ", widths[i], cell)
		}
		text.WriteString("|\n")
	}
	return text.String()
}

func (l line) summary(product harness.Product) string {
	switch samples := l.samples[product]; len(samples) {
	case 0:
		return ""
	case 1:
		return figure(samples[0])
	default:
		return fmt.Sprintf("%s (%s-%s)", figure(median(samples)), figure(slices.Min(samples)), figure(slices.Max(samples)))
	}
}

func (l line) verdict() (ratio, target string) {
	ours, theirs := l.samples[harness.Millrace], l.samples[harness.Kafka]
	if len(ours) == 0 || len(theirs) == 0 {
		return "", ""
	}
	times := median(theirs) / median(ours)
	if l.higherIsBetter {
		times = median(ours) / median(theirs)
	}
	switch {
	case l.target == 0:
	case times >= l.target:
		target = fmt.Sprintf("%g, met", l.target)
	default:
		target = fmt.Sprintf("%g, missed", l.target)
	}
	return figure(times), target
}

func median(samples []float64) float64 {
	sorted := slices.Sorted(slices.Values(samples))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

// figure shows at least three significant digits, and no exponent.
func figure(value float64) string {
	decimals := 0
	for limit := 100.0; value > 0 && value < limit; limit /= 10 {
		decimals++
	}
	return strconv.FormatFloat(value, 'f', decimals, 64)
}
