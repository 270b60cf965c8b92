package quorum

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"go.etcd.io/raft/v3"

	"github.com/millrace-io/millrace/internal/cluster/metadata"
	"github.com/millrace-io/millrace/internal/config"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// warningInterval spaces out the log of a condition that lasts.
const warningInterval = 5 * time.Second

// ErrRefounded stops a node whose records the quorum has never heard of, and would have it delete.
var ErrRefounded = errors.New("the nodes in controller.quorum.voters have founded a new cluster under this cluster's id, and know nothing of " +
	"this node's data; restore their data directories, or give up this node's records and start it on an empty directory")

// admission is a node's own search for its place: it greets the configured voters
// until it has founded a cluster, been let into one, or been refused.
type admission struct {
	replies    map[string]outcome // The last from each configured voter, by address.
	leaderHint string
	admitted   bool
	warned     time.Time
}

func newAdmission() admission { return admission{replies: map[string]outcome{}} }

func (l *loop) otherVoters() []config.Voter {
	return slices.DeleteFunc(slices.Clone(l.cfg.Voters), func(v config.Voter) bool { return v.ID == l.cfg.Self.NodeID })
}

func (l *loop) configuredIDs() []int32 {
	var ids []int32
	for _, v := range l.cfg.Voters {
		ids = append(ids, l.voterID(v))
	}
	slices.Sort(ids)
	return ids
}

// voterID takes the word of a voter that is configured by its address alone.
func (l *loop) voterID(v config.Voter) int32 {
	if o, replied := l.replies[v.Endpoint.String()]; v.ID == config.UnknownID && replied && o.err == nil {
		return o.answer.From.Member.NodeID
	}
	return v.ID
}

// placed reports whether the node has a leader that knows it as it is.
func (l *loop) placed() bool {
	lead := l.leader()
	return lead == l.id || lead != raft.None && l.state.members[l.id] == l.cfg.Self
}

func (l *loop) tickAdmission(now time.Time) {
	// A quorum smaller than its configuration may be a stray in another cluster's place.
	if !l.placed() || l.ticks%ticksPerElection == 0 && len(l.state.voters) < len(l.cfg.Voters) {
		l.greet()
	}
	if !l.admitted && l.ticks >= 2*ticksPerElection {
		l.warn(now, "Waiting for the quorum: "+l.obstacle())
	}
}

// voterAddresses adds the leader to the configured voters, which may leave it out.
func (l *loop) voterAddresses() []string {
	var addresses []string
	for _, v := range l.otherVoters() {
		addresses = append(addresses, v.Endpoint.String())
	}
	leader := l.leaderHint
	if m, known := l.member(l.leader()); known {
		leader = l.addressOf(m)
	}
	if leader != "" && l.leader() != l.id && !slices.Contains(addresses, leader) {
		addresses = append(addresses, leader)
	}
	return addresses
}

func (l *loop) greet() {
	for _, address := range l.voterAddresses() {
		l.link(time.Now(), route{address: address}).add(l.identity(), func(p *parcel) { p.letter.Greeting = true })
	}
}

// greeted takes the answer to a greeting, or any failure to reach a node.
func (l *loop) greeted(o outcome) {
	if slices.ContainsFunc(l.cfg.Voters, func(v config.Voter) bool { return v.Endpoint.String() == o.address }) {
		l.replies[o.address] = o
	}
	switch {
	case o.err != nil:
	case l.foreign(o.answer.From):
		l.checkStray(o.answer.From)
	case o.answer.Refusal != "":
		l.fail(fmt.Errorf("the cluster refuses this node: %s", o.answer.Refusal))
	case o.answer.Leader != "" && o.answer.From.Founded:
		l.leaderHint = o.answer.Leader
	}
	l.tryFounding()
}

// checkStray stops a node that the configured voters outnumber. One foreign node
// is not enough to go by, or it could stop every member of a healthy cluster.
func (l *loop) checkStray(other identity) {
	witnesses := 0
	for _, o := range l.replies {
		if o.answer.From.Founded && o.answer.From.Cluster == other.Cluster && o.answer.From.Founding == other.Founding {
			witnesses++
		}
	}
	switch {
	case !l.state.founded() && witnesses > 0:
		l.fail(fmt.Errorf("cluster.id is %s, but node %d is of cluster %s; correct cluster.id or controller.quorum.voters",
			l.cfg.ClusterID, other.Member.NodeID, other.Cluster))
	case 2*witnesses > len(l.cfg.Voters) && l.refounded(other):
		l.fail(ErrRefounded)
	case 2*witnesses > len(l.cfg.Voters):
		l.fail(fmt.Errorf("this node's data directory belongs to cluster %s, but the nodes in controller.quorum.voters are of cluster %s; "+
			"correct controller.quorum.voters, or start this node on an empty directory", l.state.cluster, other.Cluster))
	}
}

