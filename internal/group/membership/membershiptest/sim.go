// Package membershiptest runs one group on simulated time, without the rest of
// the coordinator.
package membershiptest

import (
	"crypto/sha256"
	"fmt"
	"iter"
	"log/slog"
	"maps"
	"slices"
	"testing"

	"github.com/millrace-io/millrace/internal/config"
	"github.com/millrace-io/millrace/internal/coordinator"
	"github.com/millrace-io/millrace/internal/coordinator/coordinatortest"
	"github.com/millrace-io/millrace/internal/group/membership"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// Cluster is metadata that a test changes between operations.
type Cluster struct {
	Settings *config.Values
	topics   map[string]membership.Topic
	version  int64
}

// SetTopic creates or grows a topic.
func (c *Cluster) SetTopic(name string, partitions int32) membership.Topic {
	c.version++
	topic, ok := c.topics[name]
	if !ok {
		sum := sha256.Sum256(fmt.Append(nil, c.version))
		topic = membership.Topic{Name: name, ID: protocol.UUID(sum[:16])}
	}
	topic.Partitions = partitions
	if c.topics == nil {
		c.topics = map[string]membership.Topic{}
	}
	c.topics[name] = topic
	return topic
}

// DeleteTopic removes a topic.
func (c *Cluster) DeleteTopic(name string) {
	c.version++
	delete(c.topics, name)
}

// Set overrides a broker setting.
func (c *Cluster) Set(name, value string) {
	c.version++
	c.Settings = c.Settings.With(config.Static, map[string]string{name: value})
}

// Version implements membership.Metadata.
func (c *Cluster) Version() int64 { return c.version }

// GroupSettings implements membership.Metadata.
func (c *Cluster) GroupSettings(string) *config.Values { return c.Settings }

// Topic implements membership.Metadata.
func (c *Cluster) Topic(name string) (membership.Topic, bool) {
	topic, ok := c.topics[name]
	return topic, ok
}

// TopicByID implements membership.Metadata.
func (c *Cluster) TopicByID(id protocol.UUID) (membership.Topic, bool) {
	for _, topic := range c.topics {
		if topic.ID == id {
			return topic, true
		}
	}
	return membership.Topic{}, false
}

// Topics implements membership.Metadata.
func (c *Cluster) Topics() iter.Seq[membership.Topic] {
	return func(yield func(membership.Topic) bool) {
		for _, name := range slices.Sorted(maps.Keys(c.topics)) {
			if !yield(c.topics[name]) {
				return
			}
		}
	}
}

// GroupID is the id of the simulated group.
const GroupID = "g"

// Host is a machine that holds one group.
type Host[G membership.Group] struct {
	Group   G
	cluster *Cluster
}

// Apply implements coordinator.Machine.
func (h *Host[G]) Apply(raw coordinator.Record, _ int64) error {
	_, r, err := membership.DecodeRecord(raw)
	if err != nil {
		return err
	}
	return h.Group.Apply(r)
}

// Loaded implements coordinator.Machine.
func (h *Host[G]) Loaded(op *coordinator.Op) {
	if h.Group.Exists() {
		h.Group.Loaded(membership.NewOp(op, h, GroupID))
	}
}

// EndTransaction implements coordinator.Machine.
func (h *Host[G]) EndTransaction(int64, bool) {}

// MetadataChanged implements coordinator.Machine.
func (h *Host[G]) MetadataChanged(*coordinator.Op) {}

// Metadata implements membership.Host.
func (h *Host[G]) Metadata() membership.Metadata { return h.cluster }

// Logger implements membership.Host.
func (h *Host[G]) Logger() *slog.Logger { return slog.New(slog.DiscardHandler) }

// Current implements membership.Host.
func (h *Host[G]) Current(string) membership.Group { return h.Group }

// Sim is a group, its log and its cluster.
type Sim[G membership.Group] struct {
	*coordinatortest.Sim[*Host[G]]
	Cluster *Cluster
}

// New starts with a group that does not exist yet, and no topics.
func New[G membership.Group](t testing.TB, fresh func() G) *Sim[G] {
	cluster := &Cluster{}
	return &Sim[G]{coordinatortest.New(t, func() *Host[G] { return &Host[G]{fresh(), cluster} }), cluster}
}

// Group returns the live group, which Reload replaces.
func (s *Sim[G]) Group() G { return s.Machine.Group }

// Do runs an operation on the group.
func (s *Sim[G]) Do(operation func(G, *membership.Op)) {
	s.Sim.Do(func(op *coordinator.Op) { operation(s.Group(), membership.NewOp(op, s.Machine, GroupID)) })
}
