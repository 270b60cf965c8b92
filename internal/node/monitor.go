package node

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/millrace-io/millrace/internal/admin/console"
	"github.com/millrace-io/millrace/internal/cluster/lifecycle"
	"github.com/millrace-io/millrace/internal/cluster/metadata"
)

// The monitor is a port with the health checks and metrics alone, which can face a
// network that the console must not.

func (n *Node) checkMonitor() error {
	address := n.web.options.Monitor
	_, port, err := net.SplitHostPort(address)
	if _, badPort := strconv.ParseUint(port, 10, 16); address != "" && (err != nil || badPort != nil) {
		return fmt.Errorf("--monitor %q is not an address; write host:port, such as 0.0.0.0:9081", address)
	}
	return nil
}

func (n *Node) bindMonitor() (err error) {
	w := &n.web
	if err := n.checkMonitor(); err != nil || w.options.Monitor == "" {
		return err
	}
	if w.monitor, err = n.network.Listen(w.options.Monitor); err != nil {
		return fmt.Errorf("cannot listen on %s (%w); choose a free address of this machine with --monitor", w.options.Monitor, err)
	}
	n.onStop(func(context.Context) error {
		_ = w.monitor.Close() // Its server has, unless the start failed.
		return nil
	})
	return nil
}

// startMonitor takes the console's configuration, before logins are added to it.
func (n *Node) startMonitor(cfg console.Config) {
	if n.web.monitor == nil {
		return
	}
	host, _, _ := net.SplitHostPort(n.web.options.Monitor)
	ip, _ := netip.ParseAddr(host)
	cfg.MonitorOnly, cfg.Loopback = true, ip.IsLoopback() || strings.EqualFold(host, "localhost")
	server := console.Serve(n.web.monitor, cfg)
	n.onStop(func(context.Context) error {
		server.Close()
		return nil
	})
}

func (n *Node) probes() []console.Probe {
	return []console.Probe{{Path: "/readyz/in-sync", Fault: n.outOfSync}, {Path: "/stoppable", Fault: n.indispensable}}
}

func (n *Node) unready() error {
	c := &n.control
	switch {
	case c.leaving.Load() || n.Err() != nil:
		return errors.New("the node is stopping")
	case c.quorum.Controller().ID < 0:
		return errors.New("the quorum has no leader that this node can reach")
	case !n.web.joined.Load():
		return errors.New("the node is joining its cluster")
	case n.cfg.IsBroker && (c.lifecycle.State() != lifecycle.Running || !c.quorum.Image().Broker(n.cfg.ID).Active()):
		return errors.New("the broker is fenced or not registered")
	default:
		return nil
	}
}

// outOfSync holds a rolling restart back until this node can stand in for the next.
// It passes over replicas that a reassignment is adding and partitions with no leader:
// either could make every node unready at once, and neither has a copy here to count on.
func (n *Node) outOfSync() error {
	if err := n.unready(); err != nil {
		return err
	}
	id := n.cfg.ID
	behind := n.countPartitions(func(p *metadata.Partition) bool {
		return p.Leader >= 0 && slices.Contains(p.Replicas, id) && !slices.Contains(p.ISR, id) && !slices.Contains(p.Adding, id)
	})
	if behind > 0 {
		return fmt.Errorf("the broker is out of sync in %d of its partitions", behind)
	}
	return nil
}

// indispensable passes over partitions with one replica, for which no wait would help.
func (n *Node) indispensable() error {
	last := n.countPartitions(func(p *metadata.Partition) bool {
		return len(p.Replicas) > 1 && len(p.ISR) == 1 && p.ISR[0] == n.cfg.ID
	})
	if last > 0 {
		return fmt.Errorf("the broker has the last in-sync replica of %d of its partitions", last)
	}
	return nil
}

func (n *Node) countPartitions(matches func(*metadata.Partition) bool) (count int) {
	for topic := range n.Image().Topics() {
		for _, p := range topic.Partitions {
			if matches(p) {
				count++
			}
		}
	}
	return count
}
