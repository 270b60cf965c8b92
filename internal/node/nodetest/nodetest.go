// Package nodetest runs whole nodes inside a test, on a disk and a network in
// memory. It works inside a testing/synctest bubble and outside one.
package nodetest

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-io/millrace/internal/cluster/metadata"
	"github.com/millrace-io/millrace/internal/config"
	"github.com/millrace-io/millrace/internal/node"
	"github.com/millrace-io/millrace/internal/storage/vfs"
	"github.com/millrace-io/millrace/internal/wire/transport/memnet"
	"github.com/millrace-io/millrace/topologystore"
)

// ClientHost is where clients sit on the fabric.
const ClientHost = "client"

// ConsolePort follows a node's Host in the address of its console.
const ConsolePort = ":9080"

// MonitorPort does so for the port with only health checks and metrics.
const MonitorPort = ":9081"

const startTimeout = 2 * time.Minute

// Cluster is a set of nodes, numbered from 1, that stops with its test.
type Cluster struct {
	Fabric *memnet.Fabric
	// DescriptionStore goes to each node that starts after it is set.
	DescriptionStore topologystore.Store
	// Console gives each such node a console, on ConsolePort of its host.
	Console bool
	// Reads, if set, is the highest cluster version that each such node announces.
	Reads metadata.Version

	t        testing.TB
	settings map[string]string
	logs     logBuffer

	mu       sync.Mutex
	machines map[int32]*machine
}

type machine struct {
	disk     *vfs.Mem
	settings map[string]string
	host     *memnet.Host
	node     *node.Node // Nil while it is down.
}

// Start runs a cluster of voters, each also a broker. Settings are "key=value".
func Start(t testing.TB, size int, settings ...string) *Cluster {
	t.Helper()
	c := New(t, size, settings...)
	ids := make([]int32, size)
	for i := range ids {
		ids[i] = int32(i + 1)
	}
	c.StartAll(ids...)
	return c
}

// StartAll starts nodes together, as those must be that need each other's votes.
func (c *Cluster) StartAll(ids ...int32) {
	c.t.Helper()
	errs := make([]error, len(ids))
	var started sync.WaitGroup
	for i, id := range ids {
		started.Go(func() { errs[i] = c.TryStart(c.t.Context(), id) })
	}
	started.Wait()
	if err := errors.Join(errs...); err != nil {
		c.t.Fatal(err)
	}
}

// Configure adds to a node's own settings, from its next start on.
func (c *Cluster) Configure(id int32, settings ...string) {
	c.with(id, func(m *machine) { maps.Copy(m.settings, parse(settings)) })
}

// New prepares a cluster with that many voters, and starts none of them.
func New(t testing.TB, voters int, settings ...string) *Cluster {
	return newCluster(t, memnet.New(), 1, voters, settings)
}

// StartAnother runs a second cluster on the same network, with ids from first on.
func (c *Cluster) StartAnother(first int32, size int, settings ...string) *Cluster {
	other := newCluster(c.t, c.Fabric, first, size, settings)
	ids := make([]int32, size)
	for i := range ids {
		ids[i] = first + int32(i)
	}
	other.StartAll(ids...)
	return other
}

func newCluster(t testing.TB, fabric *memnet.Fabric, first int32, voters int, settings []string) *Cluster {
	quorum := make([]string, voters)
	for i := range quorum {
		quorum[i] = fmt.Sprintf("%d@%s:9093", first+int32(i), Host(first+int32(i)))
	}
	c := &Cluster{Fabric: fabric, t: t, machines: map[int32]*machine{}}
	c.settings = parse(append([]string{
		"log.dirs=/data", "controller.quorum.voters=" + strings.Join(quorum, ","),
		"log.journal.bytes=262144", "log.dir.reserve.bytes=65536", // These disks are memory.
	}, settings...))
	t.Cleanup(c.close)
	return c
}

func parse(settings []string) map[string]string {
	parsed := map[string]string{}
	for _, setting := range settings {
		key, value, _ := strings.Cut(setting, "=")
		parsed[key] = value
	}
	return parsed
}

// Host returns a node's name on the fabric.
func Host(id int32) string { return "node" + strconv.Itoa(int(id)) }

// Addr returns a node's client address.
func Addr(id int32) string { return Host(id) + ":9092" }

func (c *Cluster) machine(id int32) *machine {
	if c.machines[id] == nil {
		settings := parse([]string{
			"node.id=" + strconv.Itoa(int(id)),
			fmt.Sprintf("listeners=PLAINTEXT://%s,CONTROLLER://%s:9093", Addr(id), Host(id)),
		})
		maps.Copy(settings, c.settings)
		c.machines[id] = &machine{disk: vfs.NewMem(), settings: settings}
	}
	return c.machines[id]
}

// with runs edit on a machine under the cluster's lock.
func (c *Cluster) with(id int32, edit func(*machine)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	edit(c.machine(id))
}

