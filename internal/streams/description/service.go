package description

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/storage/codec"
	"github.com/millrace-io/millrace/internal/wire/protocol"
	"github.com/millrace-io/millrace/topologystore"
)

// marksBytes is more than the marks and a tombstone add to a description's batch.
const marksBytes = 1024

// Service runs KIP-1331 for the groups that this node coordinates. It is nil when
// the feature is off.
type Service struct {
	// With runs an operation on a streams group, and returns once what it wrote is
	// committed. Its own errors are the coordinator's, and GROUP_ID_NOT_FOUND.
	With func(ctx context.Context, groupID string, operation func(Group) error) error
	// Store is nil for the built-in one.
	Store              topologystore.Store
	MaxBytes, MaxNodes int
	Random             func() float64
	Logger             *slog.Logger

	// Outcomes counts since the node started.
	Outcomes struct{ Set, Get, Delete Outcomes }

	calls atomic.Int32
}

// KeepsHistory reports whether the built-in store is in use.
func (s *Service) KeepsHistory() bool { return s != nil && s.Store == nil }

// Outcomes counts one kind of use of the store.
type Outcomes struct{ Successes, Errors atomic.Int64 }

func (o *Outcomes) count(err error) {
	if err == nil {
		o.Successes.Add(1)
	} else {
		o.Errors.Add(1)
	}
}

// Push takes a member's description, and returns nil once it is durable.
func (s *Service) Push(ctx context.Context, req *kmsg.StreamsGroupTopologyDescriptionUpdateRequest) error {
	switch {
	case s == nil:
		return protocol.Errorf(kerr.UnsupportedVersion, "topology descriptions are off; change group.streams.topology.description.store to keep them")
	case strings.TrimSpace(req.Group) == "" || strings.TrimSpace(req.MemberID) == "":
		return protocol.Errorf(kerr.InvalidRequest, "the group id or member id is blank; give both")
	}
	d, malformed := FromWire(req.TopologyDescription)
	encoded, epoch := codec.Encode(d), req.TopologyEpoch
	var outcome error
	err := s.With(ctx, req.Group, func(g Group) error {
		switch {
		case !g.HasMember(req.MemberID):
			return protocol.Errorf(kerr.UnknownMemberID, "%.200q is not a member of the group; join it first", req.MemberID)
		case epoch != g.TopologyEpoch:
			return protocol.Errorf(kerr.InvalidRequest, "the description is of topology epoch %d, but the group is at %d", epoch, g.TopologyEpoch)
		case malformed != nil:
			return malformed
		}
		if outcome = s.checkSize(d, len(encoded), g.Room-len(req.Group)*3-marksBytes); outcome == nil && s.Store == nil {
			if g.Vet != nil && !g.Vet(req.MemberID, d) {
				return nil // The member's next heartbeat learns why.
			}
			g.keep(encoded, req.MemberID)
		} else {
			g.mark(func(m *marks) { m.Stored = uncertain })
			if outcome == nil {
				g.pusher = req.MemberID
			}
		}
		if outcome != nil || s.Store == nil {
			s.settle(g, epoch, outcome)
		}
		return nil
	})
	if err == nil && outcome == nil && s.Store != nil {
		_, outcome = callStore(ctx, s, func(ctx context.Context) (struct{}, error) { return struct{}{}, s.Store.Set(ctx, req.Group, epoch, d) })
		err = s.record(ctx, req.Group, epoch, outcome)
	}
	if err != nil {
		return err
	}
	if s.Outcomes.Set.count(outcome); outcome != nil {
		s.Logger.Warn("A topology description was not stored", "group", req.Group, "cause", outcome)
		return protocol.Errorf(kerr.StreamsTopologyDescriptionUpdateFailed, "%w", outcome)
	}
	return nil
}

func (s *Service) checkSize(d *topologystore.Description, size, room int) error {
	const prefix = "group.streams.topology.description."
	if nodes := countNodes(d); nodes > s.MaxNodes {
		return permanent(fmt.Sprintf("the description has %d nodes and the limit is %d; raise %smax.nodes to keep it", nodes, s.MaxNodes, prefix))
	}
	if size > s.MaxBytes {
		return permanent(fmt.Sprintf("the description takes %d bytes and the limit is %d; raise %smax.bytes to keep it", size, s.MaxBytes, prefix))
	}
	if size > room && s.Store == nil {
		return permanent(fmt.Sprintf("the description takes %d bytes and a batch has room for %d; raise max.message.bytes of %s to keep it", size, room, protocol.OffsetsTopic))
	}
	return nil
}

