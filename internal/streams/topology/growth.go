package topology

import (
	"fmt"
	"slices"
)

// Run is a topology as it last ran.
type Run struct {
	Topology *Topology
	Matches  Matches
	// Partitions has the count of each input and changelog.
	Partitions map[string]int32
}

// Keyed returns the inputs whose partitions decide where the given changelogs have
// each key, with the counts that they had.
func (r Run) Keyed(changelogs []string) map[string]int32 {
	wanted, counts := setOf(changelogs), make(map[string]int32)
	for _, sub := range r.Topology.Subtopologies {
		if slices.ContainsFunc(sub.Changelogs, func(t InternalTopic) bool { return wanted[t.Name] }) {
			for _, input := range sub.Inputs(r.Matches) {
				counts[input] = r.Partitions[input]
			}
		}
	}
	return counts
}

// checkKeyedState stops a topology if an input has grown under a store. Producers
// now send most keys to other partitions, whose tasks lack their state.
func (r *resolver) checkKeyedState() *Resolution {
	grown := make(map[string]bool)
	for _, run := range r.Runs {
		for topic, count := range run.Partitions {
			if count < r.current(topic) {
				grown[topic] = true
			}
		}
	}
	if len(grown) == 0 {
		return nil
	}
	for _, sub := range r.Subtopologies {
		inputs := slices.DeleteFunc(sub.Inputs(r.Matches), func(input string) bool { return !grown[input] })
		stores := slices.DeleteFunc(Names(sub.Changelogs), func(changelog string) bool { return r.Partitions(changelog) == 0 })
		if len(inputs) == 0 || len(stores) == 0 {
			continue
		}
		keyed := make(map[string]int32)
		for _, run := range r.Runs {
			for input, count := range run.Keyed(stores) {
				keyed[input] = max(keyed[input], count)
			}
		}
		// A source explains the growth of a repartition topic that is joined with it.
		for _, input := range slices.Concat(sub.Sources, inputs) {
			if had := keyed[input]; 0 < had && had < r.current(input) {
				return r.grewUnderState(input, had, stores)
			}
		}
	}
	return nil
}

func (r *resolver) grewUnderState(input string, had int32, stores []string) *Resolution {
	startOver := "stop the application and run `millrace streams reset`"
	if own := setOf(r.InternalTopics()); !slices.ContainsFunc(stores, func(store string) bool { return own[store] }) {
		// A reset deletes no changelog here, so only the group remembers the count.
		startOver = "write the table's records again, stop the application, run `millrace streams reset` and delete its group"
	}
	return &Resolution{
		Readiness: IncorrectlyPartitioned,
		Detail: fmt.Sprintf("topic %q grew from %d to %d partitions, so its keys no longer reach the tasks that have their state in %s. "+
			"To keep the state, run `millrace streams rescale` with --partitions %[3]d before anything is written to the topic, "+
			"or else repartition the topic into %[2]d partitions ahead of the stores, under their present names. To start over, %[5]s",
			input, had, r.current(input), list(stores), startOver),
		Topics: sortedSet(append(stores, input)),
	}
}
