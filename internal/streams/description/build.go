package description

import (
	"slices"

	"github.com/millrace-io/millrace/internal/streams/topology"
)

// BuildID is the one name that people see for a build: its topology's version, which
// is all that a refused build has told, and then enough of its description's hash to
// tell apart builds that differ only in their processors. Either may be unknown.
func BuildID(version topology.Version, hash string) string {
	if version == "" || hash == "" {
		return version.Short() + topology.Version(hash).Short()
	}
	return version.Short() + "." + hash[:min(len(hash), 4)]
}

// Builds tells what a group's members run.
type Builds interface {
	// Current returns the group's topology.
	Current() topology.Version
	// Runs reports whether a member that has the current topology has sent a description.
	Runs(hash string) bool
	// Sent records what a member has sent, and returns its topology.
	Sent(member, hash string) topology.Version
}

// Follow comes after a change of members. It keeps current the latest description
// that runs, so that one which is withdrawn gives way to the one before.
func (g Group) Follow() {
	if g.Builds == nil {
		return
	}
	history := g.current().History
	for i, entry := range slices.Backward(history) {
		if g.Builds.Runs(entry.Hash) {
			if i < len(history)-1 || !g.describesCurrent(entry) {
				g.mark(func(m *marks) { m.History = g.promote(slices.Clone(history), i) })
			}
			return
		}
	}
}

// describesCurrent is false if the entry is known to be of another topology.
func (g Group) describesCurrent(e historyEntry) bool {
	return g.Builds == nil || e.Topology == "" || e.Topology == g.Builds.Current()
}

// promote makes an entry the current one, in place.
func (g Group) promote(history []historyEntry, i int) []historyEntry {
	entry, last := history[i], len(history)-1
	if g.Builds != nil {
		if entry.Topology = g.Builds.Current(); i < last {
			entry.SinceMs, entry.Replaced = g.Now.UnixMilli(), history[last].Hash
		}
	}
	return append(slices.Delete(history, i, i+1), entry)
}
