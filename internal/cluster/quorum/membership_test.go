package quorum_test

import (
	"fmt"
	"path/filepath"
	"testing"
	"time"

	"github.com/millrace-io/millrace/internal/storage/vfs"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

func TestFoundingInAnyOrder(t *testing.T) {
	for _, order := range [][]int32{{1, 2, 3}, {1, 3, 2}, {2, 1, 3}, {2, 3, 1}, {3, 1, 2}, {3, 2, 1}} {
		withCluster(t, 3, func(t *testing.T, c *cluster) {
			for _, id := range order[:2] {
				c.node(id).start()
				expectError(t, c.node(id).admission(10*time.Second), fmt.Sprintf("voter %d at", order[2]), "needs every node")
			}
			began := time.Now()
			c.start()
			if took := time.Since(began); took > electionTimeout/2 {
				t.Errorf("in order %v founding took %s", order, took)
			}
			c.expectMembers("node1 node2 node3")
			c.write(1)
			c.converge()
			if id := c.node(1).ClusterID(); id.IsZero() || c.node(2).ClusterID() != id || c.node(3).ClusterID() != id {
				t.Fatal("the nodes disagree on the cluster id")
			}
		})
	}
}

func TestNamesMayResolveLate(t *testing.T) {
	withCluster(t, 3, func(t *testing.T, c *cluster) {
		c.unnamed.Store(true)
		for _, m := range c.machines {
			m.start()
		}
		expectError(t, c.node(1).admission(30*time.Second), "no such host")
		c.unnamed.Store(false)
		c.start()
		c.write(1)
	})
}

func TestAnyFounderMayChooseTheClusterID(t *testing.T) {
	withCluster(t, 3, func(t *testing.T, c *cluster) {
		c.node(3).clusterID = protocol.NewUUID()
		c.start()
		c.write(1)
		if c.converge(); c.node(1).ClusterID() != c.node(3).clusterID {
			t.Fatalf("the cluster is %s, want %s", c.node(1).ClusterID(), c.node(3).clusterID)
		}
	})
}

func TestFoundersMustAgreeOnTheVoters(t *testing.T) {
	withCluster(t, 3, func(t *testing.T, c *cluster) {
		c.node(2).voters = []int32{2, 3}
		for _, m := range c.machines {
			m.start()
		}
		expectError(t, c.node(1).admission(time.Minute), "voter 2", "other voters configured, [2 3]")
		expectError(t, c.node(2).admission(time.Minute), "voter 3", "other voters configured, [1 2 3]")
	})
}

func TestABrokerJoinsAsALearner(t *testing.T) {
	withCluster(t, 3, func(t *testing.T, c *cluster) {
		c.start()
		c.write(40)
		broker := c.add(4)
		broker.voters = []int32{c.others(c.leader())[0].id} // It finds the leader through a follower.
		c.start()
		c.converge()
		c.expectMembers("node1 node2 node3 (node4)")

		broker.kill()
		time.Sleep(11 * time.Minute)
		c.expectMembers("node1 node2 node3")
		c.write(1)
		c.start()
		c.converge()
		c.expectMembers("node1 node2 node3 (node4)")
	})
}

func TestALearnerMayMoveToAnotherAddress(t *testing.T) {
	withCluster(t, 1, func(t *testing.T, c *cluster) {
		broker := c.add(2)
		c.start()
		broker.kill()
		broker.name = "elsewhere"
		c.write(1)
		c.start()
		c.converge()
	})
}

func TestOneVoterGrowsIntoThree(t *testing.T) {
	for _, first := range []int32{1, 3} {
		withCluster(t, 3, func(t *testing.T, c *cluster) {
			seed := c.node(first)
			seed.voters = []int32{first}
			seed.start()
			c.write(40)
			seed.kill()
			seed.voters = nil
			for _, m := range c.machines {
				if m != seed {
					m.start()
				}
			}
			time.Sleep(10 * time.Second) // Two empty nodes are a majority, and still must not found.
			c.start()
			c.expectMembers("node1 node2 node3")
			seed.kill()
			c.write(1)
			c.converge()
		})
	}
}

func TestThreeVotersShrinkToOne(t *testing.T) {
	for _, behind := range []bool{false, true} {
		withCluster(t, 3, func(t *testing.T, c *cluster) {
			c.start()
			for i, want := range []string{"(node1) node2 node3", "(node1) (node2) node3"} {
				if behind && i == 0 {
					// Only the node that is to lose its vote can be elected.
					c.node(3).kill()
					c.write(1)
					c.node(2).kill()
				}
				c.machines[i].kill()
				c.machines[i].voters = c.voters[i+1:]
				c.machines[i].start()
				if c.node(3).process == nil {
					c.node(3).start()
					c.leader()
				}
				c.start()
				c.expectMembers(want)
				c.write(1)
			}
			c.converge()
		})
	}
}

func TestEachVoterCanBeWipedInTurn(t *testing.T) {
	withCluster(t, 3, func(t *testing.T, c *cluster) {
		c.start()
		for _, m := range c.machines {
			c.write(20)
			m.wipe()
			c.start()
			c.expectMembers("node1 node2 node3")
			c.converge()
		}
	})
}

// Were the wiped node to vote, it and the stale one would elect a leader without
// the write that only the stopped node has.
func TestAWipedVoterHasNoVote(t *testing.T) {
	withCluster(t, 3, func(t *testing.T, c *cluster) {
		c.start()
		c.write(1)
		c.converge()
		leader := c.leader()
		stale, wiped := c.others(leader)[0], c.others(leader)[1]
		stale.kill()
		c.write(1)
		leader.kill()
		wiped.wipe()
		stale.start()
		wiped.start()
		expectError(t, wiped.admission(time.Minute), "majority")
		if c.newest() != nil {
			t.Fatal("a leader was elected")
		}
		c.start()
		c.converge()
		c.expectMembers("node1 node2 node3")
	})
}

func TestADuplicateNodeIDIsRefused(t *testing.T) {
	for id := int32(1); id <= 4; id++ {
		for _, copied := range []bool{false, true} {
			withCluster(t, 3, func(t *testing.T, c *cluster) {
				c.add(4)
				c.start()
				c.write(1)
				c.converge()
				twin := c.add(id)
				if copied {
					twin.directory, twin.disk = c.node(id).directory, copyDisk(t, c.node(id).disk)
				}
				twin.start()
				twin.expectRefusal(fmt.Sprintf("node.id %d is taken by a running node at node%[1]d:9093", id))
				c.expectMembers("node1 node2 node3 (node4)")
				c.write(1)
				c.converge()
			})
		}
	}
}

func copyDisk(t *testing.T, from *vfs.Mem) *vfs.Mem {
	to := vfs.NewMem()
	names, err := from.List(logDir)
	if err != nil || vfs.MakeDir(to, logDir) != nil {
		t.Fatal(err)
	}
	for _, name := range names {
		data, err := vfs.ReadFile(from, filepath.Join(logDir, name))
		if err != nil || vfs.WriteFile(to, filepath.Join(logDir, name), data) != nil {
			t.Fatal(err)
		}
	}
	return to
}

func TestAForeignNodeIsRefused(t *testing.T) {
	t.Run("by its setting", func(t *testing.T) {
		withCluster(t, 3, func(_ *testing.T, c *cluster) {
			c.start()
			stray := c.add(4)
			stray.clusterID = protocol.NewUUID()
			stray.start()
			stray.expectRefusal("cluster.id is "+stray.clusterID.String(), c.leader().ClusterID().String())
			c.expectMembers("node1 node2 node3")
		})
	})
	t.Run("by its directory, in a voter's place", func(t *testing.T) {
		withCluster(t, 3, func(t *testing.T, c *cluster) {
			c.start()
			c.write(1)
			c.converge()
			stray := c.node(3)
			stray.wipe()
			stray.voters = []int32{3}
			stray.start()
			// The others must outlive it, even one that starts while it leads a cluster of its own.
			c.node(1).kill()
			c.start()
			own := stray.ClusterID()
			stray.kill()
			stray.voters = nil
			stray.start()
			expectError(t, stray.admission(time.Minute), own.String())
			stray.expectRefusal("belongs to cluster "+own.String(), c.node(1).ClusterID().String())
			c.write(1)
			c.converge()
		})
	})
}

func TestAnOldCopyOfADirectoryIsRefused(t *testing.T) {
	withCluster(t, 3, func(t *testing.T, c *cluster) {
		c.start()
		c.write(1)
		c.converge()
		m := c.others(c.leader())[0]
		backup := copyDisk(t, m.disk)
		c.write(5)
		c.converge()
		m.kill()
		m.disk = backup
		m.start()
		m.expectRefusal("old copy", "empty directory")
	})
}
