package streams

import (
	"fmt"
	"maps"
	"slices"

	"github.com/millrace-io/millrace/internal/group/membership"
	"github.com/millrace-io/millrace/internal/storage/codec"
	"github.com/millrace-io/millrace/internal/streams/overview"
	"github.com/millrace-io/millrace/internal/streams/placement"
	"github.com/millrace-io/millrace/internal/streams/topology"
)

// The record types, with what completes their keys. Times are Unix milliseconds.
const (
	groupType      = membership.StreamsRecords + 0
	topologyType   = membership.StreamsRecords + 1  // Version.
	layoutType     = membership.StreamsRecords + 2  // Version.
	memberType     = membership.StreamsRecords + 3  // Member id.
	assignmentType = membership.StreamsRecords + 4  // Member id.
	targetType     = membership.StreamsRecords + 5  // Member id.
	departureType  = membership.StreamsRecords + 6  // Process id.
	rebalanceType  = membership.StreamsRecords + 10 // Its number, in decimal.
)

type groupRecord struct {
	Epoch           int32            `cbor:"1,keyasint"`
	AssignmentEpoch int32            `cbor:"2,keyasint"`
	TopologyEpoch   int32            `cbor:"3,keyasint,omitempty"`
	EndpointEpoch   int32            `cbor:"4,keyasint,omitempty"`
	Current         topology.Version `cbor:"5,keyasint"`
	// The settings that Epoch reflects.
	Standbys int32    `cbor:"6,keyasint,omitempty"`
	TagKeys  []string `cbor:"7,keyasint,omitempty"`
	// Weighed is set if load has shaped the target, from cluster version 2 on.
	Weighed bool `cbor:"8,keyasint,omitempty"`
	// From cluster version 2; see Operate.
	Hold *overview.Hold `cbor:"20,keyasint,omitempty"`
	Turn int64          `cbor:"21,keyasint,omitempty"`
	// HeldAt is the version that had last run when the hold was taken.
	HeldAt topology.Version `cbor:"22,keyasint,omitempty"`
}

type topologyRecord struct {
	Topology  *topology.Topology `cbor:"1,keyasint"`
	FirstSeen int64              `cbor:"2,keyasint"`
}

// layoutRecord is a version as it was last resolved.
type layoutRecord struct {
	// Adopted orders the versions by when each last went from no members to one.
	Adopted int64            `cbor:"1,keyasint"`
	Matches topology.Matches `cbor:"2,keyasint,omitempty"`
	// Fingerprint covers the id and partition count of each of its topics.
	Fingerprint uint64 `cbor:"3,keyasint"`
	Ready       bool   `cbor:"4,keyasint,omitempty"`
	// Tasks and Partitions are from the last time that the version was ready.
	Tasks      map[string]int32 `cbor:"5,keyasint,omitempty"`
	Partitions map[string]int32 `cbor:"6,keyasint,omitempty"`
	// Since is when it last became the current one, in place of Replaced; from cluster version 2.
	Since    int64            `cbor:"20,keyasint,omitempty"`
	Replaced topology.Version `cbor:"21,keyasint,omitempty"`
}

// Endpoint is where a process serves interactive queries.
type Endpoint struct {
	Host string `cbor:"1,keyasint"`
	Port uint16 `cbor:"2,keyasint"`
}

type memberRecord struct {
	InstanceID       string            `cbor:"1,keyasint,omitempty"`
	Rack             string            `cbor:"2,keyasint,omitempty"`
	ClientID         string            `cbor:"3,keyasint,omitempty"`
	ClientHost       string            `cbor:"4,keyasint,omitempty"`
	Process          string            `cbor:"5,keyasint,omitempty"`
	RebalanceTimeout int32             `cbor:"6,keyasint"`
	TopologyEpoch    int32             `cbor:"7,keyasint,omitempty"`
	Version          topology.Version  `cbor:"8,keyasint"`
	Endpoint         *Endpoint         `cbor:"9,keyasint,omitempty"`
	Tags             map[string]string `cbor:"10,keyasint,omitempty"`
	// ReportsOffsets is false for clients before 4.4, which cannot warm tasks up.
	ReportsOffsets bool `cbor:"11,keyasint,omitempty"`
	// Described is the hash of the description that it sent for its process, from cluster version 2 on.
	Described string `cbor:"12,keyasint,omitempty"`
}

