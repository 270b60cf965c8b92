// Package node builds one Millrace node from its parts, and starts and stops them
// in order.
package node

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"

	"github.com/millrace-io/millrace/internal/api"
	"github.com/millrace-io/millrace/internal/cluster/metadata"
	"github.com/millrace-io/millrace/internal/config"
	"github.com/millrace-io/millrace/internal/replica"
	"github.com/millrace-io/millrace/internal/storage/vfs"
	"github.com/millrace-io/millrace/internal/wire/transport"
	"github.com/millrace-io/millrace/topologystore"
)

// Options is what a node takes from outside. Only Config is required.
type Options struct {
	Config  *config.Node
	FS      vfs.FS            // The operating system's by default.
	Network transport.Network // TCP by default.
	Logger  *slog.Logger      // Silent by default.
	// DescriptionStore is the built-in one by default.
	DescriptionStore topologystore.Store
	Console          ConsoleOptions
	// Reads is the highest cluster version to announce, the newest by default. A test
	// lowers it to stand in for an older build.
	Reads metadata.Version
}

// Node is a running broker, controller or both.
type Node struct {
	cfg     *config.Node // With the ports that were really bound.
	disk    disk
	network transport.Network
	log     *slog.Logger
	level   logLevel
	reads   metadata.Version
	dir     *dataDir
	api     *api.Server

	descriptionStore topologystore.Store

	security     security
	listeners    listeners
	control      control
	admin        admin
	replicas     replicas
	groups       groups
	transactions transactions
	migrations   migrations
	web          web

	stops    []func(context.Context) error
	stopOnce sync.Once
	stopErr  error

	failed  chan struct{}
	failure error
	failOne sync.Once
}

// Start returns once the node serves clients. Ctx bounds only the start.
func Start(ctx context.Context, o Options) (*Node, error) {
	cfg := *o.Config
	n := &Node{cfg: &cfg, network: o.Network, log: o.Logger, api: api.NewServer(), failed: make(chan struct{})}
	n.descriptionStore, n.web.options = o.DescriptionStore, o.Console
	n.reads = cmp.Or(o.Reads, metadata.NewestVersion)
	if n.network == nil {
		n.network = transport.TCP{}
	}
	if n.log == nil {
		n.log = slog.New(slog.DiscardHandler)
	}
	n.log = slog.New(levelled{n.log.Handler(), &n.level})
	n.watchDisk(cmp.Or[vfs.FS](o.FS, vfs.OS{}))
	for _, notice := range cfg.Notices {
		n.log.Info(notice)
	}
	if err := n.start(ctx); err != nil {
		// The first failure is the one to act on.
		_ = n.Stop(context.WithoutCancel(ctx))
		return nil, err
	}
	return n, nil
}

func (n *Node) start(ctx context.Context) error {
	// These steps only build and connect. Nothing calls a part until join.
	for _, step := range []func() error{
		n.readSecurity, n.bind, n.bindConsole, n.bindMonitor, n.openDataDir,
		n.startControl, n.startLogins, n.watchSources, n.startAuthorizer, n.startAdmin, n.startReplicas, n.startGroups, n.startTransactions, n.startDiscovery,
		n.startMigration, n.startConsole,
	} {
		if err := step(); err != nil {
			return err
		}
	}
	n.serve()
	if err := n.join(ctx); err != nil {
		return err
	}
	n.security.written.Store(nil)
	n.resumeMigration()
	n.api.Ready()
	n.web.joined.Store(true)
	return nil
}

// onStop adds a step to Stop. The steps run last first.
func (n *Node) onStop(stop func(context.Context) error) { n.stops = append(n.stops, stop) }

// Stop hands over the node's leaderships, for as long as ctx allows, and then
// closes it with everything on disk. A failed step does not skip the next.
func (n *Node) Stop(ctx context.Context) error {
	n.stopOnce.Do(func() {
		// Clients are still served while the leaderships move.
		errs := []error{n.Err(), n.leave(ctx)}
		for _, stop := range slices.Backward(n.stops) {
			errs = append(errs, stop(ctx))
		}
		n.stopErr = errors.Join(errs...)
	})
	return n.stopErr
}

// fail tells the node's owner that it cannot go on.
func (n *Node) fail(err error) {
	n.failOne.Do(func() {
		n.failure = err
		close(n.failed)
	})
}

// Failed is closed when the node cannot go on. Its owner then calls Stop, which
// says why.
func (n *Node) Failed() <-chan struct{} { return n.failed }

// Err returns why the node failed, or nil.
func (n *Node) Err() error {
	select {
	case <-n.failed:
		return n.failure
	default:
		return nil
	}
}

// Config returns the node's settings, with the ports that it really bound.
func (n *Node) Config() *config.Node { return n.cfg }

// Image returns the cluster's metadata, as far as the node has applied it.
func (n *Node) Image() *metadata.Image { return n.control.quorum.Image() }

// Replicas returns the node's partitions, or nil if it is only a controller.
func (n *Node) Replicas() *replica.Manager { return n.replicas.manager }

// API returns the node's table of APIs.
func (n *Node) API() *api.Server { return n.api }

// Addr returns the advertised host:port of the first client listener or, on a
// node that has none, of its first listener.
func (n *Node) Addr() string {
	first := slices.IndexFunc(n.cfg.Listeners, func(l config.Listener) bool { return !l.Controller })
	return n.cfg.Listeners[max(first, 0)].Advertised.String()
}
