package quorum_test

import (
	"errors"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/millrace-io/millrace/internal/cluster/metadata"
	"github.com/millrace-io/millrace/internal/storage/vfs"
)

func TestALoneVoterLeadsAtOnceOnOneWrite(t *testing.T) {
	withCluster(t, 1, func(t *testing.T, c *cluster) {
		var writes atomic.Int32
		c.node(1).disk.Inject(func(op vfs.Op, name string) error {
			if op == vfs.OpWrite && strings.HasSuffix(name, ".log") {
				writes.Add(1)
			}
			return nil
		})
		began := time.Now()
		c.start()
		if writes.Load() != 1 || c.node(1).leading() == 0 {
			t.Fatalf("after %d writes it leads in epoch %d", writes.Load(), c.node(1).leading())
		}
		c.write(1)
		id := c.node(1).ClusterID()
		c.node(1).crash(1)
		c.start()
		c.converge()
		if time.Since(began) != 0 || id.IsZero() || c.node(1).ClusterID() != id {
			t.Fatalf("it waited %s, and cluster %s became %s", time.Since(began), id, c.node(1).ClusterID())
		}
	})
}

func TestAKilledLeaderIsReplacedWithoutATimeout(t *testing.T) {
	withCluster(t, 3, func(t *testing.T, c *cluster) {
		for range 10 {
			c.start()
			c.write(1)
			old := c.leader()
			old.kill()
			took := c.eventually("a leader that knows who died", func() bool { return c.newest() != nil && c.newest().reported(old.id) })
			if took > electionTimeout/4 {
				t.Fatalf("it took %s", took)
			}
		}
		c.converge()
	})
}

func TestOnlyARefusalIsReportedAsUnreachable(t *testing.T) {
	withCluster(t, 3, func(t *testing.T, c *cluster) {
		silent, killed := c.add(4), c.add(5)
		c.start()
		time.Sleep(time.Second)
		leader := c.leader()
		leader.locked(func() { leader.unreachable = nil })
		silent.isolate()
		killed.kill()
		if took := c.eventually("the report", func() bool { return leader.reported(5) }); took != 0 {
			t.Fatalf("it took %s", took)
		}
		if time.Sleep(time.Minute); leader.reported(4) || silent.Controller().ID != -1 {
			t.Fatalf("silence was reported (%v), or the silent node still follows %d", leader.reported(4), silent.Controller().ID)
		}
	})
}

func TestADeposedLeaderCommitsNothing(t *testing.T) {
	withCluster(t, 3, func(t *testing.T, c *cluster) {
		c.start()
		old := c.leader()
		epoch := old.leading()
		old.isolate()
		lost, err := old.tryWrite(5 * time.Second)
		if err == nil || old.leading() != 0 {
			t.Fatalf("a minority wrote (%v), or still leads in epoch %d", err, old.leading())
		}
		if _, err := old.Describe(t.Context()); !errors.Is(err, kerr.NotController) {
			t.Fatalf("Describe gave %v", err)
		}
		c.write(3)
		c.fabric.Heal()
		c.converge()

		// Even as leader again, it drops what was decided in the old epoch.
		for c.leader() != old {
			other := c.leader()
			other.HandOver(t.Context())
			other.kill()
			c.start()
			time.Sleep(time.Second)
			if c.leader() != old {
				c.leader().isolate()
				time.Sleep(5 * time.Second)
				c.fabric.Heal()
				time.Sleep(5 * time.Second)
			}
		}
		if err := old.Propose(epoch, marker("stale")); err != nil {
			t.Fatal(err)
		}
		c.write(1)
		c.converge()
		for _, m := range c.machines {
			if has(m.Image(), lost) || has(m.Image(), "stale") {
				t.Fatalf("%s has %v", m.name, m.Image().ConfiguredGroups())
			}
		}
	})
}

func TestHandOverLeavesALeaderBehind(t *testing.T) {
	withCluster(t, 3, func(t *testing.T, c *cluster) {
		c.start()
		c.write(1)
		old, began := c.leader(), time.Now()
		old.HandOver(t.Context())
		synctest.Wait()
		if next := c.newest(); time.Since(began) != 0 || next == nil || next == old || old.leading() != 0 || old.Controller().ID != next.id {
			t.Fatalf("after %s the old leader follows %d", time.Since(began), old.Controller().ID)
		}
		c.write(1)
		c.converge()
	})
}

