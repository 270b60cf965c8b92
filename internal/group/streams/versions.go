package streams

import (
	"cmp"
	"fmt"
	"hash/fnv"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/millrace-io/millrace/internal/auth"
	"github.com/millrace-io/millrace/internal/group/membership"
	"github.com/millrace-io/millrace/internal/streams/overview"
	"github.com/millrace-io/millrace/internal/streams/topology"
)

const (
	// keptVersions bounds the history, and so how far a live group can roll back.
	keptVersions = 10
	// maxLiveVersions leaves room in the history for one that has ended.
	maxLiveVersions = keptVersions - 1
	// refusalLogInterval spaces the log lines of a refused build, whose threads
	// may be replaced and refused again several times a second.
	refusalLogInterval = time.Minute
)

// version is one build's topology.
type version struct {
	id      topology.Version
	records recordSet
	topologyRecord
	layout layoutRecord

	members, departed int
	readers           map[string][]string // Subtopologies by input; see subtopologiesReading.

	resolved
	provision
}

// resolved is a version held against the metadata. Unlike the layout it is not
// durable, so a heartbeat that is then refused may refresh it.
type resolved struct {
	// The versions of the metadata that the topics and the patterns were read at.
	resolvedAt, matchedAt int64
	matched               bool

	matches     topology.Matches
	resolution  *topology.Resolution // Nil at first, and with an error.
	err         error
	fingerprint uint64
	synced      bool // The layout says the same.
}

func hasTask(counts map[string]int32, task Task) bool {
	return 0 <= task.Partition && task.Partition < counts[task.Subtopology]
}

// runs reports whether a member of the version may be given the task. A task
// that the client does not know would kill its thread.
func (v *version) runs(task Task) bool { return v.layout.Ready && hasTask(v.layout.Tasks, task) }

// hasRun reports whether the version has ever been ready.
func (v *version) hasRun() bool { return v.layout.Partitions != nil }

func (v *version) run() topology.Run {
	return topology.Run{Topology: v.Topology, Matches: v.layout.Matches, Partitions: v.layout.Partitions}
}

// topics returns all that the version names or matches.
func (v *version) topics() []string {
	return slices.Concat(v.Topology.Topics(), matchedTopics(v.layout.Matches), matchedTopics(v.matches))
}

func (v *version) subtopologiesReading(topic string) []string {
	if v.readers == nil {
		v.readers = make(map[string][]string)
		for _, sub := range v.Topology.Subtopologies {
			for _, input := range sub.Inputs(v.layout.Matches) {
				v.readers[input] = append(v.readers[input], sub.ID)
			}
		}
	}
	return v.readers[topic]
}

// history returns the versions, the least recently adopted first.
func (g *Group) history() []*version {
	return slices.SortedFunc(maps.Values(g.versions), func(a, b *version) int {
		return cmp.Compare(a.layout.Adopted, b.layout.Adopted)
	})
}

func (g *Group) liveVersions() []*version {
	return slices.DeleteFunc(g.history(), func(v *version) bool { return v.members == 0 })
}

// versionsInUse returns the live versions, or the last one of an empty group.
func (g *Group) versionsInUse() []*version {
	return slices.DeleteFunc(g.history(), func(v *version) bool { return v.members == 0 && v.id != g.Current })
}

func (g *Group) anyVersionReady() bool {
	for _, v := range g.versions {
		if v.members > 0 && v.layout.Ready {
			return true
		}
	}
	return false
}