// samePlace reports whether placement would treat both alike.
func (r *memberRecord) samePlace(other *memberRecord) bool {
	return r.Process == other.Process && r.Rack == other.Rack && maps.Equal(r.Tags, other.Tags) &&
		r.Version == other.Version && r.TopologyEpoch == other.TopologyEpoch
}

func (r *memberRecord) sameEndpoint(other *memberRecord) bool {
	return r.Endpoint == other.Endpoint || r.Endpoint != nil && other.Endpoint != nil && *r.Endpoint == *other.Endpoint
}

func (r *memberRecord) sameClient(other *memberRecord) bool {
	return r.InstanceID == other.InstanceID && r.ClientID == other.ClientID && r.ClientHost == other.ClientHost &&
		r.RebalanceTimeout == other.RebalanceTimeout && r.sameEndpoint(other)
}

type memberState uint8

const (
	stable     memberState = 0
	unrevoked  memberState = 1 // It has yet to confirm that it gave tasks up.
	unreleased memberState = 2 // It waits for others to give tasks up.
)

// assignmentRecord is what a member has been told to run.
type assignmentRecord struct {
	Epoch int32 `cbor:"1,keyasint"`
	// PreviousEpoch is the epoch that the member had if it missed the reply.
	PreviousEpoch int32       `cbor:"2,keyasint,omitempty"`
	State         memberState `cbor:"3,keyasint,omitempty"`
	Assigned      roles       `cbor:"4,keyasint"`
	Revoking      roles       `cbor:"5,keyasint"`
	// TaskEpochs has the epoch at which each active task, assigned or being
	// revoked, was granted. An absent task has epoch 0.
	TaskEpochs perTask[int32] `cbor:"6,keyasint,omitzero"`
}

func (r *assignmentRecord) holds(task Task) bool { return r.Assigned.has(task) || r.Revoking.has(task) }

// targetRecord is a member's part of the target.
type targetRecord struct {
	// Goal is where placement wants the tasks, and Step is what the member
	// reconciles toward on the way there. Kafka calls Step the target assignment.
	Goal roles `cbor:"1,keyasint"`
	Step roles `cbor:"2,keyasint"`
	// Reasons says why each active task of either came, or is to come.
	Reasons perTask[placement.Reason] `cbor:"3,keyasint,omitzero"`
}

// departureRecord remembers a process that left with state on its disk.
type departureRecord struct {
	Members int   `cbor:"1,keyasint"`
	At      int64 `cbor:"2,keyasint"`
	// Reported is false if the state is only presumed, from the tasks that it ran.
	Reported bool `cbor:"3,keyasint,omitempty"`
}

func write[T any](op *membership.Op, kind membership.RecordType, key string, value T) {
	op.Write(membership.Record{Type: kind, Key: key, Value: codec.Encode(value)})
}

func erase(op *membership.Op, key string, kinds ...membership.RecordType) {
	for _, kind := range kinds {
		op.Write(membership.Record{Type: kind, Key: key})
	}
}

// recordSet says which of a member's or a version's records exist. A compacted
// log may hold them in any order.
type recordSet uint8

// decode replaces *into with the record's value, or with zero for a tombstone.
func decode[T any](r membership.Record, into *T, present *recordSet) (err error) {
	bit := recordSet(1) << (r.Type - membership.StreamsRecords)
	var value T
	if *present &^= bit; r.Value != nil {
		*present |= bit
		value, err = codec.Decode[T](r.Value)
	}
	*into = value
	return err
}

