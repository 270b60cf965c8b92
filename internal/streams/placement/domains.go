package placement

import (
	"fmt"
	"slices"
)

// domains groups processes by where they fail together. The rack and each tag
// key are one dimension each; having no value is a value like any other.
type domains struct {
	of     []int   // By process, its domain.
	values [][]int // By domain, then by dimension.
	widths []int   // By dimension, its number of values.
}

func newDomains(m *model) domains {
	names := make([]map[string]int, 1+len(m.TagKeys))
	for i := range names {
		names[i] = make(map[string]int)
	}
	var d domains
	index := make(map[string]int)
	for _, p := range m.processes {
		who := m.members[p.members[0]] // Threads share their process's settings.
		values := []int{intern(names[0], who.Rack)}
		for i, key := range m.TagKeys {
			values = append(values, intern(names[1+i], who.Tags[key]))
		}
		domain := intern(index, fmt.Sprint(values))
		if domain == len(d.values) {
			d.values = append(d.values, values)
		}
		d.of = append(d.of, domain)
	}
	for _, values := range names {
		d.widths = append(d.widths, len(values))
	}
	return d
}

func intern(index map[string]int, name string) int {
	i, ok := index[name]
	if !ok {
		i = len(index)
		index[name] = i
	}
	return i
}

// novelty counts the dimensions in which process p differs from all of hosts,
// leaving out the host except.
func (d *domains) novelty(p int, hosts []int, except int) int {
	count := 0
	for i, value := range d.values[d.of[p]] {
		if !slices.ContainsFunc(hosts, func(h int) bool { return h != except && d.values[d.of[h]][i] == value }) {
			count++
		}
	}
	return count
}

// widest is the greatest novelty that any process has beside hosts, leaving
// out the host except, if every combination of values exists.
func (d *domains) widest(hosts []int, except int) int {
	count := 0
	for i, width := range d.widths {
		for j, h := range hosts {
			value := d.values[d.of[h]][i]
			if h != except && !slices.ContainsFunc(hosts[:j], func(o int) bool { return o != except && d.values[d.of[o]][i] == value }) {
				width--
			}
		}
		count += min(width, 1)
	}
	return count
}
