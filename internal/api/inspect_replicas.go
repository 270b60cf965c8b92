package api

import (
	"time"

	"github.com/millrace-io/millrace/internal/admin/inspect"
	"github.com/millrace-io/millrace/internal/auth"
	"github.com/millrace-io/millrace/internal/storage/commitlog"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

func (a *Inspect) node(c *Call) (*inspect.NodeStatus, error) {
	if err := c.Require(auth.Describe, auth.Cluster); err != nil {
		return nil, err
	}
	status, counters := a.Status(), &a.Replicas.Counters
	status.ClusterVersion, status.Repairs = int32(a.Streams.Image().ClusterVersion()), counters.Repairs.Load()
	if at := counters.ScrubbedAt.Load(); at > 0 {
		status.Scrubbed = time.UnixMilli(at)
	}
	for _, t := range a.Replicas.Troubles() {
		if !c.Allowed(auth.Describe, auth.Topic(t.Topic)) {
			continue
		}
		if status.TroubleCount++; status.TroubleCount <= inspect.MaxTroubles {
			status.Troubles = append(status.Troubles, inspect.Trouble{
				Topic: t.Topic, Partition: t.Partition, Health: t.Health.String(), Cause: t.Cause, Leads: t.Leads,
				Unreadable: offsetRanges(t.Unreadable), Lost: offsetRanges(t.Lost),
			})
		}
	}
	return &status, nil
}

func offsetRanges(spans []commitlog.Span) (ranges []inspect.OffsetRange) {
	for _, s := range spans {
		if s.From < s.To {
			ranges = append(ranges, inspect.OffsetRange{First: int64(s.From), Last: int64(s.To - 1)})
		}
	}
	return ranges
}

// giveUp needs the right that DeleteRecords does and, for the coordinators' state, that of
// an operator.
func (a *Inspect) giveUp(c *Call, loss inspect.Loss) error {
	err := c.Require(auth.Delete, auth.Topic(loss.Topic))
	if protocol.IsInternalTopic(loss.Topic) {
		err = c.Require(auth.Alter, auth.Cluster)
	}
	if err != nil {
		return err
	}
	return a.Replicas.GiveUp(c.Context(), protocol.TopicPartition{Topic: loss.Topic, Partition: loss.Partition},
		commitlog.Span{From: protocol.Offset(loss.First), To: protocol.Offset(loss.Last + 1)})
}
