package harness

import (
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
)

// Links relays all traffic between a cluster's nodes, so that a test can cut it
// while clients still reach every node. Like a real cut, it holds bytes and closes
// nothing.
type Links struct {
	mu      sync.Mutex
	changed sync.Cond
	closed  bool
	// isolated is nil when all links are whole.
	isolated *Node
	pid      int
	running  sync.WaitGroup
}

// RelayLinks gives the nodes, which must not have started, an inter-broker
// listener of their own and relays that and the controller listener.
func (c *Cluster) RelayLinks() *Links {
	l := &Links{}
	l.changed.L = &l.mu
	ctx, cancel := context.WithCancel(context.Background())
	c.t.Cleanup(func() {
		cancel()
		l.set(func() { l.closed = true })
		l.running.Wait()
	})
	relay := func(n *Node, target string) string {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		check(c.t, err)
		context.AfterFunc(ctx, func() { _ = listener.Close() })
		l.running.Go(func() {
			for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
				l.running.Go(func() { l.relay(ctx, conn, n, target) })
			}
		})
		return listener.Addr().String()
	}
	var voters []string
	for _, n := range c.Nodes {
		internal := FreeAddr(c.t)
		controller := relay(n, n.ControllerAddr)
		voters = append(voters, fmt.Sprintf("%d@%s", n.ID, controller))
		n.Settings["listeners"] += ",INTERNAL://" + internal
		n.Settings["advertised.listeners"] = fmt.Sprintf("PLAINTEXT://%s,INTERNAL://%s,CONTROLLER://%s", n.Addr, relay(n, internal), controller)
		n.Settings["listener.security.protocol.map"] = "PLAINTEXT:PLAINTEXT,INTERNAL:PLAINTEXT,CONTROLLER:PLAINTEXT"
		n.Settings["inter.broker.listener.name"] = "INTERNAL"
	}
	for _, n := range c.Nodes {
		n.Settings["controller.quorum.voters"] = strings.Join(voters, ",")
	}
	return l
}

// Isolate cuts a running node off from the others, in both directions.
func (l *Links) Isolate(n *Node) { l.set(func() { l.isolated, l.pid = n, n.PID() }) }

// Heal lets everything flow again.
func (l *Links) Heal() { l.set(func() { l.isolated = nil }) }

func (l *Links) set(change func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	change()
	l.changed.Broadcast()
}

func (l *Links) relay(ctx context.Context, from net.Conn, to *Node, target string) {
	defer from.Close()
	defer context.AfterFunc(ctx, func() { _ = from.Close() })()
	socket := socketOf(from.RemoteAddr(), from.LocalAddr())
	pass := func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		for !l.closed && l.isolated != nil && (l.isolated == to || owns(l.pid, socket)) {
			l.changed.Wait()
		}
	}
	pass()
	onward, err := net.Dial("tcp", target)
	if err != nil {
		return
	}
	pump := func(dst, src net.Conn) {
		defer dst.Close()
		for buffer := make([]byte, 64<<10); ; {
			n, err := src.Read(buffer)
			pass()
			if _, failed := dst.Write(buffer[:n]); err != nil || failed != nil {
				return
			}
		}
	}
	l.running.Go(func() { pump(onward, from) })
	pump(from, onward)
}

// socketOf names a socket as /proc/PID/fd does. Every node dials from the same
// address, so only the kernel can tell whose a connection is.
func socketOf(local, remote net.Addr) string {
	table, _ := os.ReadFile("/proc/net/tcp")
	port := func(a net.Addr) string { return fmt.Sprintf(":%04X", a.(*net.TCPAddr).Port) }
	for line := range strings.Lines(string(table)) {
		if f := strings.Fields(line); len(f) > 9 && strings.HasSuffix(f[1], port(local)) && strings.HasSuffix(f[2], port(remote)) {
			return "socket:[" + f[9] + "]"
		}
	}
	return ""
}

func owns(pid int, socket string) bool {
	files, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", pid))
	for _, file := range files {
		if target, err := os.Readlink(file); err == nil && target == socket {
			return true
		}
	}
	return false
}
