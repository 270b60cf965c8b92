package api

import (
	"cmp"
	"errors"
	"path/filepath"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/auth"
	"github.com/millrace-io/millrace/internal/replica"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// logDir returns the data directory as tools name it.
func (a *Partitions) logDir() string {
	if absolute, err := filepath.Abs(a.Replicas.Dir()); err == nil {
		return absolute
	}
	return a.Replicas.Dir()
}

func (a *Partitions) describeLogDirs(c *Call, req *kmsg.DescribeLogDirsRequest) *kmsg.DescribeLogDirsResponse {
	resp := kmsg.NewPtrDescribeLogDirsResponse()
	if resp.ErrorCode = protocol.Code(c.Require(auth.Describe, auth.Cluster)); resp.ErrorCode != 0 {
		return resp
	}
	wanted := map[protocol.TopicPartition]bool{}
	for _, t := range req.Topics {
		for _, index := range t.Partitions {
			wanted[protocol.TopicPartition{Topic: t.Topic, Partition: index}] = true
		}
	}
	sizes := a.Replicas.Sizes(func(tp protocol.TopicPartition) bool { return req.Topics == nil || wanted[tp] })
	slices.SortFunc(sizes, func(x, y replica.Size) int {
		return cmp.Or(cmp.Compare(x.Topic, y.Topic), cmp.Compare(x.Partition, y.Partition))
	})

	dir := kmsg.DescribeLogDirsResponseDir{Dir: a.logDir(), TotalBytes: -1, UsableBytes: -1}
	if space, err := a.Replicas.Space(); err == nil {
		dir.TotalBytes, dir.UsableBytes = space.Total, space.Free
	}
	for i, size := range sizes {
		if i == 0 || size.Topic != sizes[i-1].Topic {
			dir.Topics = append(dir.Topics, kmsg.DescribeLogDirsResponseDirTopic{Topic: size.Topic})
		}
		topic := &dir.Topics[len(dir.Topics)-1]
		topic.Partitions = append(topic.Partitions, kmsg.DescribeLogDirsResponseDirTopicPartition{Partition: size.Partition, Size: size.Bytes})
	}
	resp.Dirs = append(resp.Dirs, dir)
	return resp
}

// alterReplicaLogDirs can only confirm a replica's place: a node has one directory.
func (a *Partitions) alterReplicaLogDirs(c *Call, req *kmsg.AlterReplicaLogDirsRequest) *kmsg.AlterReplicaLogDirsResponse {
	resp := kmsg.NewPtrAlterReplicaLogDirsResponse()
	for _, dir := range req.Dirs {
		refusal := c.Require(auth.Alter, auth.Cluster)
		if refusal == nil && filepath.Clean(dir.Dir) != a.logDir() {
			refusal = kerr.LogDirNotFound
		}
		for _, t := range dir.Topics {
			topic := kmsg.AlterReplicaLogDirsResponseTopic{Topic: t.Topic}
			for _, index := range t.Partitions {
				err := refusal
				if err == nil {
					_, err = a.Replicas.Find(replica.Ref{Topic: t.Topic, Partition: index}, nil)
				}
				if errors.Is(err, kerr.NotLeaderForPartition) {
					err = kerr.ReplicaNotAvailable // The tool retries this until a reassignment arrives.
				}
				topic.Partitions = append(topic.Partitions,
					kmsg.AlterReplicaLogDirsResponseTopicPartition{Partition: index, ErrorCode: protocol.Code(err)})
			}
			resp.Topics = append(resp.Topics, topic)
		}
	}
	return resp
}
