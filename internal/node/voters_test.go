package node_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/cluster/metadata"
	"github.com/millrace-io/millrace/internal/storage/vfs"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

func (c rig) directory(id int32) protocol.UUID {
	q := describeQuorum(c.Dial(c.IDs()[0]), 2)
	for _, r := range slices.Concat(q.CurrentVoters, q.Observers) {
		if r.ReplicaID == id {
			return r.ReplicaDirectoryID
		}
	}
	return protocol.NewUUID()
}

func (c rig) removeVoter(via, id int32) error {
	resp := ask[*kmsg.RemoveRaftVoterResponse](c, via, &kmsg.RemoveRaftVoterRequest{VoterID: id, VoterDirectoryID: c.directory(id)})
	return protocol.FromWire(resp.ErrorCode, resp.ErrorMessage)
}

func (c rig) addVoter(via, id int32) error {
	resp := ask[*kmsg.AddRaftVoterResponse](c, via, &kmsg.AddRaftVoterRequest{Version: 1, TimeoutMillis: 30000, VoterID: id, VoterDirectoryID: c.directory(id)})
	return protocol.FromWire(resp.ErrorCode, resp.ErrorMessage)
}

func (c rig) expectVoters(want ...int32) {
	c.t.Helper()
	var got []int32
	for _, r := range describeQuorum(c.Dial(c.IDs()[0]), 2).CurrentVoters {
		got = append(got, r.ReplicaID)
	}
	if slices.Sort(want); !slices.Equal(got, want) {
		c.t.Fatalf("the voters are %v, want %v", got, want)
	}
}

func TestARemovedVoterStaysOutUntilItIsAdded(t *testing.T) {
	bubble(t, 3, func(c rig) {
		leader := describeQuorum(c.Dial(1), 2).LeaderID
		second, third := leader%3+1, (leader+1)%3+1
		c.must(c.removeVoter(second, leader))
		c.expectVoters(second, third)
		c.must(c.removeVoter(leader, leader))
		if restored, _ := metadata.DecodeSnapshot(c.Node(second).Image().EncodeSnapshot()); !restored.VoteWithheld(leader) {
			t.Error("a snapshot forgets the removal")
		}

		c.create("t", []int32{leader})
		c.must(c.put(leader, "t", "k", nil))
		for _, end := range []func(int32){c.Stop, c.Wipe} {
			end(leader)
			c.Start(leader)
			time.Sleep(20 * time.Second)
			c.expectVoters(second, third)
		}
		text, err := vfs.ReadFile(c.Disk(leader), "/data/meta.properties")
		if c.must(err); !strings.Contains(string(text), fmt.Sprintf("directory.id=%s\n", c.directory(leader))) {
			t.Errorf("Kafka's tool would read:\n%s", text)
		}
		c.must(c.addVoter(leader, leader))
		c.expectVoters(1, 2, 3)
		c.Kill(second)
		c.create("after", []int32{third})
	})
}

func TestADeadVoterIsRemovedAndNoRemovalCostsTheQuorum(t *testing.T) {
	bubble(t, 3, func(c rig) {
		refused := func(err error, want *kerr.Error) {
			c.t.Helper()
			if !errors.Is(err, want) {
				c.t.Errorf("got %v, want %s", err, want.Message)
			}
		}
		c.Start(4)
		refused(c.addVoter(1, 4), kerr.InvalidRequest)
		refused(c.addVoter(1, 9), kerr.InvalidRequest)
		refused(c.removeVoter(1, 4), kerr.VoterNotFound)
		refused(c.removeVoter(1, 9), kerr.VoterNotFound)
		foreign := &kmsg.RemoveRaftVoterRequest{ClusterID: new("other"), VoterID: 3, VoterDirectoryID: c.directory(3)}
		refused(kerr.ErrorForCode(ask[*kmsg.RemoveRaftVoterResponse](c, 1, foreign).ErrorCode), kerr.InconsistentClusterID)

		c.Kill(3)
		time.Sleep(5 * time.Second)
		refused(c.removeVoter(4, 2), kerr.InvalidRequest)
		c.must(c.removeVoter(4, 3))
		c.expectVoters(1, 2)
		refused(c.addVoter(1, 3), kerr.InvalidRequest)
		c.must(c.removeVoter(4, 2))
		refused(c.removeVoter(4, 1), kerr.InvalidRequest)

		c.Kill(2)
		c.Kill(1)
		c.Start(1)
		c.create("alone", []int32{1})
		c.Start(3) // Its own log still has it as a voter.
		time.Sleep(20 * time.Second)
		c.expectVoters(1)
	})
}
