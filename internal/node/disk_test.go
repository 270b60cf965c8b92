package node_test

import (
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/storage/vfs"
	"github.com/millrace-io/millrace/internal/wire/batch"
)

// A leader whose disk fails every call gives way, as a killed one does.
func TestLeaderWithADeadDiskGivesWay(t *testing.T) {
	bubble(t, 3, func(c rig) {
		c.create("t", []int32{2, 1, 3})
		c.fill(2, "t", 1, 1)
		c.Disk(2).Inject(func(vfs.Op, string) error { return syscall.EIO })
		c.expectWritesToResume(2)
	})
}

// A leader whose disk is full gives way to a replica that has room.
func TestLeaderWithAFullDiskGivesWay(t *testing.T) {
	bubble(t, 3, func(c rig) {
		c.create("t", []int32{2, 1, 3})
		c.fill(2, "t", 1, 1)
		c.Disk(2).SetCapacity(0)
		c.expectWritesToResume(2)
	})
}

// A follower whose disk fails every call holds writes up no longer than a silent machine does.
func TestFollowerWithADeadDiskLeavesAtOnce(t *testing.T) {
	bubble(t, 3, func(c rig) {
		c.create("t", []int32{1, 2, 3})
		c.fill(1, "t", 1, 1)
		c.Disk(3).Inject(func(vfs.Op, string) error { return syscall.EIO })
		began := time.Now()
		for c.put(1, "t", "k", nil) != nil && time.Since(began) < time.Minute {
			time.Sleep(100 * time.Millisecond)
		}
		if took := time.Since(began); took > 10*time.Second {
			c.t.Errorf("writes pause for %v", took)
		}
	})
}

func (c rig) expectWritesToResume(faulty int32) {
	c.t.Helper()
	var err error
	for range 24 {
		if c.Node(faulty) != nil && c.Node(faulty).Err() != nil {
			c.Kill(faulty)
			time.Sleep(10 * time.Second)
		}
		if err = c.put(c.leader(1, "t"), "t", "k", nil); err == nil {
			return
		}
		time.Sleep(5 * time.Second)
	}
	c.t.Errorf("two minutes later node %d leads, and writes fail: %v", c.leader(1, "t"), err)
}

// A node with a full disk starts, and deleting a topic frees the space.
func TestFullDiskCanBeFreed(t *testing.T) {
	bubble(t, 1, func(c rig) {
		c.create("t", []int32{1})
		time.Sleep(time.Second)
		c.Disk(1).SetCapacity(1 << 20)
		for size := 1 << 16; size > 0; size /= 2 {
			for c.put(1, "t", "k", make([]byte, size)) == nil {
			}
		}
		remove := &kmsg.DeleteTopicsRequest{Version: 5, TimeoutMillis: 5000, TopicNames: []string{"t"}}
		_ = c.createWide("other", 1)
		if err := c.Node(1).Err(); err != nil {
			c.t.Errorf("the node stops: %v", err)
		}
		c.Kill(1)
		c.must(c.TryStart(c.t.Context(), 1))
		c.must(kerr.ErrorForCode(ask[*kmsg.DeleteTopicsResponse](c, 1, remove).Topics[0].ErrorCode))
	})
}

// hang blocks the writes to a directory until the test ends.
func (c rig) hang(id int32, dir string) {
	c.Disk(id).Inject(func(op vfs.Op, name string) error {
		if op == vfs.OpWrite && strings.Contains(name, dir) {
			<-c.t.Context().Done()
		}
		return nil
	})
	c.must(c.Dial(id).Send(produceRequest(new(batch.Builder), "t", "k", nil)))
	time.Sleep(500 * time.Millisecond)
}

// A leader whose write has hung for longer than replica.lag.time.max.ms gives way.
func TestLeaderWithAHungDiskGivesWay(t *testing.T) {
	bubble(t, 3, func(c rig) {
		c.Start(4, "listeners=PLAINTEXT://node4:9092")
		c.create("t", []int32{4, 1, 2})
		c.fill(4, "t", 1, 1)
		c.hang(4, "/data/")
		for began := time.Now(); c.leader(1, "t") == 4; time.Sleep(time.Second) {
			if time.Since(began) > 50*time.Second {
				c.t.Fatal("the node still leads after 50 s")
			}
		}
	})
}

// One partition's slow write does not keep its node from learning of other topics.
func TestSlowWriteDoesNotHoldUpMetadata(t *testing.T) {
	bubble(t, 3, func(c rig) {
		dir := c.create("t", []int32{2, 3, 1})
		c.fill(2, "t", 1, 1)
		c.hang(2, dir)
		ask[kmsg.Response](c, 1, &kmsg.IncrementalAlterConfigsRequest{Version: 1, Resources: []kmsg.IncrementalAlterConfigsRequestResource{{
			ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: "t",
			Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{{Name: "retention.ms", Value: new("1000000")}}}}})
		c.create("fresh", []int32{1})
		time.Sleep(4 * time.Second)
		if err := kerr.ErrorForCode(c.topic(2, "fresh").ErrorCode); err != nil {
			c.t.Errorf("4 s after an unrelated topic was created: %v", err)
		}
	})
}

// Both partitions go from node 1 to node 2 through one fetcher.
func TestAHungPartitionHoldsUpNoOtherOfItsFetcher(t *testing.T) {
	for _, hung := range []int32{1, 2} {
		bubble(t, 3, func(c rig) {
			dir := c.create("t", []int32{1, 2})
			c.create("other", []int32{1, 2})
			c.fill(1, "t", 1, 1)
			c.Disk(hung).Inject(func(op vfs.Op, name string) error {
				if op == vfs.OpWrite && strings.Contains(name, dir) {
					<-c.t.Context().Done()
				}
				return nil
			})
			c.must(c.Dial(1).Send(produceRequest(new(batch.Builder), "t", "k", nil)))
			began := time.Now()
			if c.fill(1, "other", 20, 1); time.Since(began) > time.Second {
				c.t.Errorf("with the disk of node %d hung, the other partition's writes took %v", hung, time.Since(began))
			}
			time.Sleep(20 * time.Second)
			if p := c.topic(3, "t").Partitions[0]; len(p.ISR) != 1 || p.Leader == hung {
				c.t.Errorf("node %d leads, and in sync are %v", p.Leader, p.ISR)
			}
		})
	}
}

func TestAReplicaWhoseSyncFailedComesBackWithAllThatItAcknowledged(t *testing.T) {
	bubble(t, 1, func(c rig) {
		c.create("t", []int32{1})
		time.Sleep(time.Second)
		c.fill(1, "t", 10, 1) // These are only in the journal and the cache.
		c.Disk(1).Inject(func(op vfs.Op, name string) error {
			if op == vfs.OpSync && isPartitionFile(name) {
				return syscall.EIO
			}
			return nil
		})
		time.Sleep(time.Minute)
		if err := c.put(1, "t", "k", nil); !kerr.IsRetriable(err) {
			c.t.Errorf("a write gets %v", err)
		}
		c.Disk(1).Inject(nil)
		time.Sleep(time.Minute)
		c.fill(1, "t", 1, 1)
		c.expectRecords(1, "t", 11)
	})
}