// resolve brings v up to date with the metadata. Patterns expand only for a
// caller, within what it may describe.
func (g *Group) resolve(op *membership.Op, v *version, caller *Caller) {
	now := op.Metadata.Version()
	rematch := caller != nil && (!v.matched || v.matchedAt != now)
	if !rematch && v.resolvedAt == now && (v.resolution != nil || v.err != nil) {
		return
	}
	partitions := func(name string) int32 {
		topic, _ := op.Metadata.Topic(name)
		return topic.Partitions
	}
	if rematch {
		v.matched, v.matchedAt = true, now
		v.matches = v.Topology.Match(func(yield func(string) bool) {
			for topic := range op.Metadata.Topics() {
				if caller.Allowed(auth.Describe, auth.Topic(topic.Name)) && !yield(topic.Name) {
					return
				}
			}
		})
	} else {
		v.matches = v.Topology.Match(func(yield func(string) bool) {
			for _, name := range matchedTopics(v.layout.Matches) {
				if partitions(name) > 0 && !yield(name) {
					return
				}
			}
		})
	}

	var runs []topology.Run
	for _, other := range append(slices.DeleteFunc(g.history(), func(other *version) bool { return other == v }), v) {
		if other.hasRun() {
			runs = append(runs, other.run())
		}
	}
	v.resolvedAt, v.synced = now, false
	v.resolution, v.err = v.Topology.Resolve(topology.Cluster{
		Partitions: partitions, Matches: v.matches, Runs: runs, MayGrow: v.hasRun(),
	})
	if g.Hold != nil && v.err == nil {
		v.resolution = g.held()
	}

	hash := fnv.New64a()
	for _, name := range append(v.Topology.Topics(), matchedTopics(v.matches)...) {
		topic, _ := op.Metadata.Topic(name)
		fmt.Fprintln(hash, name, topic.ID, topic.Partitions)
	}
	v.fingerprint = hash.Sum64()
}

func matchedTopics(matches topology.Matches) []string {
	topics := slices.Concat(slices.Collect(maps.Values(matches))...)
	slices.Sort(topics)
	return slices.Compact(topics)
}

// syncLayouts stores the resolution of each live version whose topics have
// changed, and returns the reasons to rebalance.
func (g *Group) syncLayouts(op *membership.Op) (causes []string) {
	var stale []*version
	for _, v := range g.versions {
		if v.members > 0 {
			if g.resolve(op, v, nil); !v.synced {
				stale = append(stale, v)
			}
		}
	}
	slices.SortFunc(stale, func(a, b *version) int { return cmp.Compare(a.id, b.id) })
	for _, v := range stale {
		g.forgetKeys(op, v)
		next := v.nextLayout()
		if v.synced = true; next.Fingerprint == v.layout.Fingerprint && next.Ready == v.layout.Ready {
			continue
		}
		switch {
		case next.Ready == v.layout.Ready:
			causes = append(causes, describeTopicChange(v.layout.Partitions, next.Partitions))
		case next.Ready:
			causes = append(causes, "topology "+v.id.Short()+" became ready")
			v.failures = nil
		default:
			causes = append(causes, "topology "+v.id.Short()+" cannot run: "+v.problem())
		}
		g.noteNamed(matchedTopics(v.layout.Matches))
		write(op, layoutType, string(v.id), next)
	}
	return causes
}

// forgetKeys comes before v's missing changelogs are created. They start empty, so
// the partition counts that their inputs once had no longer bind them.
func (g *Group) forgetKeys(op *membership.Op, v *version) {
	if v.err != nil || len(v.resolution.Create) == 0 {
		return
	}
	for _, other := range g.history() {
		next := other.layout
		next.Partitions = maps.Clone(next.Partitions)
		for input, had := range other.run().Keyed(topology.Names(v.resolution.Create)) {
			if now := v.resolution.Partitions[input]; 0 < had && had < now && !slices.Contains(other.Topology.InternalTopics(), input) {
				next.Partitions[input] = now
			}
		}
		if !maps.Equal(next.Partitions, other.layout.Partitions) {
			write(op, layoutType, string(other.id), next)
		}
	}
}

func describeTopicChange(before, after map[string]int32) string {
	for _, topic := range slices.Sorted(maps.Keys(after)) {
		if before[topic] != after[topic] {
			return fmt.Sprintf("topic %q now has %d partitions", topic, after[topic])
		}
	}
	return "a topic was created or deleted"
}

