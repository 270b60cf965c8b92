package group

import (
	"encoding/binary"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/millrace-io/millrace/internal/coordinator"
	"github.com/millrace-io/millrace/internal/group/classic"
	"github.com/millrace-io/millrace/internal/group/consumer"
	"github.com/millrace-io/millrace/internal/group/membership"
	"github.com/millrace-io/millrace/internal/group/streams"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// protocols makes a group of each kind that does not exist yet.
var protocols = map[membership.Kind]func(*Config) membership.Group{
	membership.Classic:  func(*Config) membership.Group { return classic.New() },
	membership.Consumer: func(*Config) membership.Group { return consumer.New() },
	membership.Streams:  func(c *Config) membership.Group { return streams.New(c.streams) },
}

// state is the groups of one partition.
type state struct {
	config *Config
	groups map[string]*entry
	// transactions holds the groups in which each producer has pending offsets.
	transactions map[int64]map[string]struct{}
	// topics holds every id that an offset may refer to, so that a metadata
	// change which deletes none of them needs no walk over the offsets.
	topics map[protocol.UUID]struct{}
	// commits counts the offsets applied, to order them.
	commits uint64

	joining  *entry // The group that the running operation may create.
	expiring bool   // The expiry timer is set.
	// toPurge are expired groups whose descriptions a supplied store still has.
	toPurge []string
	purging bool
}

// entry is a group id that has members' state, offsets or both.
type entry struct {
	id      string
	kind    membership.Kind
	members membership.Group // Nil if the group only stores offsets.
	offsets offsets
	pending map[int64]offsets // By producer id.
}

func newState(config *Config) *state {
	return &state{
		config: config, groups: map[string]*entry{},
		transactions: map[int64]map[string]struct{}{}, topics: map[protocol.UUID]struct{}{},
	}
}

// Metadata implements membership.Host.
func (st *state) Metadata() membership.Metadata { return st.config.Metadata() }

// Logger implements membership.Host.
func (st *state) Logger() *slog.Logger { return st.config.Logger }

// Current implements membership.Host.
func (st *state) Current(id string) membership.Group {
	if st.joining != nil && st.joining.id == id {
		return st.joining.members
	}
	if e := st.groups[id]; e != nil {
		return e.members
	}
	return nil
}

// Apply implements coordinator.Machine.
func (st *state) Apply(raw coordinator.Record, producerID int64) error {
	if len(raw.Key) < 2 {
		return errors.New("a record has no key type")
	}
	if binary.BigEndian.Uint16(raw.Key) <= offsetKeyVersion {
		return st.applyOffset(raw, producerID)
	}
	id, r, err := membership.DecodeRecord(raw)
	if err != nil {
		return err
	}
	kind := r.Type.Kind()
	if protocols[kind] == nil {
		return fmt.Errorf("record type %d is unknown to this build; run a newer Millrace", r.Type)
	}
	e := st.entry(id)
	defer st.prune(e)
	if e.kind != kind {
		if r.Value == nil {
			return nil // Compaction has removed what it deleted.
		}
		if j := st.joining; j != nil && j.id == id && j.kind == kind {
			e.kind, e.members = kind, j.members
		} else {
			e.kind, e.members = kind, protocols[kind](st.config)
		}
	}
	if err := e.members.Apply(r); err != nil {
		return fmt.Errorf("group %q, record type %d: %w", id, r.Type, err)
	}
	if !e.members.Exists() {
		e.kind, e.members = "", nil
	}
	return nil
}

func (st *state) entry(id string) *entry {
	e := st.groups[id]
	if e == nil {
		e = &entry{id: id}
		st.groups[id] = e
	}
	return e
}

// prune forgets a group of which nothing is left.
func (st *state) prune(e *entry) {
	if e.members == nil && len(e.offsets) == 0 && len(e.pending) == 0 {
		delete(st.groups, e.id)
	}
}

func (st *state) ids() []string { return slices.Sorted(maps.Keys(st.groups)) }

// Loaded implements coordinator.Machine.
func (st *state) Loaded(op *coordinator.Op) {
	for _, id := range st.ids() {
		if g := st.groups[id].members; g != nil {
			g.Loaded(membership.NewOp(op, st, id))
		}
	}
	st.MetadataChanged(op)
	st.scheduleExpiry(op)
}

// run runs an operation on one group.
func (st *state) run(op *coordinator.Op, id string, fn operation) error {
	err := fn(st, membership.NewOp(op, st, id))
	st.joining = nil
	st.scheduleExpiry(op)
	return err
}

func (e *entry) empty() bool { return e.members == nil || e.members.Empty() }

func (e *entry) summary() membership.Summary {
	if e.members == nil {
		return membership.Summary{Kind: membership.Classic, State: "Empty"}
	}
	return e.members.Summary()
}

func errNotFound(id string) error {
	return protocol.Errorf(kerr.GroupIDNotFound, "group %q does not exist", id)
}

// find returns a group that is under G's protocol.
func find[G membership.Group](st *state, id string) (G, error) {
	var none G
	e := st.groups[id]
	if e == nil {
		return none, errNotFound(id)
	}
	if g, ok := e.members.(G); ok {
		return g, nil
	}
	return none, protocol.Errorf(kerr.GroupIDNotFound, "group %q is a %s group; use the requests or tools for that protocol", id, e.summary().Kind)
}

// join returns the operation's group if it is of the given kind, and otherwise a
// new one that the first record written makes real. That also deletes an empty
// group of another kind, whose offsets carry over; a refused join changes nothing.
func join[G membership.Group](st *state, op *membership.Op, kind membership.Kind) (G, error) {
	if e := st.groups[op.GroupID]; e != nil && e.members != nil {
		if g, ok := e.members.(G); ok {
			return g, nil
		}
		if !e.empty() {
			var none G
			return none, protocol.Errorf(kerr.GroupIDNotFound,
				"group %q has members that use the %s protocol; stop them all before switching it to %s", e.id, e.kind, kind)
		}
		if e.kind != membership.Classic && kind != membership.Classic {
			// A consumer's group.id that repeats an application.id is a mistake, and would move its offsets.
			var none G
			return none, protocol.Errorf(kerr.GroupIDNotFound,
				"group %q is a %s group, which cannot become a %s group; delete it or choose another id", e.id, e.kind, kind)
		}
		op.BeforeWrite = func() { e.members.Delete(op) }
	}
	st.joining = &entry{id: op.GroupID, kind: kind, members: protocols[kind](st.config)}
	return st.joining.members.(G), nil
}