// Apply implements membership.Group.
func (g *Group) Apply(r membership.Record) error {
	switch r.Type {
	case groupType:
		if r.Value == nil {
			g.volatile = volatile{}
		}
		return decode(r, &g.groupRecord, &g.records)
	case topologyType, layoutType:
		v := g.versionEntry(topology.Version(r.Key))
		defer g.tidyVersion(v)
		v.readers = nil
		if r.Type == topologyType {
			return decode(r, &v.topologyRecord, &v.records)
		}
		return decode(r, &v.layout, &v.records)
	case memberType, assignmentType, targetType:
		return g.applyToMember(r)
	case descriptionType:
		return g.descriptions.Apply(r.Key, r.Value)
	case rebalanceType:
		return g.applyRebalance(r)
	case departureType:
		if r.Value == nil {
			delete(g.departures, r.Key)
			return nil
		}
		departure, err := codec.Decode[departureRecord](r.Value)
		g.departures[r.Key] = departure
		return err
	default:
		return fmt.Errorf("streams groups have no record of type %d; run a newer Millrace", r.Type)
	}
}

func (g *Group) applyToMember(r membership.Record) (err error) {
	m := g.members[r.Key]
	if m == nil {
		m = &member{id: r.Key}
		g.members[m.id] = m
	} else {
		g.index(m, -1)
	}
	switch r.Type {
	case memberType:
		err = decode(r, &m.memberRecord, &m.records)
	case assignmentType:
		err = decode(r, &m.assignmentRecord, &m.records)
	default:
		err = decode(r, &m.targetRecord, &m.records)
	}
	if m.records == 0 {
		delete(g.members, m.id)
	} else {
		g.index(m, +1)
	}
	return err
}

// index adds a member to the indexes (+1) or takes it out (-1). They count
// rather than name holders where a partly compacted log can pass through states
// in which a task has two.
func (g *Group) index(m *member, sign int) {
	if m.Version != "" {
		m.version = g.versionEntry(m.Version)
		m.version.members += sign
		if m.departed() {
			m.version.departed += sign
		}
		g.tidyVersion(m.version)
	}
	if m.InstanceID != "" {
		point(g.instances, m.InstanceID, m, sign)
	}
	count(g.processes, m.Process, sign)
	if m.Described != "" {
		count(g.builds, build{m.Version, m.Described}, sign)
	}
	if m.State == stable {
		count(g.stableAt, m.Epoch, sign)
	}
	if !m.Step.empty() {
		g.busyMembers += sign
	}
	if m.Endpoint != nil {
		g.endpointCount += sign
	}
	if !m.departed() {
		g.warmupCount += sign * len(m.Assigned.Warmup)
	}
	for _, task := range slices.Concat(m.Assigned.Active, m.Revoking.Active) {
		count(g.activeHolders, task, sign)
	}
	for _, task := range union(m.Assigned.all(), m.Revoking.all()) {
		count(g.processHolders, processTask{m.Process, task}, sign)
	}
	for _, task := range m.Step.Active {
		point(g.stepOwners, task, m, sign)
	}
}

func count[K comparable](counts map[K]int, key K, sign int) {
	if counts[key] += sign; counts[key] == 0 {
		delete(counts, key)
	}
}

func point[K comparable](index map[K]*member, key K, m *member, sign int) {
	if sign > 0 {
		index[key] = m
	} else if index[key] == m {
		delete(index, key)
	}
}

func (g *Group) versionEntry(id topology.Version) *version {
	if g.versions[id] == nil {
		g.versions[id] = &version{id: id}
	}
	return g.versions[id]
}

func (g *Group) tidyVersion(v *version) {
	if v.records == 0 && v.members == 0 {
		delete(g.versions, v.id)
	}
}

// update writes the group's own record with a change.
func (g *Group) update(op *membership.Op, change func(*groupRecord)) {
	next := g.groupRecord
	change(&next)
	if v := g.versions[next.Current]; v != nil && next.Current != g.Current && g.cluster.Upgraded() {
		layout := v.layout
		layout.Since, layout.Replaced = op.Now.UnixMilli(), g.Current
		write(op, layoutType, string(v.id), layout)
	}
	write(op, groupType, "", next)
}
