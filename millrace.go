// Package millrace runs a Kafka-compatible broker inside a Go program. For
// tests, package millracetest is shorter.
package millrace

import (
	"context"
	"log/slog"

	"github.com/millrace-io/millrace/internal/config"
	"github.com/millrace-io/millrace/internal/node"
	"github.com/millrace-io/millrace/topologystore"
)

// Options configures a broker. The zero value is what `millrace serve` does with
// no arguments, but silent and without a console.
type Options struct {
	// DataDir holds the broker's data. It overrides log.dirs.
	DataDir string
	// Listen is the host:port of the first client listener. Port 0 takes a free
	// one, which Addr then gives.
	Listen string
	// Settings are Kafka's, by name, as in server.properties. The environment is
	// not read.
	Settings map[string]string
	// Logger gets the broker's log, and a notice of each setting without effect.
	Logger *slog.Logger
	// TopologyStore, if set, keeps Streams topology descriptions in place of the
	// built-in store.
	TopologyStore topologystore.Store
	// Console, if set, is the host:port of the web console. Port 0 takes a free one.
	// It must be a loopback address unless a client listener has SASL.
	Console string
}

// Broker is a running node.
type Broker struct {
	node *node.Node
}

// Start returns once the broker serves clients. Ctx bounds only the start: the
// broker runs until Close. The nodes of a new cluster wait for each other, so
// start them concurrently.
func Start(ctx context.Context, options Options) (*Broker, error) {
	cfg, err := config.Load(config.Sources{Flags: options.Settings, DataDir: options.DataDir, Listen: options.Listen})
	if err != nil {
		return nil, err
	}
	n, err := node.Start(ctx, node.Options{
		Config: cfg, Logger: options.Logger, DescriptionStore: options.TopologyStore, Console: node.ConsoleOptions{Address: options.Console},
	})
	if err != nil {
		return nil, err
	}
	return &Broker{n}, nil
}

// Addr returns the host:port that clients bootstrap from.
func (b *Broker) Addr() string { return b.node.Addr() }

// ConsoleURL returns where the console is, or "" if it has none.
func (b *Broker) ConsoleURL() string { return b.node.ConsoleURL() }

// Failed is closed if the broker cannot go on, as when its metadata disk fails.
// Close then says why.
func (b *Broker) Failed() <-chan struct{} { return b.node.Failed() }

// Close hands the broker's partitions to other nodes, for as long as ctx allows,
// and then puts everything on disk and stops. It may be called again.
func (b *Broker) Close(ctx context.Context) error { return b.node.Stop(ctx) }
