package protocol

import (
	"cmp"
	"slices"
	"strings"
)

// Nearest returns up to limit of the names that could be misspellings of name,
// the closest first, for errors that suggest a remedy.
func Nearest(name string, names []string, limit int) []string {
	if len(name) > maxTopicNameLength {
		return nil
	}
	reach := min(1+len(name)/5, 4)
	distances := map[string]int{}
	var near []string
	for _, other := range names {
		if _, seen := distances[other]; seen || max(len(other)-len(name), len(name)-len(other)) > reach {
			continue
		}
		if d := editDistance(strings.ToLower(name), strings.ToLower(other)); d <= reach {
			distances[other] = d
			near = append(near, other)
		}
	}
	slices.SortFunc(near, func(a, b string) int { return cmp.Or(distances[a]-distances[b], cmp.Compare(a, b)) })
	return near[:min(limit, len(near))]
}

func editDistance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0] = i + 1
		for j := range len(b) {
			if a[i] != b[j] {
				diagonal++
			}
			diagonal, row[j+1] = row[j+1], min(diagonal, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}
