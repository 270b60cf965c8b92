package harness

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// Options describes a cluster. The zero value is one node of the Subject.
type Options struct {
	Product Product
	// Nodes is the number of nodes, each a broker and a voter.
	Nodes int
	// Settings go to every node.
	Settings map[string]string
	// Benchmark gives Kafka its production JVM flags, not quick-starting ones.
	Benchmark bool
	// Release is Kafka's, if not 4.4.
	Release Jars
}

// Cluster is a set of broker processes on loopback.
type Cluster struct {
	Product Product
	Nodes   []*Node // Nodes[i].ID is i+1.

	t         T
	settings  map[string]string
	benchmark bool
	release   Jars
}

// Node is one broker, which keeps its addresses and data across restarts.
type Node struct {
	// Console is the host:port of a Millrace node's console, which is otherwise off.
	Console string
	// Binary is the Millrace that the node's next start runs, if not this tree's.
	Binary string

	// Process is the node's latest, and nil before its first start.
	*Process

	ID             int32
	Addr           string
	ControllerAddr string
	DataDir        string
	// Settings is the node's file, bar log.dirs. Edits apply at the next start.
	Settings map[string]string

	cluster *Cluster
	starts  int
}

// Start starts a cluster and waits until every node is ready.
func Start(t T, options Options) *Cluster {
	t.Helper()
	c := NewCluster(t, options)
	c.Start()
	return c
}

// NewCluster lays out a cluster without starting it.
func NewCluster(t T, options Options) *Cluster {
	t.Helper()
	size := max(options.Nodes, 1)
	c := &Cluster{t: t, Product: cmp.Or(options.Product, Subject()), settings: map[string]string{}, benchmark: options.Benchmark}
	if c.release = cmp.Or(options.Release, Kafka44); c.Product == Kafka {
		c.settings = kafkaSettings(size)
	}
	maps.Copy(c.settings, options.Settings)

	var voters []string
	for range size {
		n := c.newNode()
		voters = append(voters, fmt.Sprintf("%d@%s", n.ID, n.ControllerAddr))
	}
	c.settings["controller.quorum.voters"] = strings.Join(voters, ",")
	for _, n := range c.Nodes {
		n.Settings["listeners"] += ",CONTROLLER://" + n.ControllerAddr
		maps.Copy(n.Settings, c.settings)
	}
	return c
}

// AddBroker lays out one more node, which is not a voter, without starting it.
func (c *Cluster) AddBroker() *Node {
	c.t.Helper()
	n := c.newNode()
	maps.Copy(n.Settings, c.settings)
	n.Settings["process.roles"] = "broker"
	return n
}

func (c *Cluster) newNode() *Node {
	c.t.Helper()
	n := &Node{
		ID:             int32(len(c.Nodes) + 1),
		Addr:           FreeAddr(c.t),
		ControllerAddr: FreeAddr(c.t),
		DataDir:        filepath.Join(c.t.TempDir(), "data"),
		cluster:        c,
	}
	n.Settings = map[string]string{"node.id": strconv.Itoa(int(n.ID)), "listeners": "PLAINTEXT://" + n.Addr}
	c.Nodes = append(c.Nodes, n)
	return n
}

// Start starts every node that is not running, and waits until all are ready.
func (c *Cluster) Start() {
	c.t.Helper()
	for _, n := range c.Nodes {
		if n.Process == nil || !n.Running() {
			n.Launch()
		}
	}
	for _, n := range c.Nodes {
		n.WaitReady()
	}
}

// Node returns the node with an id.
func (c *Cluster) Node(id int32) *Node {
	c.t.Helper()
	if id < 1 || int(id) > len(c.Nodes) {
		c.t.Fatalf("the cluster has no node %d", id)
	}
	return c.Nodes[id-1]
}

// Seeds returns every node's client address.
func (c *Cluster) Seeds() []string {
	seeds := make([]string, len(c.Nodes))
	for i, n := range c.Nodes {
		seeds[i] = n.Addr
	}
	return seeds
}

// Bootstrap returns the cluster's bootstrap.servers.
func (c *Cluster) Bootstrap() string { return strings.Join(c.Seeds(), ",") }

// Tool runs kafka-NAME.sh against the cluster and returns its stdout. It must
// exit with code 0.
func (c *Cluster) Tool(name string, args ...string) string {
	c.t.Helper()
	return Output(c.t, Tool(c.t, name, append([]string{"--bootstrap-server", c.Bootstrap()}, args...)...))
}

// Start starts or restarts the node, and waits until it is ready.
func (n *Node) Start() {
	n.cluster.t.Helper()
	n.Launch()
	n.WaitReady()
}

// Launch starts or restarts the node without waiting for it.
func (n *Node) Launch() {
	n.cluster.t.Helper()
	n.starts++
	name := fmt.Sprintf("%s node %d, start %d", n.cluster.Product, n.ID, n.starts)
	n.Process = StartProcess(n.cluster.t, name, n.Command())
}

// WaitReady waits for the node to say that it serves clients.
func (n *Node) WaitReady() {
	n.cluster.t.Helper()
	n.WaitOutput(n.cluster.Product.readyLine())
}

func (n *Node) writeSettings(dataDir string) string {
	t := n.cluster.t
	t.Helper()
	settings := maps.Clone(n.Settings)
	settings["log.dirs"] = filepath.ToSlash(dataDir)
	return WriteProperties(t, settings)
}

// WriteProperties writes a temporary Java properties file and returns its path.
func WriteProperties(t T, settings map[string]string) string {
	t.Helper()
	var text strings.Builder
	for _, key := range slices.Sorted(maps.Keys(settings)) {
		fmt.Fprintf(&text, "%s=%s\n", key, strings.ReplaceAll(settings[key], `\`, `\\`))
	}
	path := filepath.Join(t.TempDir(), "settings.properties")
	check(t, os.WriteFile(path, []byte(text.String()), 0o600))
	return path
}