// TryStart starts a node, on its old disk if it had one. An id beyond the voters
// is a broker only. Settings are added to the node's own and stay.
func (c *Cluster) TryStart(ctx context.Context, id int32, settings ...string) (err error) {
	options := node.Options{Logger: slog.New(slog.NewTextHandler(&c.logs, nil)).With("node", id), DescriptionStore: c.DescriptionStore, Reads: c.Reads}
	if c.Console {
		options.Console = node.ConsoleOptions{Address: Host(id) + ConsolePort, Monitor: Host(id) + MonitorPort, Public: true, Proxied: true}
	}
	c.with(id, func(m *machine) {
		maps.Copy(m.settings, parse(settings))
		m.host = c.Fabric.Host(Host(id))
		options.FS, options.Network = m.disk, m.host
		options.Config, err = config.NewNode(m.settings)
	})
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	n, err := node.Start(ctx, options)
	c.with(id, func(m *machine) { m.node = n })
	return err
}

// Start is TryStart for a node that must start.
func (c *Cluster) Start(id int32, settings ...string) {
	c.t.Helper()
	if err := c.TryStart(c.t.Context(), id, settings...); err != nil {
		c.t.Fatalf("starting node %d: %v", id, err)
	}
}

// Node returns a running node, or nil.
func (c *Cluster) Node(id int32) (n *node.Node) {
	c.with(id, func(m *machine) { n = m.node })
	return n
}

// Disk returns a node's disk, to read or to inject faults into.
func (c *Cluster) Disk(id int32) (disk *vfs.Mem) {
	c.with(id, func(m *machine) { disk = m.disk })
	return disk
}

// Stop shuts a node down in order, as SIGTERM does.
func (c *Cluster) Stop(id int32) {
	c.t.Helper()
	var n *node.Node
	c.with(id, func(m *machine) { n, m.node = m.node, nil })
	if err := n.Stop(context.Background()); err != nil {
		c.t.Errorf("stopping node %d: %v", id, err)
	}
}

// Kill ends a node as kill -9 does: what it wrote stays, synced or not.
func (c *Cluster) Kill(id int32) { c.end(id, (*vfs.Mem).Kill) }

// Crash ends a node as a power cut does: unsynced writes are lost or torn.
func (c *Cluster) Crash(id int32, seed uint64) {
	c.end(id, func(disk *vfs.Mem) *vfs.Mem { return disk.Crash(seed) })
}

// Wipe kills a node, if it runs, and gives it an empty disk.
func (c *Cluster) Wipe(id int32) {
	c.end(id, func(disk *vfs.Mem) *vfs.Mem {
		disk.Kill()
		return vfs.NewMem()
	})
}

func (c *Cluster) end(id int32, survivor func(*vfs.Mem) *vfs.Mem) {
	var n *node.Node
	c.with(id, func(m *machine) {
		if m.host != nil {
			m.host.Kill()
		}
		n, m.node, m.disk = m.node, nil, survivor(m.disk)
	})
	if n != nil {
		// It can reach neither disk nor network, so this only ends its goroutines.
		ctx, cancel := context.WithCancel(context.Background())
		cancel()
		_ = n.Stop(ctx)
	}
}

// IDs returns the ids of the running nodes, ascending.
func (c *Cluster) IDs() []int32 {
	c.mu.Lock()
	defer c.mu.Unlock()
	ids := slices.Sorted(maps.Keys(c.machines))
	return slices.DeleteFunc(ids, func(id int32) bool { return c.machines[id].node == nil })
}

// Logs returns what the nodes have logged so far.
func (c *Cluster) Logs() string { return c.logs.String() }

// Client returns a franz-go client of the cluster, closed with the test.
func (c *Cluster) Client(options ...kgo.Opt) *kgo.Client {
	c.t.Helper()
	var seeds []string
	for _, id := range c.IDs() {
		seeds = append(seeds, Addr(id))
	}
	client, err := kgo.NewClient(append([]kgo.Opt{
		kgo.SeedBrokers(seeds...), kgo.Dialer(c.Fabric.Host(ClientHost).DialContext),
		kgo.MetadataMinAge(10 * time.Millisecond),
	}, options...)...)
	if err != nil {
		c.t.Fatal(err)
	}
	c.t.Cleanup(client.Close)
	return client
}

func (c *Cluster) close() {
	if c.t.Failed() {
		c.t.Logf("node logs:\n%s", c.Logs())
	}
	for _, id := range c.IDs() {
		c.Kill(id)
	}
}

// logBuffer keeps the newest of the nodes' logs.
type logBuffer struct {
	mu   sync.Mutex
	text []byte
}

const maxLogBytes = 256 << 10

func (b *logBuffer) Write(line []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.text) > maxLogBytes {
		b.text = append(b.text[:0], b.text[maxLogBytes/2:]...)
	}
	b.text = append(b.text, line...)
	return len(line), nil
}

func (b *logBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return string(b.text)
}
