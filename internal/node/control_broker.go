package node

import (
	"context"
	"fmt"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/cluster/lifecycle"
	"github.com/millrace-io/millrace/internal/cluster/metadata"
	"github.com/millrace-io/millrace/internal/config"
)

func (n *Node) startLifecycle() (err error) {
	c, v := &n.control, n.cfg.Values
	timing := lifecycle.Timing{
		HeartbeatInterval:       config.BrokerHeartbeatInterval.Get(v),
		SessionTimeout:          config.BrokerSessionTimeout.Get(v),
		RegistrationTimeout:     config.InitialRegistrationTimeout.Get(v),
		DirectoryFailureTimeout: config.LogDirFailureTimeout.Get(v),
	}
	if timing.HeartbeatInterval >= timing.SessionTimeout {
		return fmt.Errorf("a lease of %s would end between heartbeats that are %s apart; raise %s or lower %s",
			timing.SessionTimeout, timing.HeartbeatInterval, config.BrokerSessionTimeout.Name(), config.BrokerHeartbeatInterval.Name())
	}
	c.marks = lifecycle.Marks{FS: n.disk.reserve, Dir: n.dir.path}
	if c.predecessor, err = c.marks.Take(); err != nil {
		return n.dir.unusable(err)
	}
	n.onStop(func(context.Context) error { return c.markCleanStop() })
	c.applied.Store(-1)
	c.lifecycle = lifecycle.New(lifecycle.Config{
		Timing: timing, Logger: n.log, MetadataOffset: c.applied.Load,
		Connect: func() lifecycle.Channel { return c.peers.Channel() },
	})
	n.disk.lifecycle.Store(c.lifecycle)
	return nil
}

// markCleanStop keeps the predecessor's mark if this process never registered, so
// that a start which found no quorum does not cost the broker its clean record.
func (c *control) markCleanStop() error {
	epoch := max(c.brokerEpoch(), c.predecessor.CleanEpoch)
	if !c.logsFlushed || epoch < 0 {
		return nil
	}
	return c.marks.Stopped(epoch)
}

func (n *Node) register(ctx context.Context) error {
	c := &n.control
	c.lifecycle.Start(n.registration())
	c.watching.Go(n.watchLifecycle)
	if err := c.lifecycle.AwaitCaughtUp(ctx); err != nil {
		return err
	}
	if err := c.marks.Registered(c.incarnation, c.brokerEpoch()); err != nil {
		return n.dir.unusable(err)
	}
	c.lifecycle.Ready()
	if err := c.lifecycle.AwaitUnfenced(ctx); err != nil {
		return err
	}
	// The first client must find this broker in the metadata.
	_, err := c.quorum.Await(ctx, func(m *metadata.Image) bool { return m.Broker(n.cfg.ID).Active() })
	return err
}

func (n *Node) registration() lifecycle.Registration {
	r := lifecycle.Registration{
		BrokerID: n.cfg.ID, ClusterID: n.control.quorum.ClusterID(), Rack: n.cfg.Rack,
		Incarnation: n.control.incarnation, Directory: n.dir.DirectoryID, Member: n.dir.MemberID,
		Previous: n.control.predecessor, Logs: n.replicas.manager.Vouch(),
	}
	for _, l := range n.cfg.Listeners {
		if !l.Controller {
			r.Listeners = append(r.Listeners, kmsg.BrokerRegistrationRequestListener{
				Name: l.Name, Host: l.Advertised.Host, Port: l.Advertised.Port, SecurityProtocol: int16(l.Protocol),
			})
		}
	}
	for _, f := range metadata.SupportedFeatures() {
		r.Features = append(r.Features, kmsg.BrokerRegistrationRequestFeature{Name: f.Name, MinSupportedVersion: f.Min, MaxSupportedVersion: f.Max})
	}
	return r
}

// followBrokers is the last listener, so an offset that it reports is one that the
// partitions have acted on.
func (n *Node) followBrokers(image *metadata.Image, delta *metadata.Delta) {
	c := &n.control
	c.applied.Store(int64(image.Offset))
	if len(delta.Brokers) == 0 {
		return
	}
	if self, epoch := image.Broker(n.cfg.ID), c.brokerEpoch(); self != nil && epoch >= 0 && self.Epoch > epoch && self.Incarnation != c.incarnation {
		n.fail(fmt.Errorf("another process has registered as node %d and taken this one's place; give each node its own id and data directory", n.cfg.ID))
	}
	// Someone is waiting on this heartbeat: this broker to be unfenced, or a
	// departing one to hear that the others have taken its partitions.
	c.lifecycle.Hurry()
}

// watchLifecycle renews the lease with each new controller at once, since a
// back-off from the time without one could outlast the lease that it grants.
func (n *Node) watchLifecycle() {
	c := &n.control
	for {
		select {
		case <-c.quorum.Controller().Tenure.Done():
			c.lifecycle.Hurry()
		case <-c.lifecycle.Done():
			if err := c.lifecycle.Err(); err != nil && !c.leaving.Load() {
				n.fail(err)
			}
			return
		}
	}
}

func (n *Node) handOverPartitions(ctx context.Context) {
	l := n.control.lifecycle
	l.Shutdown()
	select {
	case <-l.Done():
		if err := l.Err(); err != nil {
			n.log.Warn("Stopping without handing over the partitions", "cause", err)
		}
	case <-ctx.Done():
	}
}
