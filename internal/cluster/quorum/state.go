package quorum

import (
	"encoding/binary"
	"fmt"
	"maps"
	"slices"

	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/millrace-io/millrace/internal/cluster/metadata"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// Member is one data directory's place in the quorum.
type Member struct {
	NodeID    int32         `cbor:"1,keyasint"`
	Directory protocol.UUID `cbor:"2,keyasint"`
	// Address is its controller listener or, if it is only a broker, its
	// inter-broker one.
	Address string `cbor:"3,keyasint,omitempty"`
	// Controller asks for a vote, which comes once the member has caught up.
	Controller bool `cbor:"4,keyasint,omitempty"`
}

// raftID names the directory and not the node, because a node that has lost its
// disk has forgotten its votes and must not be taken for its former self. The top
// bits keep it clear of the ids that Raft reserves.
func (m Member) raftID() uint64 {
	return (binary.BigEndian.Uint64(m.Directory[:8])^binary.BigEndian.Uint64(m.Directory[8:]))>>2 | 1<<62
}

// state is all that the log has built, up to one entry.
type state struct {
	index, term uint64
	cluster     protocol.UUID // Zero while the node is empty.
	members     map[uint64]Member
	voters      []uint64
	image       *metadata.Image
	founding    protocol.UUID
}

func emptyState() state { return state{members: map[uint64]Member{}, image: metadata.Empty()} }

func (s *state) founded() bool { return !s.cluster.IsZero() }

func (s *state) votes(id uint64) bool { return slices.Contains(s.voters, id) }

// memberIDs is sorted, so that map order never shapes an entry.
func (s *state) memberIDs() []uint64 { return slices.Sorted(maps.Keys(s.members)) }

// snapshot is the stored form of a state.
type snapshot struct {
	Index    uint64        `cbor:"1,keyasint"`
	Term     uint64        `cbor:"2,keyasint"`
	Cluster  protocol.UUID `cbor:"3,keyasint"`
	Voters   []Member      `cbor:"4,keyasint"`
	Learners []Member      `cbor:"5,keyasint,omitempty"`
	Image    []byte        `cbor:"6,keyasint"`
	Founding protocol.UUID `cbor:"7,keyasint,omitzero"`
}

func (s *state) snapshot() *snapshot {
	snap := &snapshot{Index: s.index, Term: s.term, Cluster: s.cluster, Image: s.image.EncodeSnapshot(), Founding: s.founding}
	for _, id := range s.memberIDs() {
		if s.votes(id) {
			snap.Voters = append(snap.Voters, s.members[id])
		} else {
			snap.Learners = append(snap.Learners, s.members[id])
		}
	}
	return snap
}

func (snap *snapshot) state() (state, error) {
	image, err := metadata.DecodeSnapshot(snap.Image)
	if err != nil {
		return state{}, fmt.Errorf("the snapshot at entry %d is unreadable: %w", snap.Index, err)
	}
	s := state{snap.Index, snap.Term, snap.Cluster, map[uint64]Member{}, raftIDs(snap.Voters), image, snap.Founding}
	for _, m := range slices.Concat(snap.Voters, snap.Learners) {
		s.members[m.raftID()] = m
	}
	return s, nil
}

// forRaft returns the snapshot's description, without its data.
func (snap *snapshot) forRaft() *pb.Snapshot {
	return &pb.Snapshot{Metadata: &pb.SnapshotMetadata{
		Index: new(snap.Index), Term: new(snap.Term),
		ConfState: &pb.ConfState{Voters: raftIDs(snap.Voters), Learners: raftIDs(snap.Learners), AutoLeave: new(false)},
	}}
}

func raftIDs(members []Member) []uint64 {
	ids := make([]uint64, len(members))
	for i, m := range members {
		ids[i] = m.raftID()
	}
	return ids
}