func TestALaggingNodeGetsASnapshotAndTheLogStaysSmall(t *testing.T) {
	withCluster(t, 3, func(t *testing.T, c *cluster) {
		c.start()
		lagging := c.others(c.leader())[0]
		lagging.kill()
		c.write(100)
		// These replace one another, so the image stays small while the log would not.
		filler := marker("filler")
		filler[0].Settings.Overrides["k"] = strings.Repeat("x", 100<<10)
		for range 150 {
			if err := c.leader().Propose(c.leader().leading(), filler); err != nil {
				t.Fatal(err)
			}
			synctest.Wait()
		}
		c.start()
		c.converge()
		for _, m := range c.machines {
			m.crash(7)
			if size := directorySize(t, m.disk); size > 9<<20 {
				t.Fatalf("%s keeps %d bytes of the 15 MiB written", m.name, size)
			}
		}
		c.start()
		c.converge()
	})
}

func directorySize(t *testing.T, disk *vfs.Mem) (size int) {
	names, err := disk.List(logDir)
	for _, name := range names {
		data, failed := vfs.ReadFile(disk, filepath.Join(logDir, name))
		size, err = size+len(data), errors.Join(err, failed)
	}
	if err != nil {
		t.Fatal(err)
	}
	return size
}

func TestASlowListenerCostsNoLeadership(t *testing.T) {
	withCluster(t, 3, func(t *testing.T, c *cluster) {
		c.start()
		leader := c.leader()
		epoch := leader.leading()
		stalled := make(chan struct{})
		synctest.Wait()
		leader.OnImage(func(*metadata.Image, *metadata.Delta) { <-stalled })
		for range 300 {
			_, _ = leader.tryWrite(50 * time.Millisecond)
		}
		close(stalled)
		c.write(1)
		if got := len(leader.Image().ConfiguredGroups()); leader.leading() != epoch || got != 301 {
			t.Fatalf("epoch %d became %d, with %d of 301 writes", epoch, leader.leading(), got)
		}
	})
}

func TestAFailedSyncStopsTheNodeAndAcknowledgesNothing(t *testing.T) {
	withCluster(t, 1, func(t *testing.T, c *cluster) {
		c.start()
		c.node(1).disk.Inject(func(op vfs.Op, _ string) error {
			if op == vfs.OpSync {
				return errors.New("input/output error")
			}
			return nil
		})
		if _, err := c.node(1).tryWrite(time.Second); err == nil {
			t.Fatal("the write was acknowledged")
		}
		c.node(1).expectRefusal("cannot write the metadata log", "input/output error")
	})
}

func TestAPowerCutAtEveryDiskCallLosesNoWrite(t *testing.T) {
	for cut, reached := int32(1), true; reached; cut++ {
		withCluster(t, 1, func(t *testing.T, c *cluster) {
			var calls atomic.Int32
			m := c.node(1)
			m.disk.Inject(func(vfs.Op, string) error {
				if calls.Add(1) >= cut {
					return errors.New("the power is off")
				}
				return nil
			})
			// Enough writes to pass a snapshot.
			for err := m.tryStart(); err == nil && c.writes < 30; {
				synctest.Wait()
				_, err = m.tryWrite(time.Second)
			}
			reached = calls.Load() >= cut
			m.crash(uint64(cut))
			c.start()
			c.write(1)
			c.converge()
		})
	}
}

func TestDamageInTheLogIsRefused(t *testing.T) {
	withCluster(t, 1, func(t *testing.T, c *cluster) {
		c.start()
		c.write(5)
		m := c.node(1)
		m.kill()
		file, err := m.disk.Open(logDir + "/00000000000000000000.log")
		if err == nil {
			_, err = file.WriteAt([]byte("damage"), 300)
		}
		if err != nil {
			t.Fatal(err)
		}
		expectError(t, m.tryStart(), "cannot read the metadata log", "backup")
	})
}

func TestAnOversizeProposalIsRefused(t *testing.T) {
	withCluster(t, 1, func(t *testing.T, c *cluster) {
		c.start()
		huge := marker("huge")
		huge[0].Settings.Overrides["k"] = strings.Repeat("x", 64<<20)
		expectError(t, c.leader().Propose(c.leader().leading(), huge), "smaller steps")
		c.write(1)
	})
}
