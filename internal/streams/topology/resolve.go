package topology

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// Cluster is what resolution needs to know beyond the topology.
type Cluster struct {
	// Partitions returns a topic's partition count, or 0 if it does not exist.
	Partitions func(topic string) int32
	Matches    Matches
	// Runs are the application's topologies that have run, the latest last. When a
	// source grows, a repartition topic keeps the count that they had if it can,
	// so the state behind it stays valid.
	Runs []Run
	// MayGrow allows their topics to follow a source that has grown, where no key
	// leaves its state. It suits a topology that has run before, whose needs
	// nothing else can change.
	MayGrow bool
}

// Readiness says whether a topology can run. The values of the problems are
// their heartbeat status codes.
type Readiness int8

// The outcomes of resolution.
const (
	Ready                  Readiness = 0
	MissingSources         Readiness = 1
	IncorrectlyPartitioned Readiness = 2
	MissingInternal        Readiness = 3
)

// Resolution is a topology held against the cluster's topics.
type Resolution struct {
	Readiness Readiness
	// Detail names the cause and the remedy, unless the topology is ready.
	Detail string
	// Topics are the topics that Detail is about.
	Topics []string

	// The rest is set if the topology is Ready or MissingInternal.

	// Tasks is the task count of each subtopology.
	Tasks map[string]int32
	// Partitions is the partition count of each input and changelog.
	Partitions map[string]int32
	// Create and Grow are the internal topics that are absent and too small,
	// with the counts that they need.
	Create, Grow []InternalTopic
}

// Resolve decides the partition count of every internal topic and the task count
// of every subtopology. An error means that the topology could never run.
func (t *Topology) Resolve(cluster Cluster) (*Resolution, error) {
	r := resolver{Topology: t, Cluster: cluster, counts: make(map[string]int32), established: make(map[string]int32)}
	for _, run := range cluster.Runs {
		maps.Copy(r.established, run.Partitions)
	}
	if err := t.checkMatches(cluster.Matches); err != nil {
		return nil, err
	}
	if problem := r.findSources(); problem != nil {
		return problem, nil
	}
	if err := r.sizeRepartitions(); err != nil {
		return nil, err
	}
	for _, sub := range t.Subtopologies {
		for _, group := range sub.Copartitions {
			if problem := r.copartition(&sub, group); problem != nil {
				return problem, nil
			}
		}
	}
	tasks, err := r.countTasks()
	if err != nil {
		return nil, err
	}
	if problem := r.checkKeyedState(); problem != nil {
		return problem, nil
	}
	if problem := r.sizeChangelogs(tasks); problem != nil {
		return problem, nil
	}
	return r.checkInternal(tasks), nil
}

type resolver struct {
	*Topology
	Cluster
	counts      map[string]int32 // Real for sources, decided for internal topics.
	established map[string]int32 // As of the latest run that had the topic.
}

func (r *resolver) findSources() *Resolution {
	var missing, unmatched []string
	for _, sub := range r.Subtopologies {
		for _, topic := range slices.Concat(sub.Sources, r.Matches.of(sub.Patterns)) {
			if r.counts[topic] = r.Partitions(topic); r.counts[topic] == 0 {
				missing = append(missing, topic)
			}
		}
		for _, pattern := range sub.Patterns {
			if len(r.Matches[pattern]) == 0 {
				unmatched = append(unmatched, pattern)
			}
		}
	}
	missing, unmatched = sortedSet(missing), sortedSet(unmatched)
	var causes []string
	if len(missing) > 0 {
		causes = append(causes, "source topics are missing: "+list(missing))
	}
	if len(unmatched) > 0 {
		causes = append(causes, "source patterns match no topic: "+list(unmatched))
	}
	if len(causes) == 0 {
		return nil
	}
	return &Resolution{
		Readiness: MissingSources,
		Detail:    strings.Join(causes, "; ") + "; create the topics or correct the names in the application",
		Topics:    missing,
	}
}

// sizeRepartitions gives each flexible repartition topic the largest count
// upstream of it. Counts only rise until nothing changes, so the result does not
// depend on the order of the subtopologies.
func (r *resolver) sizeRepartitions() error {
	pinned := make(map[string]bool)
	readers := make(map[string][]int)
	for topic := range r.counts {
		pinned[topic] = true
	}
	for i, sub := range r.Subtopologies {
		for _, topic := range sub.RepartitionSources {
			readers[topic.Name] = append(readers[topic.Name], i)
			count := topic.Partitions
			if count == 0 && r.established[topic.Name] == r.Partitions(topic.Name) {
				count = r.established[topic.Name]
			}
			if count > 0 {
				r.counts[topic.Name], pinned[topic.Name] = count, true
			}
		}
	}

	pending := make([]int, len(r.Subtopologies))
	for i := range pending {
		pending[i] = i
	}
	for ; len(pending) > 0; pending = pending[1:] {
		sub := &r.Subtopologies[pending[0]]
		var widest int32
		for _, input := range sub.Inputs(r.Matches) {
			widest = max(widest, r.counts[input])
		}
		for _, sink := range sub.RepartitionSinks {
			if !pinned[sink] && widest > r.counts[sink] {
				r.counts[sink] = widest
				pending = append(pending, readers[sink]...)
			}
		}
	}

	for _, sub := range r.Subtopologies {
		for _, topic := range slices.Concat(Names(sub.RepartitionSources), sub.RepartitionSinks) {
			if r.counts[topic] == 0 {
				return invalid("no source topic feeds repartition topic %q, so its partition count is unknown; "+
					"write to it from another subtopology or give it a count", topic)
			}
		}
	}
	return nil
}

