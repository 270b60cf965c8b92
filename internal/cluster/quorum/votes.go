package quorum

import (
	"context"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/millrace-io/millrace/internal/cluster/metadata"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// ChangeVote gives a controller a vote or takes it away, and returns once the running voters go by that.
// Record stores the wish in the metadata, where this leader or the next acts on it. Asking for
// what is already so succeeds, since a change of leader repeats the request.
func (q *Quorum) ChangeVote(ctx context.Context, vote metadata.Vote, directory protocol.UUID, record func(context.Context, metadata.Vote) error) error {
	l, id := q.loop, Member{Directory: directory}.raftID()
	onLeader := func(question func() error) error {
		refusal, err := ask(ctx, q, func() error {
			if !l.leads(l.leading) {
				return l.notLeader()
			}
			return question()
		})
		if err != nil {
			return l.notLeader()
		}
		return refusal
	}
	// Two removals could each leave a majority, and together none.
	select {
	case q.changingVote <- struct{}{}:
		defer func() { <-q.changingVote }()
	case <-ctx.Done():
		return protocol.Errorf(kerr.RequestTimedOut, "another change of the voters is under way; try again")
	}
	if err := onLeader(func() error { return l.vetVote(time.Now(), vote, directory) }); err != nil {
		return err
	}
	if err := record(ctx, vote); err != nil {
		return err
	}
	pending := protocol.Errorf(kerr.RequestTimedOut,
		"the change of node %d's vote is stored, and takes effect once the voters and that node have caught up; see kafka-metadata-quorum describe", vote.Node)
	// A voter counts votes the old way until it hears that the change has committed, and could
	// not replace this leader. Taking an entry that was written after the commit proves that it has.
	var proof uint64
	for {
		var done bool
		err := onLeader(func() error {
			if proof == 0 && l.state.votes(id) != vote.Withheld {
				proof = l.appendEmptyEntry()
			}
			done = proof != 0 && l.reachedVoters(time.Now(), proof)
			return nil
		})
		if err != nil || done {
			return err
		}
		select {
		case <-time.After(l.tickInterval()):
		case <-ctx.Done():
			return pending
		}
	}
}

// appendEmptyEntry returns an index past every entry sent so far, or 0 if Raft takes no proposals now.
func (l *loop) appendEmptyEntry() uint64 {
	if l.raft.Propose(nil) != nil {
		return 0
	}
	return l.store.lastIndex() + 1
}

// reachedVoters reports whether an entry has committed, and is with every voter that is running.
func (l *loop) reachedVoters(now time.Time, index uint64) bool {
	matches := l.matches()
	return l.state.index >= index && !slices.ContainsFunc(l.state.voters, func(id uint64) bool { return matches[id] < index && !l.absent(now, id) })
}

func (l *loop) vetVote(now time.Time, vote metadata.Vote, directory protocol.UUID) error {
	id := Member{Directory: directory}.raftID()
	m, known := l.state.members[id]
	known = known && m.NodeID == vote.Node && m.Directory == directory
	switch {
	case vote.Withheld && (!known || !m.Controller && !l.state.votes(id)):
		return protocol.Errorf(kerr.VoterNotFound,
			"no controller has id %d and directory %s; kafka-metadata-quorum describe --replication lists them", vote.Node, directory)
	case vote.Withheld && l.state.votes(id) && !l.majorityWithout(id, func(other uint64) bool { return !l.absent(now, other) }):
		return protocol.Errorf(kerr.InvalidRequest,
			"without node %d, no majority of the voters would be running; first add a voter, or start or remove those that are down", vote.Node)
	case vote.Withheld:
		return nil
	case !known || !l.state.votes(id) && l.absent(now, id):
		return protocol.Errorf(kerr.InvalidRequest,
			"no node with id %d and directory %s follows the metadata log; start it with this cluster's controller.quorum.voters and itself", vote.Node, directory)
	case !m.Controller:
		return protocol.Errorf(kerr.InvalidRequest,
			"node %d is only a broker; restart it with a controller listener, and with itself in controller.quorum.voters and process.roles to match", vote.Node)
	default:
		return nil
	}
}

// eligible reports whether a member is meant to vote.
func (l *loop) eligible(m Member) bool { return m.Controller && !l.state.image.VoteWithheld(m.NodeID) }

// majorityWithout reports whether the other voters could go on by themselves. Those that
// are on their way out are not counted on.
func (l *loop) majorityWithout(id uint64, alive func(uint64) bool) bool {
	others, running := 0, 0
	for _, other := range l.state.voters {
		if other == id {
			continue
		}
		if others++; alive(other) && l.eligible(l.state.members[other]) {
			running++
		}
	}
	return 2*running > others
}
