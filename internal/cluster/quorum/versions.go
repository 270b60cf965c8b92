package quorum

import (
	"fmt"
	"maps"
	"time"

	"github.com/millrace-io/millrace/internal/cluster/metadata"
)

// reads returns the highest cluster version that a node has announced.
func (from identity) reads() metadata.Version { return max(from.Reads, metadata.Version1) }

// tooOld returns the refusal of a node that cannot read the cluster's log, if it is one.
func (l *loop) tooOld(from identity) string {
	if version := l.state.image.ClusterVersion(); from.reads() < version {
		return fmt.Sprintf("node %d runs a Millrace that reads cluster version %d, and the cluster is at version %d; upgrade that node",
			from.Member.NodeID, from.reads(), version)
	}
	return ""
}

// reportVersions tells the controller what each member reads, while that could
// raise the cluster version. A member that is away counts as reading nothing: it
// may come back with an older build.
func (l *loop) reportVersions(now time.Time) {
	if l.leading == 0 || l.state.image.ClusterVersion() >= l.cfg.Reads {
		return
	}
	reads := map[int32]metadata.Version{}
	for id, m := range l.state.members {
		var version metadata.Version
		if id == l.id {
			version = l.cfg.Reads
		} else if l.present(now, id) {
			version = l.contacts[id].reads
		}
		if twin, twinned := reads[m.NodeID]; !twinned || version < twin {
			reads[m.NodeID] = version
		}
	}
	// The repeat covers a registered broker that held the version back and has since gone.
	if !maps.Equal(reads, l.reported) || now.Sub(l.reportedAt) >= l.cfg.ElectionTimeout {
		l.reported, l.reportedAt = reads, now
		l.tell(func(c Leader) { c.NodesRead(reads) })
	}
}
