package quorum_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/millrace-io/millrace/internal/api"
	"github.com/millrace-io/millrace/internal/auth"
	"github.com/millrace-io/millrace/internal/cluster/metadata"
	"github.com/millrace-io/millrace/internal/cluster/quorum"
	"github.com/millrace-io/millrace/internal/config"
	"github.com/millrace-io/millrace/internal/storage/vfs"
	"github.com/millrace-io/millrace/internal/wire/protocol"
	"github.com/millrace-io/millrace/internal/wire/transport"
	"github.com/millrace-io/millrace/internal/wire/transport/memnet"
)

const (
	electionTimeout = time.Second
	logDir          = "/data/log"
)

// cluster is a set of quorums on fake time, disks and network. It checks that all
// of them build the same image at each offset.
type cluster struct {
	t        *testing.T
	fabric   *memnet.Fabric
	machines []*machine
	voters   []int32
	unnamed  atomic.Bool // No host name resolves.
	writes   int
	acked    []string

	mu     sync.Mutex
	images map[string][]byte
	logs   bytes.Buffer
}

// machine keeps its disk and settings across restarts.
type machine struct {
	c         *cluster
	id        int32
	name      string
	disk      *vfs.Mem
	directory protocol.UUID
	voters    []int32 // The cluster's, unless set.
	clusterID protocol.UUID
	*process
}

type process struct {
	*quorum.Quorum
	host   *memnet.Host
	server *transport.Server

	mu          sync.Mutex
	epoch       protocol.LeaderEpoch // 0 unless it leads.
	failure     error
	unreachable []int32
}

func withCluster(t *testing.T, voters int32, test func(*testing.T, *cluster)) {
	synctest.Test(t, func(t *testing.T) {
		c := &cluster{t: t, fabric: memnet.New(), images: map[string][]byte{}}
		for id := range voters {
			c.voters = append(c.voters, id+1)
			c.add(id + 1)
		}
		defer func() {
			for _, m := range c.machines {
				m.kill()
			}
			if t.Failed() {
				t.Log(c.logs.String())
			}
		}()
		test(t, c)
	})
}

func (c *cluster) Write(line []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.logs.Write(line)
}

func (c *cluster) add(id int32) *machine {
	m := &machine{c: c, id: id, name: fmt.Sprint("node", len(c.machines)+1), disk: vfs.NewMem(), directory: protocol.NewUUID()}
	c.machines = append(c.machines, m)
	return m
}

func (c *cluster) node(n int32) *machine { return c.machines[n-1] }

func (c *cluster) running() []*machine {
	return slices.DeleteFunc(slices.Clone(c.machines), func(m *machine) bool { return m.process == nil })
}

// others returns the running machines but one.
func (c *cluster) others(but *machine) []*machine {
	return slices.DeleteFunc(c.running(), func(m *machine) bool { return m == but })
}

// start starts whatever is not running, and waits for all to be admitted.
func (c *cluster) start() {
	c.t.Helper()
	for _, m := range c.machines {
		if m.process == nil {
			m.start()
		}
	}
	for _, m := range c.machines {
		if err := m.admission(time.Minute); err != nil {
			c.t.Fatalf("%s: %v", m.name, err)
		}
	}
}

func (m *machine) start() {
	m.c.t.Helper()
	if err := m.tryStart(); err != nil {
		m.c.t.Fatal(err)
	}
}

