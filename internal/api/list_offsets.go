package api

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/auth"
	"github.com/millrace-io/millrace/internal/replica"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// listOffsetsNotAvailable is the first version to know OFFSET_NOT_AVAILABLE.
const listOffsetsNotAvailable = 5

// knowsTimestamp reports whether a version of ListOffsets can ask for a timestamp.
func knowsTimestamp(version int16, timestamp int64) bool {
	switch timestamp {
	case replica.LargestTime:
		return version >= 7
	case replica.EarliestLocal:
		return version >= 8
	case replica.LatestTiered:
		return version >= 9
	case replica.EarliestPending:
		return version >= 11
	default:
		return timestamp >= replica.Earliest
	}
}

func (a *Partitions) listOffsets(c *Call, req *kmsg.ListOffsetsRequest) *kmsg.ListOffsetsResponse {
	mentions := map[replica.Ref]int{}
	for _, t := range req.Topics {
		for _, p := range t.Partitions {
			mentions[replica.Ref{Topic: t.Topic, Partition: p.Partition}]++
		}
	}
	resp := kmsg.NewPtrListOffsetsResponse()
	for _, t := range req.Topics {
		topic, refusal := kmsg.ListOffsetsResponseTopic{Topic: t.Topic}, c.Require(auth.Describe, auth.Topic(t.Topic))
		for _, p := range t.Partitions {
			answer := kmsg.ListOffsetsResponseTopicPartition{Partition: p.Partition, Timestamp: -1, Offset: -1, LeaderEpoch: -1}
			ref, err := replica.Ref{Topic: t.Topic, Partition: p.Partition}, refusal
			switch {
			case err != nil:
			case mentions[ref] > 1:
				err = kerr.InvalidRequest
			case !knowsTimestamp(req.Version, p.Timestamp):
				err = kerr.UnsupportedVersion
			default:
				err = a.listOffset(ref, &answer, replica.OffsetQuery{
					Timestamp: p.Timestamp, LeaderEpoch: protocol.LeaderEpoch(p.CurrentLeaderEpoch),
					Replica: req.ReplicaID, ReadCommitted: req.IsolationLevel == 1,
				})
			}
			if answer.ErrorCode = protocol.Code(err); answer.ErrorCode == kerr.OffsetNotAvailable.Code && req.Version < listOffsetsNotAvailable {
				answer.ErrorCode = kerr.LeaderNotAvailable.Code
			}
			topic.Partitions = append(topic.Partitions, answer)
		}
		resp.Topics = append(resp.Topics, topic)
	}
	return resp
}

func (a *Partitions) listOffset(ref replica.Ref, answer *kmsg.ListOffsetsResponseTopicPartition, query replica.OffsetQuery) error {
	p, err := a.Replicas.Find(ref, nil)
	if err != nil {
		return err
	}
	match, err := p.ListOffset(query)
	answer.Offset, answer.Timestamp, answer.LeaderEpoch = int64(match.Offset), match.Timestamp, int32(match.Epoch)
	return err
}
