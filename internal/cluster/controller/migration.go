package controller

import (
	"context"
	"fmt"
	"log/slog"
	"math"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/cluster/metadata"
	"github.com/millrace-io/millrace/internal/cluster/peer"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// producerIDHeadroom is how many more ids a source can issue before ours move again.
const producerIDHeadroom = 1 << 32

// Copy records a step of a migration, and returns the problems of its parts.
func (c *Controller) Copy(ctx context.Context, req *peer.CopyRequest) ([]string, error) {
	return decide(ctx, c, creationQueue, withinLimit(func(m *machine) ([]string, error) { return m.copy(req) }))
}

func (m *machine) copy(req *peer.CopyRequest) (problems []string, err error) {
	switch present := m.image.Migration; {
	case m.image.ClusterVersion() < metadata.Version2:
		return nil, protocol.Errorf(kerr.InvalidRequest, "a node of an earlier release could not take part in a migration; finish the upgrade first")
	case present == nil && req.End:
		return nil, nil // A repeat.
	case req.Migration != nil && len(req.Migration.Source) == 0:
		return nil, protocol.Errorf(kerr.InvalidRequest, "the migration has no source")
	case req.End && m.outlasting(req) != nil:
		return nil, protocol.Errorf(kerr.InvalidRequest, "the copy of %q began meanwhile; run the command again", m.outlasting(req).Name)
	case present == nil && (!req.Begin || req.Migration == nil), present != nil && present.StartedMs != req.StartedMs:
		return nil, protocol.Errorf(kerr.InvalidRequest, "the migration has ended or been replaced; see `millrace migrate status`")
	case req.ProducerID != nil && *req.ProducerID > math.MaxInt64-2*producerIDHeadroom:
		return nil, protocol.Errorf(kerr.InvalidRequest, "the source has producer id %d, which leaves none above it; choose topics without that producer", *req.ProducerID)
	case req.Migration != nil:
		next := *req.Migration
		if present != nil {
			next.MovedTopics, next.MovedGroups = union(next.MovedTopics, present.MovedTopics), union(next.MovedGroups, present.MovedGroups)
		}
		m.write(metadata.Record{Migration: &next})
	}
	if id := req.ProducerID; id != nil && *id >= m.image.ProducerIDFloor {
		floor := max(*id, m.image.NextProducerID) + producerIDHeadroom
		m.write(metadata.Record{ProducerIDFloor: &floor}, metadata.Record{NextProducerID: &floor})
	}
	m.raiseEpochs(req.Epochs)
	for _, t := range req.Topics {
		if err := m.copyTopic(t); err != nil {
			problems = append(problems, fmt.Sprintf("topic %q: %s", t.Name, *protocol.Message(err)))
		}
	}
	for _, id := range req.Discard {
		if t := m.image.TopicByID(id); t != nil && t.Copy.Phase == metadata.Copying {
			m.write(metadata.Record{RemoveTopic: &id})
			m.report(slog.LevelInfo, "Deleted a copy", slog.String("topic", t.Name))
		}
	}
	for group, overrides := range req.Groups {
		m.setOverrides(metadata.Resource{Type: metadata.GroupResource, Name: group}, overrides)
	}
	var acls []metadata.Record
	for _, acl := range req.AddACLs {
		acls = append(acls, metadata.Record{ACL: &acl})
	}
	for _, acl := range req.RemoveACLs {
		acls = append(acls, metadata.Record{RemoveACL: &acl})
	}
	m.writeEach(acls)
	for _, open := range req.Open {
		if t := m.image.TopicByID(open.TopicID); t != nil && t.Copy.Phase == metadata.Copying {
			m.write(enterPhase(t, metadata.Copy{Phase: metadata.Moved, SourceID: t.Copy.SourceID}, open.Epoch)...)
		}
	}
	if req.End {
		for t := range m.image.Topics() {
			if t.Copy.Phase == metadata.Claimed {
				m.write(enterPhase(t, metadata.Copy{}, 0)...)
			}
		}
		m.write(metadata.Record{Migration: &metadata.Migration{}})
	}
	return problems, nil
}

// outlasting returns a copy that a step neither opens nor discards, or nil.
func (m *machine) outlasting(req *peer.CopyRequest) *metadata.Topic {
	ending := map[protocol.UUID]bool{}
	for _, id := range req.Discard {
		ending[id] = true
	}
	for _, open := range req.Open {
		ending[open.TopicID] = true
	}
	for t := range m.image.Topics() {
		if t.Copy.Phase == metadata.Copying && !ending[t.ID] {
			return t
		}
	}
	return nil
}

func union(a, b []string) []string {
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(a, b))))
}

