// Package memnet is a network in memory, with cut links, delays and lost hosts,
// for running whole nodes under testing/synctest.
package memnet

import (
	"context"
	"fmt"
	"net"
	"os"
	"strconv"
	"sync"
	"syscall"
	"time"
)

const backlog = 1024

// Fabric connects named hosts. It behaves as TCP does: a cut link loses nothing,
// it holds bytes until it is healed.
type Fabric struct {
	mu        sync.Mutex
	listeners map[address]*listener
	conns     map[*conn]struct{}
	links     map[link]fault
	changed   chan struct{} // Closed and replaced when a link changes.
	lastPort  int
}

type link struct{ from, to string }

type fault struct {
	cut   bool
	delay time.Duration
}

// New returns a fabric with every link whole.
func New() *Fabric {
	return &Fabric{
		listeners: map[address]*listener{}, conns: map[*conn]struct{}{}, links: map[link]fault{},
		changed: make(chan struct{}), lastPort: 40000,
	}
}

// Cut holds all that one host sends to another. The other direction still flows,
// but new connections need both.
func (f *Fabric) Cut(from, to string) {
	f.change(func() { f.links[link{from, to}] = fault{true, f.links[link{from, to}].delay} })
}

// Delay makes what one host sends to another from now on arrive late.
func (f *Fabric) Delay(from, to string, delay time.Duration) {
	f.change(func() { f.links[link{from, to}] = fault{f.links[link{from, to}].cut, delay} })
}

// Heal ends every cut and delay.
func (f *Fabric) Heal() { f.change(func() { clear(f.links) }) }

func (f *Fabric) change(edit func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	edit()
	close(f.changed)
	f.changed = make(chan struct{})
}

// Host returns a new process's view of the network from a named machine.
func (f *Fabric) Host(name string) *Host { return &Host{fabric: f, name: name} }

// Host is one process's transport.Network.
type Host struct {
	fabric *Fabric
	name   string
	killed bool
}

// Kill closes the process's sockets, as its death would, and lets it open no more.
func (h *Host) Kill() {
	h.fabric.change(func() {
		h.killed = true
		for _, l := range h.fabric.listeners {
			if l.host == h {
				l.close()
			}
		}
		for c := range h.fabric.conns {
			if c.host == h {
				c.close()
			}
		}
	})
}

// Listen binds a port on this host, whatever host the address names.
func (h *Host) Listen(hostPort string) (net.Listener, error) {
	at, err := parseAddress(hostPort)
	if err != nil {
		return nil, err
	}
	f := h.fabric
	f.mu.Lock()
	defer f.mu.Unlock()
	if at.host = h.name; at.port == 0 {
		at.port = f.freePort()
	}
	if h.killed || f.listeners[at] != nil {
		return nil, fmt.Errorf("listen %s: %w", at, syscall.EADDRINUSE)
	}
	l := &listener{host: h, at: at, pending: make(chan *conn, backlog)}
	f.listeners[at] = l
	return l, nil
}

// Dial connects to a host:port. Across a cut link it waits for ctx or a heal.
func (h *Host) Dial(ctx context.Context, hostPort string) (net.Conn, error) {
	to, err := parseAddress(hostPort)
	if err != nil {
		return nil, err
	}
	f := h.fabric
	f.mu.Lock()
	defer f.mu.Unlock()
	for !h.killed && (f.links[link{h.name, to.host}].cut || f.links[link{to.host, h.name}].cut) {
		changed := f.changed
		f.mu.Unlock()
		select {
		case <-changed:
		case <-ctx.Done():
		}
		if f.mu.Lock(); ctx.Err() != nil {
			return nil, dialError(to, ctx.Err())
		}
	}
	l := f.listeners[to]
	switch {
	case h.killed:
		return nil, dialError(to, os.NewSyscallError("connect", syscall.ENETDOWN))
	case l == nil || len(l.pending) == backlog:
		return nil, dialError(to, os.NewSyscallError("connect", syscall.ECONNREFUSED))
	}
	near, far := newConn(h, address{h.name, f.freePort()}), newConn(l.host, to)
	near.peer, far.peer = far, near
	l.pending <- far
	return near, nil
}

// dialError has the type by which clients know a failed dial.
func dialError(to address, cause error) error {
	return &net.OpError{Op: "dial", Net: "tcp", Addr: to, Err: cause}
}

// DialContext is Dial in the shape that kgo.Dialer takes.
func (h *Host) DialContext(ctx context.Context, _, hostPort string) (net.Conn, error) {
	return h.Dial(ctx, hostPort)
}

func (f *Fabric) freePort() int {
	f.lastPort = 40000 + (f.lastPort-40000+1)%25000
	return f.lastPort
}

type address struct {
	host string
	port int
}

func parseAddress(hostPort string) (address, error) {
	host, portText, err := net.SplitHostPort(hostPort)
	if err != nil {
		return address{}, err
	}
	port, err := strconv.Atoi(portText)
	return address{host, port}, err
}

func (address) Network() string  { return "memory" }
func (a address) String() string { return net.JoinHostPort(a.host, strconv.Itoa(a.port)) }

type listener struct {
	host    *Host
	at      address
	pending chan *conn
}

func (l *listener) Addr() net.Addr { return l.at }

func (l *listener) Accept() (net.Conn, error) {
	if c, ok := <-l.pending; ok {
		return c, nil
	}
	return nil, net.ErrClosed
}

func (l *listener) Close() error {
	l.host.fabric.mu.Lock()
	defer l.host.fabric.mu.Unlock()
	l.close()
	return nil
}

func (l *listener) close() {
	if listeners := l.host.fabric.listeners; listeners[l.at] == l {
		delete(listeners, l.at)
		close(l.pending)
		for c := range l.pending {
			c.close()
		}
	}
}
