package main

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

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/interop/harness"
)

const maxFrameBytes = 100 << 20

// versions are the ones that current clients use. All have flexible headers.
var versions = map[kmsg.Key]int16{
	kmsg.Produce:               13,
	kmsg.Fetch:                 17,
	kmsg.Metadata:              12,
	kmsg.CreateTopics:          7,
	kmsg.FindCoordinator:       4,
	kmsg.InitProducerID:        5,
	kmsg.TxnOffsetCommit:       5,
	kmsg.DescribeQuorum:        2,
	kmsg.EndTxn:                5,
	kmsg.StreamsGroupHeartbeat: 0,
}

var formatter = kmsg.NewRequestFormatter(kmsg.FormatterClientID("bench"))

// conn is a bare connection to a broker. On a small machine a full client costs
// more than the broker does, and would be what gets measured.
//
// One goroutine may send while another receives.
type conn struct {
	socket  net.Conn
	release func() bool
	reader  *bufio.Reader
	out, in []byte
	sent    int32
}

// dial connects to addr. The end of ctx closes the connection.
func dial(ctx context.Context, addr string) (*conn, error) {
	const lifetime = 15 * time.Minute // So that a broker that hangs fails the run.
	socket, err := new(net.Dialer).DialContext(ctx, "tcp", addr)
	if err != nil {
		return nil, err
	}
	c := &conn{socket: socket, reader: bufio.NewReader(socket)}
	c.release = context.AfterFunc(ctx, func() { socket.Close() })
	return c, socket.SetDeadline(time.Now().Add(lifetime))
}

func (r *run) dial(addr string) *conn {
	c, err := dial(r.Context(), addr)
	r.check(err)
	return c
}

func (c *conn) close() {
	c.release()
	c.socket.Close()
}

func (c *conn) send(request kmsg.Request) error {
	request.SetVersion(versions[kmsg.Key(request.Key())])
	c.sent++
	c.out = formatter.AppendRequest(c.out[:0], request, c.sent)
	_, err := c.socket.Write(c.out)
	return err
}

// receive decodes the next response, whose bytes last until the one after.
func (c *conn) receive(response kmsg.Response) (err error) {
	const headerBytes = 5 // The correlation id, and no tags.
	if c.in, err = readFrame(c.reader, c.in); err != nil {
		return err
	}
	if len(c.in) < headerBytes {
		return io.ErrUnexpectedEOF
	}
	response.SetVersion(versions[kmsg.Key(response.Key())])
	return response.ReadFrom(c.in[headerBytes:])
}

func (c *conn) call(request kmsg.Request, response kmsg.Response) error {
	if err := c.send(request); err != nil {
		return err
	}
	return c.receive(response)
}

// readFrame reads one length-prefixed frame, into buffer if it fits.
func readFrame(r io.Reader, buffer []byte) ([]byte, error) {
	buffer = slices.Grow(buffer[:0], 4)[:4]
	if _, err := io.ReadFull(r, buffer); err != nil {
		return buffer, err
	}
	size := int(binary.BigEndian.Uint32(buffer))
	if size < 0 || size > maxFrameBytes {
		return buffer, fmt.Errorf("a frame has %d bytes, over the limit of %d", size, maxFrameBytes)
	}
	buffer = slices.Grow(buffer[:0], size)[:size]
	_, err := io.ReadFull(r, buffer)
	return buffer, err
}

// retryPause is short so that a measured wait is the broker's, not the client's.
const retryPause = 2 * time.Millisecond

// retry repeats attempt while the broker answers with a code that means "not yet".
func retry(ctx context.Context, attempt func() error) error {
	return retryWhile(ctx, notYet, attempt)
}

// reconnect is retry for an attempt that dials, and so can outlive a broker.
func reconnect(ctx context.Context, attempt func() error) error {
	return retryWhile(ctx, func(err error) bool {
		_, isCode := errors.AsType[*kerr.Error](err)
		return !isCode || notYet(err)
	}, attempt)
}

func notYet(err error) bool {
	return kerr.IsRetriable(err) || errors.Is(err, kerr.ConcurrentTransactions)
}

func retryWhile(ctx context.Context, passing func(error) bool, attempt func() error) error {
	deadline := time.Now().Add(5 * harness.Patience)
	for {
		err := attempt()
		if err == nil || !passing(err) || ctx.Err() != nil || time.Now().After(deadline) {
			return err
		}
		time.Sleep(retryPause)
	}
}
