package description

import (
	"maps"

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

// push is a description's hash, and the member that sent it.
type push struct{ member, hash string }

func (g Group) noteSender(process, member, hash string) {
	if g.sent == nil {
		g.sent = map[string]push{}
	}
	maps.DeleteFunc(g.sent, func(_ string, p push) bool { return !g.HasMember(p.member) })
	g.sent[process] = push{member, hash}
}

// SentBy returns the hash of a process's description, or "" if this coordinator has
// had none from its present run.
func (g Group) SentBy(process string) string {
	if p, sent := g.sent[process]; sent && g.HasMember(p.member) {
		return p.hash
	}
	return ""
}
