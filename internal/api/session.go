package api

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/auth"
	"github.com/millrace-io/millrace/internal/wire/transport"
)

var errBadHeader = errors.New("a request's header is cut short; check that the client speaks Kafka's protocol")

// session turns one connection's frames into calls.
type session struct {
	call     Call
	login    login
	onClose  func()
	members  streamsMembers
	spokeFor []groupMember
	admitted bool      // The node was ready for an earlier request.
	throttle *throttle // Nil until a quota is set.

	// What a subscription to metrics can select the client by.
	software, softwareVersion, port string
}

// Opener returns what a listener needs to serve this table.
func (s *Server) Opener(listener string, reach Reach, security *auth.Listener) transport.Opener {
	return func(ctx context.Context, peer transport.Peer) transport.Handler {
		sn := &session{port: peer.Port, login: login{security: security, done: len(security.Mechanisms) == 0}}
		sn.call = Call{
			Caller:   auth.Caller{Principal: security.Principal(peer.Certificate), Host: peer.Host},
			Listener: listener, ctx: ctx, server: s, reach: reach, session: sn,
		}
		return sn
	}
}

func (sn *session) LoggedIn() bool { return sn.login.done }

func (sn *session) Close() {
	if sn.onClose != nil {
		sn.onClose()
	}
	sn.call.server.software.forget(sn, sn.spokeFor)
	sn.members.disconnected(sn.call.ctx)
}

func (sn *session) Handle(frame []byte, out *transport.Response) error {
	c := &sn.call
	if sn.login.headerless {
		return sn.headerlessStep(frame, out)
	}
	in := kbin.Reader{Src: frame}
	key, version, correlationID := in.Int16(), in.Int16(), in.Int32()
	out.Buf = binary.BigEndian.AppendUint32(out.Buf, uint32(correlationID))

	r := c.server.routes[key]
	isAPIVersions := key == kmsg.ApiVersions.Int16()
	if r != nil && isAPIVersions && version > r.newest {
		out.Buf = tooNewAPIVersions(r).AppendTo(out.Buf)
		return nil
	}
	if r == nil || r.reach&c.reach == 0 || !r.serves(version) {
		return unsupported(key, version)
	}
	if err := cmp.Or(sn.login.permits(key), sn.login.confirm(c)); err != nil {
		return err
	}
	// A login waits too, since it must see the stored credentials.
	if !sn.admitted && r.reach&c.reach&ClientListener != 0 {
		select {
		case <-c.server.ready:
			sn.admitted = true
		case <-c.ctx.Done():
			return c.ctx.Err()
		}
	}
	c.Version = version

	// The comparison does not allocate, and the id seldom changes.
	if id := in.Span(int(max(in.Int16(), 0))); string(id) != c.ClientID {
		c.ClientID = string(id)
	}
	if version >= r.flexibleFrom {
		skipTags(&in)
		// A client must be able to read ApiVersions before it knows any version.
		if !isAPIVersions {
			out.Buf = append(out.Buf, 0)
		}
	}
	if !in.Ok() {
		return errBadHeader
	}
	c.meter, c.began = r.meter, r.meter.Begin(len(frame))
	var err error
	if r.raw != nil {
		err = r.raw(c, in.Src, out)
	} else {
		err = answer(c, r, in.Src, out)
		out.HangUp(sn.login.failure)
		out.Mute(sn.throttle.takeMute())
	}
	if !out.Deferred() {
		r.meter.End(c.began, out.Size())
	}
	return err
}

// skipTags is kmsg.SkipTags without the interface that would move in to the heap.
func skipTags(in *kbin.Reader) {
	for n := in.Uvarint(); n > 0 && in.Ok(); n-- {
		in.Uvarint()
		in.Span(int(in.Uvarint()))
	}
}

func answer(c *Call, r *route, body []byte, out *transport.Response) error {
	req := r.newRequest()
	req.SetVersion(c.Version)
	// A decoded request points into its bytes, and these are pooled.
	if err := req.ReadFrom(bytes.Clone(body)); err != nil {
		return fmt.Errorf("a %s v%d request from client %q is unreadable: %w", kmsg.NameForKey(r.key), c.Version, c.ClientID, err)
	}
	resp := r.typed(c, req)
	if resp == nil {
		return fmt.Errorf("a %s request from client %q cannot be answered", kmsg.NameForKey(r.key), c.ClientID)
	}
	out.Buf = resp.AppendTo(out.Buf)
	return nil
}
