package replica

import (
	"testing"
	"time"

	"github.com/millrace-io/millrace/internal/cluster/metadata"
)

func TestAFollowerThatJoinsBelowTheEndIsNotDroppedAtOnce(t *testing.T) {
	s, now := replicaSet{self: 1}, time.Now()
	s.update(now, &metadata.Partition{Leader: 1, Replicas: []int32{1, 2}, ISR: []int32{1}})
	s.follower(2).fetched(now, 1, 0, 5, 6)
	s.update(now, &metadata.Partition{Leader: 1, Replicas: []int32{1, 2}, ISR: []int32{1, 2}, PartitionEpoch: 1})
	if s.shrink(now, 6, time.Second) != nil {
		t.Error("it is dropped as it joins")
	}
	if s.shrink(now.Add(2*time.Second), 6, time.Second) == nil {
		t.Error("it stays, though it lags")
	}
}
