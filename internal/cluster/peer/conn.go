package peer

import (
	"bufio"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/wire/protocol"
)

const (
	dialTimeout      = 3 * time.Second
	maxResponseBytes = 1 << 30
	// maxKeptBytes keeps one large request, such as a snapshot, from holding its
	// memory for the life of a connection.
	maxKeptBytes = 64 << 10
	clientID     = "millrace"
)

// Dialer opens connections to other nodes.
type Dialer interface {
	Dial(ctx context.Context, address string) (net.Conn, error)
}

// Conn is a connection to another node that carries one call at a time. It reads
// even while idle, so that the death of the other end is known at once.
type Conn struct {
	socket  net.Conn
	address string
	out     []byte
	calls   int32

	expected chan int32 // The correlation id of the call in flight.
	frames   chan []byte
	broken   chan struct{}
	cause    error // Set before broken is closed.
}

// Connect dials a host:port. Its error wraps the dialer's.
func Connect(ctx context.Context, dialer Dialer, address string) (*Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	socket, err := dialer.Dial(ctx, address)
	if err != nil {
		return nil, protocol.Errorf(kerr.NetworkException, "cannot reach the node at %s: %w", address, err)
	}
	c := &Conn{
		socket: socket, address: address,
		expected: make(chan int32, 1), frames: make(chan []byte, 1), broken: make(chan struct{}),
	}
	go func() {
		c.cause = c.read()
		_ = socket.Close()
		close(c.broken)
	}()
	return c, nil
}

// Broken is closed once the connection has ended, for any reason.
func (c *Conn) Broken() <-chan struct{} { return c.broken }

// Close ends the connection. It may interrupt a call.
func (c *Conn) Close() error {
	_ = c.socket.Close() // The reader may have closed it first.
	<-c.broken
	return nil
}

// Call sends a request in the version that it has. The response points into a
// buffer that the next call overwrites. An error ends the connection.
func (c *Conn) Call(ctx context.Context, req kmsg.Request) (kmsg.Response, error) {
	stop := context.AfterFunc(ctx, func() { _ = c.socket.Close() })
	var resp kmsg.Response
	var err error
	if l, ends := c.socket.(*login); ends && time.Now().After(l.renewAt) {
		err = l.logIn(ctx, c.exchange)
	}
	if err == nil {
		resp, err = c.exchange(req)
	}
	if !stop() {
		err = ctx.Err()
	}
	if err == nil {
		return resp, nil
	}
	_ = c.Close()
	if ctx.Err() != nil {
		return nil, protocol.Errorf(kerr.RequestTimedOut, "the node at %s did not answer in time: %w", c.address, err)
	}
	return nil, protocol.Errorf(kerr.NetworkException, "the connection to the node at %s failed: %w", c.address, err)
}

func (c *Conn) exchange(req kmsg.Request) (kmsg.Response, error) {
	c.calls++
	select {
	case c.expected <- c.calls:
	case <-c.broken:
		return nil, c.cause
	}
	if err := c.write(req); err != nil {
		return nil, err
	}
	in := kbin.Reader{}
	select {
	case in.Src = <-c.frames:
	case <-c.broken:
		// A node that is stopping answers and then closes.
		if len(c.frames) == 0 {
			return nil, c.cause
		}
		in.Src = <-c.frames
	}
	if req.IsFlexible() && req.Key() != kmsg.ApiVersions.Int16() {
		kmsg.SkipTags(&in)
	}
	resp := req.ResponseKind()
	resp.SetVersion(req.GetVersion())
	return resp, errors.Join(in.Complete(), resp.ReadFrom(in.Src))
}

func (c *Conn) write(req kmsg.Request) error {
	out := append(c.out[:0], 0, 0, 0, 0)
	out = kbin.AppendInt16(out, req.Key())
	out = kbin.AppendInt16(out, req.GetVersion())
	out = kbin.AppendInt32(out, c.calls)
	out = kbin.AppendString(out, clientID)
	if req.IsFlexible() {
		out = append(out, 0)
	}
	out = req.AppendTo(out)
	binary.BigEndian.PutUint32(out, uint32(len(out)-4))
	if cap(out) <= maxKeptBytes {
		c.out = out
	}
	_, err := c.socket.Write(out)
	return err
}

func (c *Conn) read() error {
	in := bufio.NewReaderSize(c.socket, 1024)
	var header [8]byte
	var frame []byte
	for {
		if _, err := io.ReadFull(in, header[:]); err != nil {
			return err
		}
		size := int(int32(binary.BigEndian.Uint32(header[:]))) - 4
		id := int32(binary.BigEndian.Uint32(header[4:]))
		if len(c.expected) == 0 || <-c.expected != id {
			return errors.New("it sent something other than an answer; check that the address is a Millrace listener")
		}
		if size < 0 || size > maxResponseBytes {
			return fmt.Errorf("it announced an answer of %d bytes, and the limit is %d", size, maxResponseBytes)
		}
		frame = slices.Grow(frame[:0], size)[:size]
		if _, err := io.ReadFull(in, frame); err != nil {
			return err
		}
		c.frames <- frame
	}
}
