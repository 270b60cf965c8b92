package node

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/millrace-io/millrace/internal/cluster/lifecycle"
	"github.com/millrace-io/millrace/internal/cluster/metadata"
	"github.com/millrace-io/millrace/internal/config"
	"github.com/millrace-io/millrace/internal/replica"
	"github.com/millrace-io/millrace/internal/storage/vfs"
)

// disk is the node's file system, watched for calls that hang.
type disk struct {
	// watched is for records. reserve is the same disk, for what must be written even
	// when it is full.
	watched vfs.FS
	reserve *vfs.Reserve

	// The watchdog starts before these exist.
	replicas  atomic.Pointer[replica.Manager]
	lifecycle atomic.Pointer[lifecycle.Manager]
}

func (n *Node) watchDisk(fs vfs.FS) {
	d := &n.disk
	d.watched = vfs.Watch(fs, config.LogDirStallTimeout.Get(n.cfg.Values), func(name string, stalled bool) {
		if m := d.replicas.Load(); m != nil && m.Stalled(name, stalled) {
			return
		}
		// Every partition depends on the other files.
		if stalled {
			n.log.Error("A call to the disk hangs, so this broker gives up its partitions", "file", name)
		}
		if l := d.lifecycle.Load(); l != nil {
			l.Stalled(stalled)
		}
	})
	d.reserve = vfs.NewReserve(d.watched, n.cfg.DataDir, config.ReserveBytes.Get(n.cfg.Values))
}

// startUpkeep looks after what every node has, whether or not it holds partitions: the
// reserve and the metadata log.
func (n *Node) startUpkeep() {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	n.onStop(func(context.Context) error {
		cancel()
		running.Wait()
		return nil
	})
	q, interval := n.control.quorum, min(config.ScrubInterval.Get(n.cfg.Values), upkeepInterval)
	running.Go(func() {
		for ticks := time.Tick(interval); ; {
			if err := n.disk.reserve.Restore(); err != nil {
				n.log.Warn("No space could be set aside for the metadata", "error", err)
			}
			select {
			case <-ticks:
				q.Scrub()
			case <-ctx.Done():
				return
			}
		}
	})
	if !n.cfg.IsBroker { // A broker's replicas say when.
		running.Go(func() {
			if _, err := q.Await(ctx, func(m *metadata.Image) bool { return m.ClusterVersion() >= metadata.Version2 }); err == nil {
				_ = n.dir.enterFormat2() // The next start tries again.
			}
		})
	}
}

const upkeepInterval = 10 * time.Minute
