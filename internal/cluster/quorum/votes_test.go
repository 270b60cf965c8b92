package quorum_test

import (
	"context"
	"testing"
	"time"

	"github.com/millrace-io/millrace/internal/cluster/metadata"
)

func (c *cluster) changeVote(of *machine, withheld bool) {
	c.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
	defer cancel()
	leader := c.leader()
	record := func(_ context.Context, vote metadata.Vote) error {
		return leader.Propose(leader.leading(), []metadata.Record{{Vote: &vote}})
	}
	if err := leader.ChangeVote(ctx, metadata.Vote{Node: of.id, Withheld: withheld}, of.directory, record); err != nil {
		c.t.Fatalf("changing the vote of %s: %v", of.name, err)
	}
}

// loseLeaderAfter delays the leader's letters, and loses those that are on their way when it dies.
func (c *cluster) loseLeaderAfter(change func()) {
	c.t.Helper()
	leader := c.leader()
	for _, m := range c.others(leader) {
		c.fabric.Delay(leader.name, m.name, 3*electionTimeout/10)
	}
	change()
	leader.isolate()
	leader.kill()
}

func TestAnAddedVoteOutlivesTheLeader(t *testing.T) {
	withCluster(t, 3, func(_ *testing.T, c *cluster) {
		c.start()
		third := c.others(c.leader())[0]
		c.changeVote(third, true)
		c.loseLeaderAfter(func() { c.changeVote(third, false) })
		c.write(1)
	})
}

func TestARemovalOutlivesTheLeader(t *testing.T) {
	withCluster(t, 4, func(_ *testing.T, c *cluster) {
		c.start()
		fourth := c.others(c.leader())[0]
		fourth.kill()
		c.loseLeaderAfter(func() { c.changeVote(fourth, true) })
		c.write(1)
	})
}

func TestAChangeOfVoteDoesNotWaitForADeadVoter(t *testing.T) {
	withCluster(t, 5, func(_ *testing.T, c *cluster) {
		c.start()
		followers := c.others(c.leader())
		followers[0].isolate()
		c.changeVote(followers[1], true)
		c.changeVote(followers[1], false)
	})
}
