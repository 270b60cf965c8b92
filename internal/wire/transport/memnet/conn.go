package memnet

import (
	"bytes"
	"io"
	"net"
	"os"
	"syscall"
	"time"
)

// windowBytes is how much a writer may be ahead of its reader.
const windowBytes = 1 << 20

// conn is one end of a connection. The fabric's lock guards all of it.
type conn struct {
	host  *Host
	at    address
	peer  *conn
	inbox []packet
	// unread is the bytes in inbox.
	unread                      int
	closed                      bool
	readDeadline, writeDeadline time.Time
	changed                     chan struct{} // Made by a waiter, closed by wake.
}

// packet is one write on its way. No bytes means that the sender has closed.
type packet struct {
	bytes   []byte
	arrival time.Time
}

func newConn(host *Host, at address) *conn {
	c := &conn{host: host, at: at}
	host.fabric.conns[c] = struct{}{}
	return c
}

func (c *conn) Read(into []byte) (int, error) {
	f := c.host.fabric
	f.mu.Lock()
	defer f.mu.Unlock()
	for {
		if err := c.check(c.readDeadline); err != nil {
			return 0, err
		}
		until := c.readDeadline
		if len(c.inbox) > 0 && !f.links[link{c.peer.at.host, c.at.host}].cut {
			first := &c.inbox[0]
			if !time.Now().Before(first.arrival) {
				return c.take(first, into)
			}
			if until.IsZero() || first.arrival.Before(until) {
				until = first.arrival
			}
		}
		c.wait(until)
	}
}

func (c *conn) take(first *packet, into []byte) (int, error) {
	if len(first.bytes) == 0 {
		return 0, io.EOF
	}
	n := copy(into, first.bytes)
	if first.bytes = first.bytes[n:]; len(first.bytes) == 0 {
		c.inbox = c.inbox[1:]
	}
	if c.unread >= windowBytes {
		c.peer.wake()
	}
	c.unread -= n
	return n, nil
}

func (c *conn) Write(b []byte) (int, error) {
	f := c.host.fabric
	f.mu.Lock()
	defer f.mu.Unlock()
	written := 0
	for written < len(b) {
		if err := c.check(c.writeDeadline); err != nil {
			return written, err
		}
		if c.peer.closed && !f.links[link{c.peer.at.host, c.at.host}].cut {
			return written, syscall.EPIPE
		}
		if n := min(len(b)-written, windowBytes-c.peer.unread); n > 0 {
			c.send(bytes.Clone(b[written : written+n]))
			written += n
		} else {
			c.wait(c.writeDeadline)
		}
	}
	return written, nil
}

func (c *conn) send(b []byte) {
	delay := c.host.fabric.links[link{c.at.host, c.peer.at.host}].delay
	c.peer.inbox = append(c.peer.inbox, packet{b, time.Now().Add(delay)})
	c.peer.unread += len(b)
	c.peer.wake()
}

func (c *conn) check(deadline time.Time) error {
	if c.closed {
		return net.ErrClosed
	}
	if !deadline.IsZero() && !time.Now().Before(deadline) {
		return os.ErrDeadlineExceeded
	}
	return nil
}

// wait gives up the lock until this end or a link changes, or the time comes.
func (c *conn) wait(until time.Time) {
	if c.changed == nil {
		c.changed = make(chan struct{})
	}
	f := c.host.fabric
	changed, links := c.changed, f.changed
	f.mu.Unlock()
	defer f.mu.Lock()
	var timeout <-chan time.Time
	if !until.IsZero() {
		timer := time.NewTimer(time.Until(until))
		defer timer.Stop()
		timeout = timer.C
	}
	select {
	case <-changed:
	case <-links:
	case <-timeout:
	}
}

func (c *conn) wake() {
	if c.changed != nil {
		close(c.changed)
		c.changed = nil
	}
}

func (c *conn) close() {
	if !c.closed {
		c.closed = true
		delete(c.host.fabric.conns, c)
		c.send(nil)
	}
	c.wake()
}

func (c *conn) update(edit func()) error {
	c.host.fabric.mu.Lock()
	defer c.host.fabric.mu.Unlock()
	edit()
	c.wake()
	return nil
}

func (c *conn) Close() error         { return c.update(c.close) }
func (c *conn) LocalAddr() net.Addr  { return c.at }
func (c *conn) RemoteAddr() net.Addr { return c.peer.at }

func (c *conn) SetDeadline(t time.Time) error {
	return c.update(func() { c.readDeadline, c.writeDeadline = t, t })
}
func (c *conn) SetReadDeadline(t time.Time) error  { return c.update(func() { c.readDeadline = t }) }
func (c *conn) SetWriteDeadline(t time.Time) error { return c.update(func() { c.writeDeadline = t }) }