func (m *machine) tryStart() (err error) {
	p := &process{host: m.c.fabric.Host(m.name)}
	voters := m.voters
	if voters == nil {
		voters = m.c.voters
	}
	log := slog.New(slog.NewTextHandler(m.c, nil)).With("at", m.name)
	cfg := quorum.Config{
		Self:        quorum.Member{NodeID: m.id, Directory: m.directory, Address: m.name + ":9093", Controller: slices.Contains(voters, m.id)},
		Incarnation: protocol.NewUUID(), ClusterID: m.clusterID, ElectionTimeout: electionTimeout, SnapshotBytes: 2000,
		FS: m.disk, Dir: logDir, Dialer: resolver{m.c, p.host}, Network: p.host, Logger: log,
		Fail: func(err error) { p.locked(func() { p.failure = err }) },
	}
	for _, id := range voters {
		cfg.Voters = append(cfg.Voters, config.Voter{ID: id, Endpoint: config.Endpoint{Host: fmt.Sprint("node", id), Port: 9093}})
	}
	if err := vfs.MakeDir(m.disk, "/data"); err != nil {
		return err
	}
	if p.Quorum, err = quorum.Open(cfg); err != nil {
		return err
	}
	listener, err := p.host.Listen(cfg.Self.Address)
	if err != nil {
		return err
	}
	table := api.NewServer()
	if slices.Contains(m.c.voters, m.id) {
		table.Add(&api.Quorum{Quorum: p.Quorum})
	}
	limits := transport.Limits{RequestBytes: 100 << 20, ControlRequestBytes: 1 << 20, Connections: 1000, ConnectionsPerIP: 1000, Stall: time.Minute}
	p.server = transport.Serve(listener, transport.NewBudget(limits), table.Opener("CONTROLLER", api.ControllerListener, &auth.Listener{}), log)
	p.SetLeader(p)
	p.OnImage(m.c.checker(p))
	p.Start()
	m.process = p
	return nil
}

type resolver struct {
	c    *cluster
	host *memnet.Host
}

func (r resolver) Dial(ctx context.Context, address string) (net.Conn, error) {
	if r.c.unnamed.Load() {
		return nil, &net.DNSError{Err: "no such host", Name: address, IsNotFound: true}
	}
	return r.host.Dial(ctx, address)
}

// checker compares each image with the other nodes', and each delta with the images.
func (c *cluster) checker(p *process) func(*metadata.Image, *metadata.Delta) {
	last := metadata.Empty()
	return func(image *metadata.Image, delta *metadata.Delta) {
		if want := metadata.Diff(last, image).Groups; image.Offset < last.Offset || !slices.Equal(delta.Groups, want) {
			c.t.Errorf("from offset %d to %d the delta has %v, want %v", last.Offset, image.Offset, delta.Groups, want)
		}
		last = image
		key, encoded := fmt.Sprint(p.ClusterID(), image.Offset), image.EncodeSnapshot()
		c.mu.Lock()
		defer c.mu.Unlock()
		if first, seen := c.images[key]; seen && !bytes.Equal(first, encoded) {
			c.t.Errorf("two nodes differ at offset %d", image.Offset)
		}
		c.images[key] = encoded
	}
}

func (p *process) locked(fn func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	fn()
}

func (p *process) Lead(epoch protocol.LeaderEpoch, _ *metadata.Image) {
	p.locked(func() { p.epoch = epoch })
}
func (p *process) NodesRead(map[int32]metadata.Version) {}
func (p *process) Resign()                              { p.locked(func() { p.epoch = 0 }) }
func (p *process) Unreachable(id int32) {
	p.locked(func() { p.unreachable = append(p.unreachable, id) })
}

func (p *process) leading() (epoch protocol.LeaderEpoch) {
	p.locked(func() { epoch = p.epoch })
	return epoch
}

func (p *process) failed() (err error) {
	p.locked(func() { err = p.failure })
	return err
}

func (p *process) reported(id int32) (yes bool) {
	p.locked(func() { yes = slices.Contains(p.unreachable, id) })
	return yes
}

func (m *machine) admission(patience time.Duration) error {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	return m.AwaitAdmission(ctx)
}

func (m *machine) kill()             { m.end((*vfs.Mem).Kill) }
func (m *machine) crash(seed uint64) { m.end(func(d *vfs.Mem) *vfs.Mem { return d.Crash(seed) }) }

func (m *machine) wipe() {
	m.kill()
	m.disk, m.directory = vfs.NewMem(), protocol.NewUUID()
}

func (m *machine) end(survivor func(*vfs.Mem) *vfs.Mem) {
	if m.process != nil {
		m.host.Kill()
	}
	m.disk = survivor(m.disk)
	if m.process != nil {
		_ = m.Close() // Its disk is gone.
		m.server.Close()
		m.process = nil
	}
}

func (m *machine) isolate() {
	for _, other := range m.c.machines {
		m.c.fabric.Cut(m.name, other.name)
		m.c.fabric.Cut(other.name, m.name)
	}
}

