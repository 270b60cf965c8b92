// Package sandbox runs a disposable cluster for a test in another language. Each
// node is a process, so that it can be killed. The test's library speaks to the
// sandbox over a pipe, and the pipe's end, however the test's process ends, takes
// the nodes and their data with it.
package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-io/millrace/internal/config"
)

// maxNodes keeps a slip in a test from filling the machine with processes.
const maxNodes = 9

// Options describes a sandbox.
type Options struct {
	// Binary is the millrace command.
	Binary string
	// Parent is where the sandbox's directory goes, the system's own by default.
	Parent string
	Nodes  int
	// Settings are every node's, and NodeSettings those of one, by its id.
	Settings     map[string]string
	NodeSettings map[int]map[string]string
	// Log gets the nodes' warnings, from several goroutines.
	Log io.Writer
}

type cluster struct {
	dir    string
	nodes  []*node
	ports  ports
	client *kgo.Client // Made on first use.
}

func (o Options) check() error {
	if o.Nodes < 1 || o.Nodes > maxNodes {
		return fmt.Errorf("%d nodes are asked for; a test cluster has 1 to %d", o.Nodes, maxNodes)
	}
	all := map[string]string{}
	for id, own := range o.NodeSettings {
		if id < 1 || id > o.Nodes {
			return fmt.Errorf("a setting is for node %d, but the ids are 1 to %d", id, o.Nodes)
		}
		maps.Copy(all, own)
	}
	delete(all, "node.id") // One node may show clients another id than the test calls it by.
	maps.Copy(all, o.Settings)
	for _, name := range []string{
		"node.id", "broker.id", "process.roles", "log.dir", "log.dirs", "listeners", "controller.listener.names",
		"controller.quorum.voters", "controller.quorum.bootstrap.servers",
	} {
		if _, set := all[name]; set {
			return fmt.Errorf("a test cluster chooses its own %s; remove that setting", name)
		}
	}
	for _, notice := range config.Notices(config.Broker, all) {
		fmt.Fprintln(o.Log, "millrace:", notice)
	}
	return nil
}

func (o Options) nodeID(id int) string {
	return cmp.Or(o.NodeSettings[id]["node.id"], strconv.Itoa(id))
}

// lay gives every node its directory, ports and settings.
func (c *cluster) lay(o Options) (err error) {
	if c.dir, err = os.MkdirTemp(o.Parent, "millrace-test-"); err != nil {
		return err
	}
	var voters []string
	for id := 1; id <= o.Nodes; id++ {
		n := &node{id: id, binary: o.Binary, log: o.Log}
		for _, address := range []*string{&n.address, &n.controller, &n.console} {
			if *address, err = c.ports.reserve(); err != nil {
				return fmt.Errorf("cannot find a free port on 127.0.0.1: %w", err)
			}
		}
		c.nodes, voters = append(c.nodes, n), append(voters, o.nodeID(id)+"@"+n.controller)
	}
	for _, n := range c.nodes {
		settings := config.ForTests()
		maps.Copy(settings, o.Settings)
		maps.Copy(settings, o.NodeSettings[n.id])
		settings["node.id"], settings["listeners"] = o.nodeID(n.id), "PLAINTEXT://"+n.address
		if o.Nodes > 1 {
			settings["listeners"] += ",CONTROLLER://" + n.controller
			settings["controller.quorum.voters"] = strings.Join(voters, ",")
		}
		n.args = []string{"serve", "--supervised", "--log-level=warn", "--console", n.console, "--data-dir", filepath.Join(c.dir, fmt.Sprint("node-", n.id))}
		for _, name := range slices.Sorted(maps.Keys(settings)) {
			n.args = append(n.args, "--set", name+"="+settings[name])
		}
	}
	return nil
}

// start launches nodes, and waits until every running one serves. Without a majority
// none can, so then it does not wait.
func (c *cluster) start(ctx context.Context, nodes ...*node) error {
	for _, n := range nodes {
		if err := n.launch(); err != nil {
			return err
		}
	}
	running := slices.DeleteFunc(slices.Clone(c.nodes), func(n *node) bool { return n.process == nil })
	if len(running) <= len(c.nodes)/2 {
		return nil
	}
	return awaitReady(ctx, running)
}

func (c *cluster) addresses() (all []string) {
	for _, n := range c.nodes {
		all = append(all, n.address)
	}
	return all
}

func (c *cluster) node(id string) (*node, error) {
	i, err := strconv.Atoi(id)
	if err != nil || i < 1 || i > len(c.nodes) {
		return nil, fmt.Errorf("there is no node %.20s; the ids are 1 to %d", id, len(c.nodes))
	}
	return c.nodes[i-1], nil
}

func (c *cluster) close() error {
	if c.client != nil {
		c.client.Close()
	}
	for _, n := range c.nodes {
		n.silence()
	}
	for _, n := range c.nodes {
		n.kill()
	}
	return errors.Join(c.ports.release(), os.RemoveAll(c.dir))
}