func (v *version) nextLayout() layoutRecord {
	next := v.layout
	next.Matches, next.Fingerprint = v.matches, v.fingerprint
	if next.Ready = v.err == nil && v.resolution.Readiness == topology.Ready; next.Ready {
		next.Tasks, next.Partitions = v.resolution.Tasks, v.resolution.Partitions
	}
	return next
}

// conflict returns why v cannot run beside live, or nothing. A version that has
// run before may also be one that live extends: that is a rollback.
func conflict(live, v *version) (changes []string) {
	if live == v || v.hasRun() && topology.Compare(v.Topology, live.Topology).Safe() {
		return nil
	}
	for _, change := range topology.Compare(live.Topology, v.Topology).Changes {
		if change.Unsafe {
			changes = append(changes, change.Text)
		}
	}
	return changes
}

// admit decides whether a joiner, which was the member m if any, may bring v.
// Only members that are running count; static ones that have left can be evicted.
func (g *Group) admit(op *membership.Op, h *Heartbeat, v *version, m *member) error {
	if v.members > 0 {
		return nil
	}
	if err := g.checkRenames(op, h, v); err != nil {
		return err
	}
	live := g.liveVersions()
	if len(live) >= maxLiveVersions {
		return invalid("the group runs %d versions of its topology, which is the limit; stop the oldest builds first", len(live))
	}
	for _, other := range slices.Backward(live) {
		running := other.members - other.departed
		if m != nil && m.version == other && !m.departed() {
			running--
		}
		if running == 0 || g.givesWay(op, other, v) {
			continue
		}
		topics := slices.Concat(other.topics(), v.topics())
		cause := fmt.Sprintf("cannot run beside topology %s, which the group's running instances have", other.id.Short())
		if changes := conflict(other, v); len(changes) > 0 {
			return g.refuse(op, h, v, topics, cause, summarize(changes, 5), "Keep every existing input and store in its subtopology: "+
				"add new parts at the end of the topology, and name stores and repartition topics so that their names stay. "+
				"Or stop every instance and then start the new build; committed offsets are kept")
		}
		if r := v.resolution; r.Readiness == topology.IncorrectlyPartitioned || len(r.Grow) > 0 {
			return g.refuse(op, h, v, topics, cause, r.Detail, "Partition counts cannot change while the application runs")
		}
	}
	return nil
}

// givesWay reports whether live has never been able to start, and v may be its
// correction. Two such builds that are both alive would evict each other for ever.
func (g *Group) givesWay(op *membership.Op, live, v *version) bool {
	stuck := func(v *version) bool {
		return v.err == nil && (v.resolution.Readiness == topology.MissingSources || v.resolution.Readiness == topology.IncorrectlyPartitioned)
	}
	if live.hasRun() {
		return false
	}
	g.resolve(op, live, nil)
	connected := func(m *member) bool { return m.version == live && m.link.closed.IsZero() }
	return stuck(live) && (!stuck(v) || !slices.ContainsFunc(g.sortedMembers(), connected))
}

func summarize(items []string, limit int) string {
	if len(items) > limit {
		items = append(items[:limit:limit], fmt.Sprintf("and %d more", len(items)-limit))
	}
	return strings.Join(items, "; ")
}

// refuse turns v away. The details may name the given topics, and are kept from a
// caller who may not describe them all.
func (g *Group) refuse(op *membership.Op, h *Heartbeat, v *version, topics []string, cause, details, remedy string) error {
	message := fmt.Sprintf("topology %s %s: %s. %s", v.id.Short(), cause, details, remedy)
	g.refusal = &overview.Refusal{Version: string(v.id), At: op.Now, Message: message, Topics: topics, Topology: v.Topology}
	if g.refusalLog.IsZero() || op.Now.Sub(g.refusalLog) >= refusalLogInterval {
		g.refusalLog = op.Now
		op.Logger().Warn("refused a changed topology", "reason", message)
	}
	if slices.ContainsFunc(topics, func(topic string) bool { return !h.caller.Allowed(auth.Describe, auth.Topic(topic)) }) {
		return invalid("topology %s %s. The details name topics on which %q lacks DESCRIBE; read them in the broker's log",
			v.id.Short(), cause, h.caller.Principal)
	}
	return invalid("%s", message)
}