// tryFounding writes the first snapshot, once every configured voter has said that
// it is empty. Only the lowest id does, so there is one cluster id. The others can
// vote while they are empty, and get the snapshot as any node that is behind does.
func (l *loop) tryFounding() {
	if l.state.founded() || l.cfg.Rejoining || !l.cfg.Self.Controller || l.configuredIDs()[0] != l.cfg.Self.NodeID {
		return
	}
	first := emptyState()
	first.index, first.term, first.cluster = 1, 1, l.cfg.ClusterID
	first.members[l.id] = l.cfg.Self
	version := l.cfg.Reads
	for _, v := range l.otherVoters() {
		from := l.replies[v.Endpoint.String()].answer.From
		if l.objection(v) != "" || from.Founded || from.Rejoining {
			return
		}
		first.members[from.Member.raftID()] = from.Member
		first.cluster, version = cmp.Or(first.cluster, from.Cluster), min(version, from.reads())
	}
	if version > metadata.Version1 {
		var err error
		first.founding = protocol.NewUUID()
		if first.image, _, err = first.image.Apply([]metadata.Record{{ClusterVersion: &version}}); err != nil {
			l.fail(err)
			return
		}
	}
	first.cluster, first.voters = cmp.Or(first.cluster, protocol.NewUUID()), first.memberIDs()
	snap := first.snapshot()
	l.fail(l.advance())
	l.fail(l.store.install(snap))
	l.fail(l.restore(snap))
	l.fail(l.bootRaft())
	l.hurryElection(raft.None)
}

// objection says what is wrong with a configured voter's last reply, if anything.
func (l *loop) objection(v config.Voter) string {
	o, replied := l.replies[v.Endpoint.String()]
	switch from := o.answer.From; {
	case !replied:
		return "has not answered"
	case o.err != nil:
		return fmt.Sprintf("has not answered (%v)", o.err)
	case from.Member.NodeID != l.voterID(v):
		return fmt.Sprintf("answers as node %d", from.Member.NodeID)
	case slices.ContainsFunc(l.cfg.Voters, func(other config.Voter) bool { return other != v && l.voterID(other) == l.voterID(v) }):
		return fmt.Sprintf("answers as node %d, which is another voter's id", from.Member.NodeID)
	case from.Founded && l.foreign(from):
		return fmt.Sprintf("is of another cluster, %s", from.Cluster)
	case !from.Founded && !slices.Equal(o.answer.Voters, l.configuredIDs()):
		return fmt.Sprintf("has other voters configured, %v", o.answer.Voters)
	default:
		return ""
	}
}

// obstacle says why the node has not been admitted.
func (l *loop) obstacle() string {
	var faults []string
	exists := l.state.founded() || l.cfg.Rejoining
	for _, v := range l.otherVoters() {
		exists = exists || l.replies[v.Endpoint.String()].answer.From.Founded
		if objection := l.objection(v); objection != "" {
			name := "the voter"
			if v.ID != config.UnknownID {
				name = fmt.Sprintf("voter %d", v.ID)
			}
			faults = append(faults, fmt.Sprintf("%s at %s %s", name, v.Endpoint, objection))
		}
	}
	switch {
	case !exists:
		faults = append(faults, "a new cluster needs every node in controller.quorum.voters to be running")
	case l.leader() == raft.None && l.leaderHint == "":
		faults = append(faults, "electing a leader needs a majority of the voters to be running")
	case l.cfg.Self.Controller:
		faults = append(faults, "the leader must be able to reach this node at "+l.addressOf(l.cfg.Self))
	default:
		faults = append(faults, "this node must be able to reach the leader at "+l.leaderHint)
	}
	return strings.Join(faults, "; ")
}

func (l *loop) checkAdmitted() {
	if l.admitted || !l.placed() {
		return
	}
	// A node that elects itself first hears whether the others know another cluster.
	if l.leader() == l.id && (l.leading == 0 || len(l.state.voters) == 1 && len(l.replies) < len(l.otherVoters())) {
		return
	}
	l.admitted = true
	l.news = append(l.news, news{admit: true})
}

func (l *loop) warn(now time.Time, message string) {
	if now.Sub(l.warned) >= warningInterval {
		l.warned = now
		l.cfg.Logger.Warn(message)
	}
}
