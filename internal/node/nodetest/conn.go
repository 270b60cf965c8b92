package nodetest

import (
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"testing"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Conn sends requests exactly as written, in the version that they name, where a
// real client would choose versions and retry.
type Conn struct {
	net.Conn
	t             testing.TB
	correlationID int32
}

// Dial connects to a node's client listener.
func (c *Cluster) Dial(id int32) *Conn {
	c.t.Helper()
	socket, err := c.Fabric.Host(ClientHost).Dial(c.t.Context(), Addr(id))
	if err != nil {
		c.t.Fatal(err)
	}
	return NewConn(c.t, socket)
}

// NewConn wraps any connection to a broker, and closes it with the test.
func NewConn(t testing.TB, socket net.Conn) *Conn {
	t.Cleanup(func() { _ = socket.Close() })
	return &Conn{Conn: socket, t: t}
}

// Send writes a request without waiting for its answer.
func (c *Conn) Send(req kmsg.Request) error {
	c.correlationID++
	_, err := c.Write(kmsg.NewRequestFormatter(kmsg.FormatterClientID("nodetest")).AppendRequest(nil, req, c.correlationID))
	return err
}

// Receive reads the next answer, which must be the one to req.
func (c *Conn) Receive(req kmsg.Request) (kmsg.Response, error) {
	var size [4]byte
	if _, err := io.ReadFull(c, size[:]); err != nil {
		return nil, err
	}
	in := kbin.Reader{Src: make([]byte, binary.BigEndian.Uint32(size[:]))}
	if _, err := io.ReadFull(c, in.Src); err != nil {
		return nil, err
	}
	if id := in.Int32(); id < 1 || id > c.correlationID {
		return nil, fmt.Errorf("an answer has correlation id %d, which was never sent", id)
	}
	resp := req.ResponseKind()
	if resp.IsFlexible() && req.Key() != kmsg.ApiVersions.Int16() {
		kmsg.SkipTags(&in)
	}
	return resp, resp.ReadFrom(in.Src)
}

// Try sends a request and reads its answer.
func (c *Conn) Try(req kmsg.Request) (kmsg.Response, error) {
	if err := c.Send(req); err != nil {
		return nil, err
	}
	return c.Receive(req)
}

// Do is Try for a request that must be answered, with the answer's type.
func Do[Resp kmsg.Response](c *Conn, req kmsg.Request) Resp {
	c.t.Helper()
	resp, err := c.Try(req)
	if err != nil {
		c.t.Fatalf("%s v%d: %v", kmsg.NameForKey(req.Key()), req.GetVersion(), err)
	}
	return resp.(Resp)
}