// evictRivals removes the members, other than m, that cannot stay once v is live:
// those that have departed, or give way.
func (g *Group) evictRivals(op *membership.Op, v *version, m *member) (causes []string) {
	if v.members > 0 {
		return nil
	}
	for _, live := range g.liveVersions() {
		if len(conflict(live, v)) == 0 {
			continue
		}
		for _, rival := range g.sortedMembers() {
			switch {
			case rival == m || rival.version != live:
			case rival.departed():
				causes = append(causes, g.expel(op, rival, "had left, and its topology was replaced"))
			default:
				causes = append(causes, g.expel(op, rival, "could not start, and its topology was replaced"))
			}
		}
	}
	return causes
}

// adopt stores a version that is about to get its first member.
func (g *Group) adopt(op *membership.Op, v *version) (causes []string) {
	if v.members > 0 {
		return nil
	}
	history := g.history()
	layout := v.nextLayout()
	if len(history) > 0 {
		layout.Adopted = history[len(history)-1].layout.Adopted + 1
	}
	if g.versions[v.id] == nil {
		lastRun := g.lastRun()
		if oldest := slices.IndexFunc(history, func(v *version) bool { return v.members == 0 && v != lastRun }); len(history) >= keptVersions {
			g.noteNamed(history[oldest].topics())
			erase(op, string(history[oldest].id), layoutType, topologyType)
		}
		write(op, topologyType, string(v.id), v.topologyRecord)
		g.versions[v.id].resolved = v.resolved
	}
	write(op, layoutType, string(v.id), layout)
	if g.refusal != nil && (g.refusal.Version == string(v.id) || !v.hasRun()) { // A new build replaces the refused one.
		g.refusal = nil
	}

	current := g.versions[g.Current]
	if current == nil || current == v {
		return nil
	}
	var changes []string
	for _, change := range topology.Compare(current.Topology, v.Topology).Changes {
		changes = append(changes, change.Text)
	}
	op.Logger().Info("the topology changed", "from", current.id.Short(), "to", v.id.Short(), "changes", summarize(changes, 10))
	return []string{fmt.Sprintf("topology %s follows %s: %s", v.id.Short(), current.id.Short(), summarize(changes, 3))}
}

// settleVersions follows a change of members. It makes the latest live version
// the current one, and names the stores that those no longer in use leave behind.
func (g *Group) settleVersions(op *membership.Op, wereInUse []*version) {
	if live := g.liveVersions(); len(live) > 0 && live[len(live)-1].id != g.Current {
		g.update(op, func(r *groupRecord) { r.Current = live[len(live)-1].id })
	}
	g.Descriptions(op).Follow()
	if left := g.leftBehind(op, wereInUse); len(left) > 0 {
		op.Logger().Warn("a topology change left stores behind; delete their changelogs once you will not roll back",
			"changelogs", left)
	}
}

// leftBehind returns the existing changelogs of these versions that no version
// in use has.
func (g *Group) leftBehind(op *membership.Op, versions []*version) []string {
	inUse := g.versionsInUse()
	var left []string
	for _, v := range versions {
		if slices.Contains(inUse, v) || v.Topology == nil {
			continue
		}
		for _, changelog := range topology.Compare(v.Topology, inUse[0].Topology).LeftBehind {
			_, exists := op.Metadata.Topic(changelog)
			if exists && !slices.ContainsFunc(inUse, func(v *version) bool { return slices.Contains(v.Topology.Topics(), changelog) }) {
				left = append(left, changelog)
			}
		}
	}
	slices.Sort(left)
	return slices.Compact(left)
}