// current prefers the real count of a topic to the decided one, unless the topic
// is about to grow.
func (r *resolver) current(topic string) int32 {
	if actual := r.Partitions(topic); actual > 0 && !r.grows(topic) {
		return actual
	}
	return r.counts[topic]
}

func (r *resolver) grows(topic string) bool {
	established, actual := r.established[topic], r.Partitions(topic)
	return r.MayGrow && 0 < established && established <= actual && actual < r.counts[topic]
}

// copartition gives the flexible topics of a group the count that its sources
// set, or else its fixed topics, or else the widest among them.
func (r *resolver) copartition(sub *Subtopology, group Copartition) *Resolution {
	binding := sortedSet(slices.Concat(group.Sources, r.Matches.of(group.Patterns)))
	var flexible []string
	for _, topic := range sub.RepartitionSources {
		if _, joined := slices.BinarySearch(group.Repartitions, topic.Name); !joined {
			continue
		}
		if topic.Partitions > 0 {
			binding = append(binding, topic.Name)
		} else {
			flexible = append(flexible, topic.Name)
		}
	}

	var count int32
	for _, topic := range binding {
		if count = r.counts[binding[0]]; r.counts[topic] != count {
			return &Resolution{
				Readiness: IncorrectlyPartitioned,
				Detail: fmt.Sprintf("topic %q has %d partitions but is joined with %q, which has %d; "+
					"give both the same count, or repartition one in the application",
					topic, r.counts[topic], binding[0], count),
				Topics: []string{topic, binding[0]},
			}
		}
	}
	if len(binding) == 0 {
		for _, topic := range flexible {
			count = max(count, r.current(topic))
		}
	}
	for _, topic := range flexible {
		r.counts[topic] = count
	}
	return nil
}

func (r *resolver) countTasks() (map[string]int32, error) {
	tasks := make(map[string]int32, len(r.Subtopologies))
	total := 0
	for _, sub := range r.Subtopologies {
		for _, input := range sub.Inputs(r.Matches) {
			tasks[sub.ID] = max(tasks[sub.ID], r.current(input))
		}
		if tasks[sub.ID] == 0 {
			return nil, invalid("subtopology %q reads no topic; give it a source or remove it", sub.ID)
		}
		total += int(tasks[sub.ID])
	}
	if total > MaxTasks {
		return nil, invalid("the topology has %d tasks and the limit is %d; use fewer partitions or split the application",
			total, MaxTasks)
	}
	return tasks, nil
}

// sizeChangelogs gives each changelog a partition per task. An input that doubles
// as a changelog must have as many already.
func (r *resolver) sizeChangelogs(tasks map[string]int32) *Resolution {
	inputs := maps.Clone(r.counts)
	for _, sub := range r.Subtopologies {
		for _, changelog := range sub.Changelogs {
			topic := changelog.Name
			if inputs[topic] == 0 {
				r.counts[topic] = max(r.counts[topic], tasks[sub.ID])
			} else if r.current(topic) != tasks[sub.ID] {
				return &Resolution{
					Readiness: IncorrectlyPartitioned,
					Detail: fmt.Sprintf("topic %q has %d partitions but is the changelog of %d tasks; add partitions, "+
						"or turn off the optimization that reuses source topics", topic, r.current(topic), tasks[sub.ID]),
					Topics: []string{topic},
				}
			}
		}
	}
	return nil
}

func (r *resolver) checkInternal(tasks map[string]int32) *Resolution {
	resolution := &Resolution{Tasks: tasks, Partitions: r.counts}
	var declared []InternalTopic
	// A changelog gains tasks with no key moved only if a pattern finds a wider topic.
	fixed := make(map[string]bool)
	for _, sub := range r.Subtopologies {
		for _, changelog := range sub.Changelogs {
			fixed[changelog.Name] = len(sub.Patterns) == 0
		}
		declared = append(append(declared, sub.RepartitionSources...), sub.Changelogs...)
	}
	slices.SortStableFunc(declared, func(a, b InternalTopic) int { return strings.Compare(a.Name, b.Name) })
	for _, topic := range slices.CompactFunc(declared, func(a, b InternalTopic) bool { return a.Name == b.Name }) {
		actual := r.Partitions(topic.Name)
		topic.Partitions = r.counts[topic.Name]
		switch {
		case actual == topic.Partitions:
		case actual == 0:
			resolution.Create = append(resolution.Create, topic)
		case r.grows(topic.Name) && !fixed[topic.Name]:
			resolution.Grow = append(resolution.Grow, topic)
		default:
			return &Resolution{
				Readiness: IncorrectlyPartitioned,
				Detail: fmt.Sprintf("internal topic %q has %d partitions but the topology needs %d; "+
					"stop the application and reset it, which deletes the topic", topic.Name, actual, topic.Partitions),
				Topics: []string{topic.Name},
			}
		}
	}
	if resolution.Topics = Names(slices.Concat(resolution.Create, resolution.Grow)); len(resolution.Topics) > 0 {
		resolution.Readiness = MissingInternal
		resolution.Detail = "internal topics are missing: " + list(resolution.Topics)
		if len(resolution.Grow) > 0 {
			resolution.Detail = "a source topic grew, and internal topics are missing partitions: " + list(resolution.Topics)
		}
	}
	return resolution
}

// list quotes names for a message, which must stay short enough to read.
func list(names []string) string {
	const limit = 10
	quoted := make([]string, 0, limit)
	for _, name := range names[:min(len(names), limit)] {
		quoted = append(quoted, fmt.Sprintf("%q", name))
	}
	if len(names) > limit {
		return fmt.Sprintf("%s and %d more", strings.Join(quoted, ", "), len(names)-limit)
	}
	return strings.Join(quoted, ", ")
}
