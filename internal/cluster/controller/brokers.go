package controller

import (
	"cmp"
	"encoding/binary"
	"log/slog"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/cluster/metadata"
	"github.com/millrace-io/millrace/internal/config"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// ProducerIDBlock is the number of producer ids in one grant.
const ProducerIDBlock = 1000

// session is a live lease, and all else about a broker that is not in the log.
type session struct {
	lastContact time.Time
	applied     protocol.Offset
	// shutdownOffset is where a departing broker's leaderships were handed over.
	shutdownOffset protocol.Offset
}

func (m *machine) renew(id int32, applied protocol.Offset) *session {
	s := m.sessions[id]
	if s == nil {
		s = &session{shutdownOffset: -1}
		m.sessions[id] = s
	}
	s.lastContact, s.applied = m.now, applied
	return s
}

func (m *machine) expireSessions() {
	var expired []int32
	for id, s := range m.sessions {
		if m.now.Sub(s.lastContact) >= m.sessionTimeout {
			expired = append(expired, id)
		}
	}
	// The broker heard from last stays in the ISRs longest.
	slices.SortFunc(expired, func(a, b int32) int {
		return cmp.Or(m.sessions[a].lastContact.Compare(m.sessions[b].lastContact), cmp.Compare(a, b))
	})
	for _, id := range expired {
		m.endSession(id, "no heartbeat within broker.session.timeout.ms")
	}
}

// unreachable gives up on a broker whose process is gone. Its last heartbeat may
// still be on the way, so only one that has seen this decision counts as life.
func (m *machine) unreachable(id int32) {
	before := m.image.Offset
	if m.endSession(id, "its port refuses connections"); m.image.Offset > before {
		m.goneAt[id] = m.image.Offset
	}
}

// endSession gives up on a broker. If it lives, its next heartbeat unfences it.
func (m *machine) endSession(id int32, reason string) {
	delete(m.sessions, id)
	if b := m.image.Broker(id); b != nil && !b.Fenced {
		m.report(slog.LevelWarn, "Fenced a broker", brokerAttr(id), slog.String("reason", reason))
		m.fence(id)
	}
}

func brokerAttr(id int32) slog.Attr { return slog.Int("broker", int(id)) }

func (m *machine) amend(id int32, change func(*metadata.Broker)) {
	b := *m.image.Broker(id)
	change(&b)
	m.write(metadata.Record{Broker: &b})
}

func (m *machine) fence(id int32) {
	m.evict(id, intact)
	m.amend(id, func(b *metadata.Broker) { b.Fenced = true })
}

func (m *machine) unfence(id int32) {
	m.report(slog.LevelDebug, "Unfenced a broker", brokerAttr(id))
	m.amend(id, func(b *metadata.Broker) { b.Fenced = false })
	m.electLeaderless()
	m.widenInternalTopics()
}

func (m *machine) register(req *kmsg.BrokerRegistrationRequest) (epoch int64, err error) {
	if req.ClusterID != m.image.ClusterID.String() {
		return -1, protocol.Errorf(kerr.InconsistentClusterID,
			"node %d belongs to cluster %q, and this is cluster %s; give it an empty data directory or its own cluster's voters",
			req.BrokerID, req.ClusterID, m.image.ClusterID)
	}
	next, old := registration(req), m.image.Broker(req.BrokerID)
	repeated := old != nil && old.Incarnation == next.Incarnation
	sameDisk := old != nil && len(next.Directories) > 0 && old.Directories[0] == next.Directories[0]
	// The directory's lock shows that the process which last held it is gone.
	tags := protocol.RegistrationTagsOf(req)
	successor := sameDisk && tags.Predecessor == old.Incarnation
	if m.sessions[next.ID] != nil && !repeated && !successor {
		return -1, protocol.Errorf(kerr.DuplicateBrokerRegistration,
			"another live process is registered as node %d; stop it, or give this one its own node.id", next.ID)
	}
	if err := cmp.Or(m.checkRegistration(next), m.checkFeatures(next)); err != nil {
		return -1, err
	}

	if next.Newcomer = m.image.ClusterVersion() >= metadata.Version2; old != nil {
		next.Newcomer = old.Newcomer
	}
	if d := m.image.Drain(next.ID); d != nil && d.Directory != next.Directories[0] {
		m.write(metadata.Record{Drain: &metadata.Drain{Broker: next.ID}}) // Another node has the id now.
	}
	if repeated {
		next.Epoch, next.Fenced = old.Epoch, old.Fenced
		next.InControlledShutdown, next.DirectoryFailed = old.InControlledShutdown, old.DirectoryFailed
		if !next.Equal(old) {
			m.write(metadata.Record{Broker: next})
		}
		return next.Epoch, nil
	}
	logs, doubts := wiped, map[protocol.UUID]bool{}
	switch {
	case !sameDisk:
	case tags.Vouches, !tags.Checked && req.PreviousBrokerEpoch == old.Epoch:
		logs = intact
	case m.image.ClusterVersion() < metadata.Version2:
		logs = unflushed
	}
	for _, id := range tags.Doubts {
		doubts[id] = true
	}
	delete(m.sessions, next.ID)
	m.evictDoubting(next.ID, logs, doubts)
	next.Epoch = int64(m.image.Offset) + 1
	m.write(metadata.Record{Broker: next})
	m.report(slog.LevelDebug, "Registered a broker", brokerAttr(next.ID),
		slog.Int64("epoch", next.Epoch), slog.Bool("clean", logs == intact))
	return next.Epoch, nil
}

func registration(req *kmsg.BrokerRegistrationRequest) *metadata.Broker {
	b := &metadata.Broker{ID: req.BrokerID, Incarnation: req.IncarnationID, Fenced: true}
	if req.Rack != nil {
		b.Rack = *req.Rack
	}
	for _, l := range req.Listeners {
		b.Listeners = append(b.Listeners,
			metadata.Listener{Name: l.Name, Host: l.Host, Port: l.Port, Protocol: config.SecurityProtocol(l.SecurityProtocol)})
	}
	for _, f := range req.Features {
		b.Features = append(b.Features, metadata.FeatureRange{Name: f.Name, Min: f.MinSupportedVersion, Max: f.MaxSupportedVersion})
	}
	for _, dir := range req.LogDirs {
		b.Directories = append(b.Directories, dir)
	}
	return b
}

// maxRegistrationItems bounds each list of a registration.
const maxRegistrationItems = 256

func (m *machine) checkRegistration(b *metadata.Broker) error {
	invalid := func(fault string) error {
		return protocol.Errorf(kerr.InvalidRegistration, "the registration of node %d %s", b.ID, fault)
	}
	switch {
	case b.ID < 0:
		return invalid("has a negative id; set node.id to 0 or more")
	case len(b.Directories) == 0:
		return invalid("names no data directory")
	case max(len(b.Directories), len(b.Listeners), len(b.Features)) > maxRegistrationItems:
		return invalid("has too many directories, listeners or features")
	case slices.ContainsFunc(b.Listeners, func(l metadata.Listener) bool { return l.Protocol < 0 || l.Protocol > config.SASLSSL }):
		return invalid("has a listener with an unknown security protocol")
	}
	for i, dir := range b.Directories {
		// Kafka reserves the hundred lowest ids.
		if reserved := binary.BigEndian.Uint64(dir[:8]) == 0 && binary.BigEndian.Uint64(dir[8:]) < 100; reserved {
			return invalid("has a reserved directory id")
		}
		if slices.Contains(b.Directories[:i], dir) {
			return invalid("names a directory twice")
		}
		for other := range m.image.Brokers() {
			if other.ID != b.ID && slices.Contains(other.Directories, dir) {
				return protocol.Errorf(kerr.InvalidRegistration,
					"node %d has the data directory of node %d, or a copy; give it an empty one", b.ID, other.ID)
			}
		}
	}
	return nil
}

func (m *machine) unregister(id int32) error {
	if m.image.Broker(id) == nil {
		return protocol.Errorf(kerr.BrokerIDNotRegistered, "no broker is registered with id %d", id)
	}
	delete(m.sessions, id)
	m.evict(id, intact)
	m.write(metadata.Record{RemoveBroker: &id})
	m.report(slog.LevelInfo, "Unregistered a broker", brokerAttr(id))
	return nil
}

func (m *machine) checkEpoch(id int32, epoch int64) error {
	switch b := m.image.Broker(id); {
	case b == nil:
		return protocol.Errorf(kerr.StaleBrokerEpoch, "node %d is not registered; restart it to register again", id)
	case b.Epoch != epoch:
		return protocol.Errorf(kerr.StaleBrokerEpoch, "node %d is registered with epoch %d, not %d", id, b.Epoch, epoch)
	default:
		return nil
	}
}

// BrokerStatus is the answer to a heartbeat.
type BrokerStatus struct {
	CaughtUp, Fenced, ShouldShutDown bool
}

func (m *machine) heartbeat(req *kmsg.BrokerHeartbeatRequest) (BrokerStatus, error) {
	id := req.BrokerID
	if err := m.checkEpoch(id, req.BrokerEpoch); err != nil {
		return BrokerStatus{Fenced: true}, err
	}
	if at, gone := m.goneAt[id]; gone && req.BrokerEpoch < int64(at) && req.CurrentMetadataOffset < int64(at) {
		return BrokerStatus{CaughtUp: req.CurrentMetadataOffset >= req.BrokerEpoch, Fenced: true, ShouldShutDown: req.WantShutdown}, nil
	}
	delete(m.goneAt, id)
	s := m.renew(id, protocol.Offset(req.CurrentMetadataOffset))
	b := m.image.Broker(id)
	failed := func(dir [16]byte) bool { return slices.Contains(b.Directories, dir) }
	if !b.DirectoryFailed && slices.ContainsFunc(req.OfflineLogDirs, failed) {
		m.report(slog.LevelError, "A broker's data directory failed", brokerAttr(id))
		m.evict(id, intact)
		m.amend(id, func(b *metadata.Broker) { b.DirectoryFailed = true })
	}

	status := BrokerStatus{CaughtUp: req.CurrentMetadataOffset >= b.Epoch}
	switch {
	case b.Fenced:
		status.ShouldShutDown = req.WantShutdown
		if status.CaughtUp && !req.WantShutdown && !req.WantFence {
			m.unfence(id)
		}
	case b.InControlledShutdown:
		if status.ShouldShutDown = !m.leadsAny(id) && m.allApplied(s.shutdownOffset); status.ShouldShutDown {
			m.fence(id)
		}
	case req.WantShutdown && !req.WantFence && m.leadsAny(id):
		m.report(slog.LevelDebug, "Handing over a departing broker's partitions", brokerAttr(id))
		m.evict(id, intact)
		m.amend(id, func(b *metadata.Broker) { b.InControlledShutdown = true })
		s.shutdownOffset = m.image.Offset
	case req.WantShutdown || req.WantFence:
		status.ShouldShutDown = req.WantShutdown
		m.fence(id)
	}
	status.Fenced = m.image.Broker(id).Fenced
	return status, nil
}

func (m *machine) leadsAny(id int32) bool {
	for t := range m.image.Topics() {
		if slices.ContainsFunc(t.Partitions, func(p *metadata.Partition) bool { return p.Leader == id }) {
			return true
		}
	}
	return false
}

// allApplied reports whether no active broker could still send a client to a
// leader from before offset.
func (m *machine) allApplied(offset protocol.Offset) bool {
	for id, s := range m.sessions {
		if s.applied < offset && m.image.Broker(id).Active() {
			return false
		}
	}
	return true
}

func (m *machine) allocateProducerIDs(id int32, epoch int64) (first int64, err error) {
	if err := m.checkEpoch(id, epoch); err != nil {
		return -1, err
	}
	first = m.image.NextProducerID
	m.write(metadata.Record{NextProducerID: new(first + ProducerIDBlock)})
	return first, nil
}