// eventually returns how long the condition took to hold.
func (c *cluster) eventually(what string, holds func() bool) time.Duration {
	c.t.Helper()
	began := time.Now()
	for synctest.Wait(); !holds(); synctest.Wait() {
		if time.Since(began) > time.Minute {
			c.t.Fatalf("never saw %s", what)
		}
		time.Sleep(10 * time.Millisecond)
	}
	return time.Since(began)
}

// newest returns the node that leads in the highest epoch, or nil.
func (c *cluster) newest() (leader *machine) {
	for _, m := range c.running() {
		if m.leading() > 0 && (leader == nil || m.leading() > leader.leading()) {
			leader = m
		}
	}
	return leader
}

func (c *cluster) leader() *machine {
	c.t.Helper()
	c.eventually("a leader", func() bool { return c.newest() != nil })
	return c.newest()
}

func marker(name string) []metadata.Record {
	return []metadata.Record{{Settings: &metadata.SettingsRecord{
		Resource: metadata.Resource{Type: metadata.GroupResource, Name: name}, Overrides: map[string]string{"k": "v"},
	}}}
}

func has(image *metadata.Image, name string) bool {
	return image.Overrides(metadata.Resource{Type: metadata.GroupResource, Name: name}) != nil
}

// tryWrite proposes a new marker, and remembers it if it commits in time.
func (m *machine) tryWrite(patience time.Duration) (string, error) {
	m.c.writes++
	name := fmt.Sprint("write-", m.c.writes)
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	err := m.Propose(m.leading(), marker(name))
	if err == nil {
		_, err = m.Await(ctx, func(image *metadata.Image) bool { return has(image, name) })
	}
	if err == nil {
		m.c.acked = append(m.c.acked, name)
	}
	return name, err
}

func (c *cluster) write(count int) {
	c.t.Helper()
	for range count {
		if _, err := c.leader().tryWrite(10 * time.Second); err != nil {
			c.t.Fatalf("writing: %v", err)
		}
	}
}

// converge waits until every running node has every acknowledged write.
func (c *cluster) converge() {
	c.t.Helper()
	for _, m := range c.running() {
		c.eventually("every acknowledged write on "+m.name, func() bool {
			if err := m.failed(); err != nil {
				c.t.Fatalf("%s: %v", m.name, err)
			}
			return !slices.ContainsFunc(c.acked, func(name string) bool { return !has(m.Image(), name) })
		})
	}
}

// expectMembers waits for a list such as "node1 node2 (node4)", where a learner is
// in brackets and a directory that no machine has any more is "lost".
func (c *cluster) expectMembers(want string) {
	c.t.Helper()
	seen := map[string]bool{}
	defer func() {
		if c.t.Failed() {
			c.t.Logf("saw %q", slices.Collect(maps.Keys(seen)))
		}
	}()
	c.eventually("members "+want, func() bool {
		d, err := c.leader().Describe(context.Background())
		if err != nil {
			return false
		}
		var names []string
		for _, r := range d.Replicas {
			name := "lost"
			if i := slices.IndexFunc(c.machines, func(m *machine) bool { return m.directory == r.Directory }); i >= 0 {
				name = c.machines[i].name
			}
			if !r.Voter {
				name = "(" + name + ")"
			}
			names = append(names, name)
		}
		seen[strings.Join(names, " ")] = true
		return strings.Join(names, " ") == want
	})
}

// expectRefusal waits for the node to stop with an error that has all the words.
func (m *machine) expectRefusal(words ...string) {
	m.c.t.Helper()
	m.c.eventually("a failure of "+m.name, func() bool { return m.failed() != nil })
	expectError(m.c.t, m.failed(), words...)
	if err := m.admission(time.Second); err != nil && !errors.Is(err, m.failed()) {
		m.c.t.Errorf("a waiter got %v", err)
	}
	m.kill()
}

func expectError(t *testing.T, err error, words ...string) {
	t.Helper()
	for _, word := range words {
		if err == nil || !strings.Contains(err.Error(), word) {
			t.Fatalf("got error %v, want one that says %q", err, word)
		}
	}
}