// record writes down how a call to the store ended.
func (s *Service) record(ctx context.Context, groupID string, epoch int32, outcome error) error {
	err := s.With(ctx, groupID, func(g Group) error {
		s.settle(g, epoch, outcome)
		return nil
	})
	// A group that is gone or has moved took its back-off along.
	harmless := []int16{0, kerr.GroupIDNotFound.Code, kerr.CoordinatorLoadInProgress.Code, kerr.CoordinatorNotAvailable.Code, kerr.NotCoordinator.Code}
	if !slices.Contains(harmless, protocol.Code(err)) {
		_ = s.With(ctx, groupID, func(g Group) error {
			s.settle(g, epoch, err)
			return nil
		})
	}
	return err
}

// settle may come late, after the group has moved to a newer epoch or been purged.
func (s *Service) settle(g Group, epoch int32, outcome error) {
	isPermanent := errors.Is(outcome, topologystore.ErrPermanent)
	g.mark(func(m *marks) {
		switch {
		case isPermanent:
			m.Failed = max(m.Failed, epoch)
		case outcome != nil:
		case m.Stored == none:
			m.Stored = uncertain // A delete raced the push, and either may have won.
		default:
			m.Stored = max(m.Stored, epoch)
		}
	})
	switch {
	case g.asking.epoch > epoch:
	case outcome == nil || isPermanent:
		g.asking, g.awaited = backoff{}, nil
	default:
		g.asking.advance(g.Now, epoch, s.Random())
	}
}

// Version is one description that a group has had.
type Version struct {
	// Hash and FirstSeen are zero for a description from a supplied store.
	Hash        string                     `json:"hash,omitempty"`
	FirstSeen   time.Time                  `json:"firstSeen,omitzero"`
	Description *topologystore.Description `json:"description"`
	// Build is its BuildID.
	Build string `json:"build,omitempty"`
	// Since is when it last became the current one in place of another, and Replaced is
	// that one's hash.
	Since    time.Time `json:"since,omitzero"`
	Replaced string    `json:"replaced,omitempty"`
}

// Current returns the description of a group's topology epoch, or nil.
func (s *Service) Current(ctx context.Context, groupID string) (*topologystore.Description, error) {
	versions, err := s.read(ctx, groupID, false)
	if len(versions) == 0 {
		return nil, err
	}
	return versions[0].Description, nil
}

// History returns a group's distinct descriptions, the latest to become current last. A
// supplied store has the current one at most.
func (s *Service) History(ctx context.Context, groupID string) ([]Version, error) {
	return s.read(ctx, groupID, true)
}

func (s *Service) read(ctx context.Context, groupID string, all bool) (versions []Version, err error) {
	if s == nil {
		return nil, nil
	}
	var encoded [][]byte
	epoch := none
	err = s.With(ctx, groupID, func(g Group) error {
		m := g.current()
		if n := len(m.History); m.Stored == g.TopologyEpoch && (n == 0 || s.Store != nil || g.describesCurrent(m.History[n-1])) {
			epoch = m.Stored
		}
		if s.Store != nil || !all && epoch == none {
			return nil
		}
		if !all {
			m.History = m.History[max(len(m.History)-1, 0):]
		}
		for _, entry := range m.History {
			version := Version{
				Hash: entry.Hash, FirstSeen: time.UnixMilli(entry.FirstSeenMs), Description: new(topologystore.Description),
				Build: BuildID(entry.Topology, entry.Hash), Replaced: entry.Replaced,
			}
			if entry.SinceMs != 0 {
				version.Since = time.UnixMilli(entry.SinceMs)
			}
			versions = append(versions, version)
			encoded = append(encoded, g.descriptions[entry.Hash])
		}
		return nil
	})
	if err != nil || epoch == none && versions == nil {
		return nil, err
	}
	for i, version := range versions {
		err = errors.Join(err, codec.DecodeInto(encoded[i], version.Description))
	}
	if s.Store != nil {
		versions, err = s.fetch(ctx, groupID, epoch)
	}
	if s.Outcomes.Get.count(err); err != nil {
		return nil, err
	}
	return versions, nil
}

func (s *Service) fetch(ctx context.Context, groupID string, epoch int32) ([]Version, error) {
	d, err := callStore(ctx, s, func(ctx context.Context) (*topologystore.Description, error) { return s.Store.Get(ctx, groupID, epoch) })
	if err != nil || d == nil {
		return nil, err
	}
	return []Version{{Description: d}}, check(d)
}