func (m *machine) raiseEpochs(wanted []peer.EpochAbove) {
	var records []metadata.Record
	for _, w := range wanted {
		t := m.image.TopicByID(w.TopicID)
		if p := t.Partition(w.Partition); p != nil && p.LeaderEpoch <= w.Epoch && w.Epoch < math.MaxInt32-1 && t.Copy.Phase == metadata.Copying {
			records = append(records, atEpoch(t.ID, w.Partition, *p, w.Epoch+1))
		}
	}
	m.writeEach(records)
}

func atEpoch(topic protocol.UUID, index int32, p metadata.Partition, epoch protocol.LeaderEpoch) metadata.Record {
	p.LeaderEpoch, p.PartitionEpoch = epoch, p.PartitionEpoch+1
	return metadata.Record{Partition: &metadata.PartitionRecord{TopicID: topic, Index: index, State: &p}}
}

// enterPhase also gives all the topic's partitions one new leader epoch, which is above the given one.
func enterPhase(t *metadata.Topic, next metadata.Copy, epoch protocol.LeaderEpoch) []metadata.Record {
	for _, p := range t.Partitions {
		epoch = max(epoch, p.LeaderEpoch)
	}
	if epoch++; next.Phase == metadata.Moved {
		next.MovedAt = epoch
	}
	records := []metadata.Record{{Copy: &metadata.CopyRecord{TopicID: t.ID, Copy: next}}}
	for i, p := range t.Partitions {
		records = append(records, atEpoch(t.ID, int32(i), *p, epoch))
	}
	return records
}

func (m *machine) copyTopic(want peer.TopicToCopy) error {
	t := m.image.Topic(want.Name)
	switch _, moved := slices.BinarySearch(m.image.Migration.MovedTopics, want.Name); {
	case moved:
		return nil
	case t == nil && want.Copy.Phase == metadata.Copying:
		return m.createCopy(want)
	case t == nil || t.ID != want.ID || t.Copy.Phase != want.Was:
		return nil // The caller will see what has changed.
	case t.Copy != want.Copy:
		m.write(enterPhase(t, want.Copy, want.Epoch)...)
	}
	if want.Copy.Phase != metadata.Copying {
		return nil
	}
	m.setOverrides(metadata.Resource{Type: metadata.TopicResource, Name: t.Name}, want.Overrides)
	added := min(want.Partitions-int32(len(t.Partitions)), MaxNewPartitions)
	if added <= 0 {
		return nil
	}
	assignment, err := m.furtherAssignment(t, kmsg.CreatePartitionsRequestTopic{Topic: t.Name, Count: int32(len(t.Partitions)) + added})
	if err == nil {
		m.write(m.newPartitions(t, assignment, false)...)
	}
	return err
}

// createCopy writes one batch, so that no client finds the topic open to writes.
func (m *machine) createCopy(want peer.TopicToCopy) error {
	asked := kmsg.CreateTopicsRequestTopic{Topic: want.Name, NumPartitions: min(want.Partitions, MaxNewPartitions), ReplicationFactor: unchosen}
	for name, value := range want.Overrides {
		asked.Configs = append(asked.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: name, Value: &value})
	}
	created, records, err := m.planTopic(asked)
	if err != nil {
		return err
	}
	for _, r := range records {
		if r.Partition != nil {
			r.Partition.State.LeaderEpoch = want.Epoch + 1
		}
	}
	m.write(append(records, metadata.Record{Copy: &metadata.CopyRecord{TopicID: created.ID, Copy: want.Copy}})...)
	return nil
}
