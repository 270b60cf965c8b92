package peer

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl"

	"github.com/millrace-io/millrace/internal/auth"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

const (
	loginTimeout       = 10 * time.Second
	maxLoginReplyBytes = 64 << 10
)

// SecureDialer opens connections that have finished their TLS handshake and their
// SASL login, where its client has either.
type SecureDialer struct {
	Network Dialer
	Client  auth.Client
	Logger  *slog.Logger

	// lastFailure keeps endless retries from repeating a line of the log.
	lastFailure atomic.Pointer[string]
}

// Dial implements Dialer.
func (d *SecureDialer) Dial(ctx context.Context, address string) (net.Conn, error) {
	socket, err := d.Network.Dial(ctx, address)
	if err != nil || d.Client.TLS == nil && d.Client.SASL == nil {
		return socket, err
	}
	ctx, cancel := context.WithTimeout(ctx, loginTimeout)
	defer cancel()
	keep := context.AfterFunc(ctx, func() { _ = socket.Close() })
	conn, err := d.secure(ctx, socket, address)
	if keep() && err == nil {
		return conn, nil
	}
	_ = socket.Close()
	// Callers retry in silence, and this fault seldom mends itself.
	err = cmp.Or(ctx.Err(), err)
	if text := err.Error(); ctx.Err() == nil {
		if last := d.lastFailure.Swap(&text); last == nil || *last != text {
			d.Logger.Warn("Cannot log in to another node", "address", address, "cause", err)
		}
	}
	return nil, fmt.Errorf("logging in to %s: %w", address, err)
}

func (d *SecureDialer) secure(ctx context.Context, conn net.Conn, address string) (net.Conn, error) {
	if d.Client.TLS != nil {
		host, _, _ := net.SplitHostPort(address)
		encrypted := tls.Client(conn, d.Client.TLSFor(host))
		if err := encrypted.Handshake(); err != nil {
			return nil, err
		}
		conn = encrypted
	}
	if d.Client.SASL == nil {
		return conn, nil
	}
	l := &login{Conn: conn, mechanism: d.Client.SASL, address: address}
	err := l.logIn(ctx, func(req kmsg.Request) (kmsg.Response, error) {
		resp := req.ResponseKind()
		resp.SetVersion(req.GetVersion())
		return resp, exchangeOnce(conn, req, resp)
	})
	if l.renewAt.IsZero() {
		return conn, err
	}
	return l, err
}

// login is a connection whose login ends, with its token or by connections.max.reauth.ms.
type login struct {
	net.Conn
	mechanism sasl.Mechanism
	address   string
	renewAt   time.Time
}

func (l *login) logIn(ctx context.Context, exchange func(kmsg.Request) (kmsg.Response, error)) error {
	began := time.Now()
	resp, err := exchange(&kmsg.SASLHandshakeRequest{Version: 1, Mechanism: l.mechanism.Name()})
	if err != nil {
		return err
	}
	if err := protocol.FromWire(resp.(*kmsg.SASLHandshakeResponse).ErrorCode, nil); err != nil {
		return err
	}
	session, token, err := l.mechanism.Authenticate(ctx, l.address)
	for done := false; err == nil && !done; {
		if resp, err = exchange(&kmsg.SASLAuthenticateRequest{Version: 1, SASLAuthBytes: token}); err != nil {
			break
		}
		answer := resp.(*kmsg.SASLAuthenticateResponse)
		if answer.SessionLifetimeMillis > 0 {
			// The other half is for a request on its way.
			l.renewAt = began.Add(protocol.Millis(answer.SessionLifetimeMillis) / 2)
		}
		if err = protocol.FromWire(answer.ErrorCode, answer.ErrorMessage); err == nil {
			done, token, err = session.Challenge(answer.SASLAuthBytes)
		}
	}
	return err
}

// exchangeOnce makes a call of an inflexible version before a Conn reads the socket.
func exchangeOnce(conn net.Conn, req kmsg.Request, resp kmsg.Response) error {
	if _, err := conn.Write(new(kmsg.RequestFormatter).AppendRequest(nil, req, 0)); err != nil {
		return err
	}
	var header [8]byte // The size and the correlation id.
	if _, err := io.ReadFull(conn, header[:]); err != nil {
		return err
	}
	size := binary.BigEndian.Uint32(header[:])
	if size < 4 || size > maxLoginReplyBytes {
		return errors.New("the answer is not one to a login; give every node the same listener.security.protocol.map")
	}
	body := make([]byte, size-4)
	if _, err := io.ReadFull(conn, body); err != nil {
		return err
	}
	return resp.ReadFrom(body)
}
