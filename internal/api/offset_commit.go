package api

import (
	"cmp"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/auth"
	"github.com/millrace-io/millrace/internal/config"
	"github.com/millrace-io/millrace/internal/group"
	"github.com/millrace-io/millrace/internal/group/membership"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

func (a *Groups) offsetCommit(c *Call, req *kmsg.OffsetCommitRequest) *kmsg.OffsetCommitResponse {
	commit := a.newOffsetCommit(c, c.Require(auth.Read, auth.Group(req.Group)), group.Commit{
		GroupID: req.Group, MemberID: req.MemberID, InstanceID: req.InstanceID, Epoch: req.Generation, Legacy: req.Version < 9,
	})
	if req.Version <= 4 && req.RetentionTimeMillis != -1 {
		commit.Retention = new(protocol.Millis(req.RetentionTimeMillis))
	}
	resp := &kmsg.OffsetCommitResponse{Topics: make([]kmsg.OffsetCommitResponseTopic, len(req.Topics))}
	for i, t := range req.Topics {
		rows := make([]kmsg.OffsetCommitResponseTopicPartition, len(t.Partitions))
		resp.Topics[i] = kmsg.OffsetCommitResponseTopic{Topic: t.Topic, TopicID: t.TopicID, Partitions: rows}
		commit.startTopic(t.Topic, t.TopicID, req.Version >= 10)
		for j, p := range t.Partitions {
			rows[j].Partition = p.Partition
			commit.add(p.Partition, p.Offset, p.LeaderEpoch, p.Metadata, &rows[j].ErrorCode)
		}
	}
	commit.send(func(code int16) int16 {
		if code == kerr.GroupIDNotFound.Code && req.Version < 9 {
			return kerr.IllegalGeneration.Code
		}
		return code
	})
	return resp
}

// offsetsToCommit gathers the partitions of a commit that pass their own checks,
// and then gives them all the group's answer.
type offsetsToCommit struct {
	group.Commit
	call        *Call
	service     *group.Service
	view        membership.Metadata
	maxMetadata int
	denied      error
	topic       membership.Topic
	topicErr    error
	codes       []*int16
}

func (a *Groups) newOffsetCommit(c *Call, denied error, commit group.Commit) *offsetsToCommit {
	return &offsetsToCommit{
		Commit: commit, call: c, service: a.Service, view: a.Service.Metadata(), denied: denied,
		maxMetadata: int(config.OffsetMetadataMaxBytes.Get(a.Service.Settings())),
	}
}

func (o *offsetsToCommit) startTopic(name string, id protocol.UUID, byID bool) {
	o.topic, o.topicErr = groupTopic(o.call, o.view, auth.Read, name, id, byID)
}

func (o *offsetsToCommit) add(partition int32, offset int64, leaderEpoch int32, metadata *string, code *int16) {
	if err := cmp.Or(o.denied, o.topicErr, checkGroupPartition(o.topic, partition)); err != nil {
		*code = protocol.Code(err)
		return
	}
	text := ""
	if metadata != nil {
		text = *metadata
	}
	if len(text) > o.maxMetadata {
		*code = kerr.OffsetMetadataTooLarge.Code
		return
	}
	o.codes = append(o.codes, code)
	o.Offsets = append(o.Offsets, group.Offset{
		TopicPartition: protocol.TopicPartition{Topic: o.topic.Name, Partition: partition}, TopicID: o.topic.ID,
		Offset: protocol.Offset(offset), LeaderEpoch: protocol.LeaderEpoch(leaderEpoch), Metadata: text,
	})
}

// send commits, and answers with the code as the request's version spells it.
func (o *offsetsToCommit) send(spell func(code int16) int16) {
	if len(o.Offsets) == 0 {
		return
	}
	answer := spell(protocol.Code(o.service.CommitOffsets(o.call.Context(), &o.Commit)))
	for _, code := range o.codes {
		*code = answer
	}
}
