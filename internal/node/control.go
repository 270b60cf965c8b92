package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"sync"
	"sync/atomic"

	"github.com/millrace-io/millrace/internal/api"
	"github.com/millrace-io/millrace/internal/cluster/lifecycle"
	"github.com/millrace-io/millrace/internal/cluster/metadata"
	"github.com/millrace-io/millrace/internal/cluster/peer"
	"github.com/millrace-io/millrace/internal/cluster/quorum"
	"github.com/millrace-io/millrace/internal/config"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// metadataDir holds the quorum's log, inside the data directory.
const metadataDir = "__cluster_metadata"

// control is the node's place in its cluster.
type control struct {
	incarnation protocol.UUID
	quorum      *quorum.Quorum
	peers       *peer.Router

	// lifecycle stays in NOT_RUNNING on a node that is only a controller.
	lifecycle   *lifecycle.Manager
	marks       lifecycle.Marks
	predecessor lifecycle.Predecessor
	applied     atomic.Int64 // The metadata offset that every part has seen.
	watching    sync.WaitGroup
	leaving     atomic.Bool
	// logsFlushed is set by the step of Stop that closes the partitions, if all went well.
	logsFlushed bool
}

// brokerEpoch is -1 until this process is registered.
func (c *control) brokerEpoch() int64 { return c.lifecycle.Epoch() }

// onImage adds a listener for metadata. Listeners run one at a time, in the order
// that they were added, and never before join or after leave.
func (n *Node) onImage(listener func(*metadata.Image, *metadata.Delta)) {
	n.control.quorum.OnImage(listener)
}

func (n *Node) openQuorum(rejoining bool) (*quorum.Quorum, error) {
	q, err := quorum.Open(quorum.Config{
		Self: n.member(), Incarnation: n.control.incarnation, Reads: n.reads, Rejoining: rejoining,
		ClusterID: cmp.Or(n.dir.ClusterID, n.cfg.ClusterID), Voters: n.cfg.Voters,
		ElectionTimeout: config.QuorumElectionTimeout.Get(n.cfg.Values),
		SnapshotBytes:   config.MetadataSnapshotBytes.Get(n.cfg.Values),
		FS:              n.disk.reserve, Dir: filepath.Join(n.dir.path, metadataDir), Format2: n.dir.Format >= dataFormat, Full: n.disk.reserve.Spent,
		Dialer: n.security.controllers, Network: n.network, Logger: n.log, Fail: n.fail,
	})
	if err == nil && !rejoining && !n.dir.ClusterID.IsZero() && q.ClusterID().IsZero() {
		// Founding afresh would make every partition here look like a deleted one.
		return nil, errors.Join(fmt.Errorf("the metadata log in %q is missing (%w); restore the data directory from a backup or, "+
			"if the cluster has other voters, start this node on an empty one", filepath.Join(n.dir.path, metadataDir), quorum.ErrDamaged), q.Close())
	}
	return q, err
}

// canRejoin reports whether a majority of the voters is left without this node.
func (n *Node) canRejoin() bool {
	return !n.dir.ClusterID.IsZero() && n.dir.Format >= dataFormat && (!n.cfg.IsController || len(n.cfg.Voters) > 2)
}

// rejoinQuorum sets a damaged metadata log aside, and copies it again from the quorum.
// The node has forgotten its votes, so it does that as a new member.
func (n *Node) rejoinQuorum(cause error) (*quorum.Quorum, error) {
	dir := filepath.Join(n.dir.path, metadataDir)
	n.log.Error("The metadata log is damaged, and will be copied again from the other nodes", "kept", dir+".damaged", "cause", cause)
	if err := n.dir.change(func() { n.dir.MemberID = protocol.NewUUID() }); err != nil {
		return nil, err
	}
	disk := n.disk.reserve
	if names, _ := disk.List(dir); len(names) > 0 {
		if err := errors.Join(disk.RemoveAll(dir+".damaged"), disk.Rename(dir, dir+".damaged"), disk.SyncDir(n.dir.path)); err != nil {
			return nil, n.dir.unusable(err)
		}
	}
	return n.openQuorum(true)
}

func (n *Node) startControl() error {
	c := &n.control
	c.incarnation = protocol.NewUUID()
	q, err := n.openQuorum(false)
	if errors.Is(err, quorum.ErrDamaged) && n.canRejoin() {
		q, err = n.rejoinQuorum(err)
	}
	if err != nil {
		return err
	}
	n.onStop(func(context.Context) error { return q.Close() })
	c.quorum = q
	c.peers = peer.NewRouter(peer.Config{
		NodeID: n.cfg.ID, Listener: n.cfg.InterBroker, Local: n.api, Cluster: q,
		Controllers: n.security.controllers, Brokers: n.security.brokers,
	})
	n.onStop(func(context.Context) error {
		c.peers.Close()
		return nil
	})
	n.api.Add(&api.Quorum{Quorum: q, Peers: c.peers, Listener: n.cfg.ControllerListener})
	return n.startLifecycle()
}

func (n *Node) member() quorum.Member {
	m := quorum.Member{NodeID: n.cfg.ID, Directory: cmp.Or(n.dir.MemberID, n.dir.DirectoryID), Controller: n.cfg.IsController}
	name := n.cfg.InterBroker
	if m.Controller {
		name = n.cfg.ControllerListener
	}
	if l, listening := n.cfg.Listener(name); listening {
		m.Address = l.Advertised.String()
	}
	return m
}

// join starts the quorum and the lifecycle, and returns once the broker is RUNNING.
func (n *Node) join(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	n.control.watching.Go(func() {
		select {
		case <-n.failed:
			cancel()
		case <-ctx.Done():
		}
	})
	n.onImage(n.followBrokers)
	n.control.quorum.Start()
	err := n.joinQuorum(ctx)
	if err == nil && n.cfg.IsBroker {
		err = n.register(ctx)
	}
	if err == nil {
		n.startUpkeep()
	}
	return cmp.Or(n.Err(), err)
}

func (n *Node) joinQuorum(ctx context.Context) error {
	q, limit := n.control.quorum, config.InitialRegistrationTimeout.Get(n.cfg.Values)
	bounded := ctx
	if n.cfg.IsBroker {
		// A controller waits for as long as it takes: the quorum may need its vote.
		var cancel context.CancelFunc
		bounded, cancel = context.WithTimeout(ctx, limit)
		defer cancel()
	}
	if err := q.AwaitAdmission(bounded); err != nil {
		if ctx.Err() == nil && bounded.Err() != nil {
			return fmt.Errorf("gave up on the quorum after %s (%s): %w", limit, config.InitialRegistrationTimeout.Name(), err)
		}
		return err
	}
	if err := n.dir.setClusterID(q.ClusterID(), q.Founding()); err != nil {
		return err
	}
	if n.cfg.IsController && len(n.cfg.Voters) > 1 {
		if err := n.dir.describeForTools(n.member().Directory); err != nil {
			n.log.Warn("kafka-metadata-quorum add-controller will not find this node's directory id", "cause", err)
		}
	}
	return nil
}

// leave runs the controlled shutdown and leaves the quorum. It is called even if
// the start failed.
func (n *Node) leave(ctx context.Context) error {
	c := &n.control
	if c.lifecycle == nil {
		return nil
	}
	c.leaving.Store(true)
	if n.Err() == nil && config.ControlledShutdown.Get(n.cfg.Values) {
		n.handOverPartitions(ctx)
	}
	c.lifecycle.Close()
	c.quorum.HandOver(ctx)
	c.quorum.Stop()
	c.watching.Wait()
	return nil
}
