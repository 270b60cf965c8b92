package api

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/auth"
	"github.com/millrace-io/millrace/internal/wire/protocol"
	"github.com/millrace-io/millrace/internal/wire/transport"
)

// login is where a connection stands with SASL.
type login struct {
	security  *auth.Listener
	done      bool
	expiry    time.Time     // Zero if the login lasts.
	exchange  auth.Exchange // Non-nil from a handshake to the last token.
	mechanism string
	// early marks a login from before the node had the cluster's credentials.
	early bool
	// headerless is set by a v0 handshake, after which tokens come bare.
	headerless bool
	// failure ends the connection once the client has been told.
	failure error
}

func isSASL(key int16) bool {
	return key == kmsg.SASLHandshake.Int16() || key == kmsg.SASLAuthenticate.Int16()
}

// permits is the one gate before every API.
func (l *login) permits(key int16) error {
	switch {
	case isSASL(key), key == kmsg.ApiVersions.Int16() && l.exchange == nil:
		return nil
	case !l.done || l.exchange != nil:
		return fmt.Errorf("a %s request came before a login; give the client this listener's security.protocol and a SASL user", kmsg.NameForKey(key))
	case !l.expiry.IsZero() && time.Now().After(l.expiry):
		return errors.New("a login outlived its token or connections.max.reauth.ms without being renewed")
	}
	return nil
}

// confirm ends an early login whose password turns out to have been replaced. A node
// that holds the new one logs in again.
func (l *login) confirm(c *Call) error {
	if !l.early || !l.done || !c.server.IsReady() {
		return nil
	}
	if l.early = false; l.security.Replaced(l.mechanism, c.Principal) {
		return fmt.Errorf("%q logged in during start-up, perhaps with a password that has been replaced", c.Principal)
	}
	return nil
}

func saslHandshake(c *Call, req *kmsg.SASLHandshakeRequest) *kmsg.SASLHandshakeResponse {
	if c.session == nil {
		return nil
	}
	l := &c.session.login
	resp := &kmsg.SASLHandshakeResponse{SupportedMechanisms: l.security.Mechanisms}
	switch {
	case len(l.security.Mechanisms) == 0:
		resp.ErrorCode = kerr.IllegalSaslState.Code
	case l.exchange != nil:
		l.failure = protocol.Errorf(kerr.IllegalSaslState, "a second SASL handshake came in the middle of a login")
	case !slices.Contains(l.security.Mechanisms, req.Mechanism):
		l.failure = protocol.Errorf(kerr.UnsupportedSaslMechanism, "SASL mechanism %q is not enabled; use one of %q", req.Mechanism, l.security.Mechanisms)
	default:
		l.exchange, l.mechanism, l.headerless = l.security.Begin(c.ctx, req.Mechanism), req.Mechanism, req.Version == 0
		l.early = l.early || !c.server.IsReady()
	}
	if l.failure != nil {
		resp.ErrorCode = protocol.Code(l.failure)
	}
	return resp
}

func saslAuthenticate(c *Call, req *kmsg.SASLAuthenticateRequest) *kmsg.SASLAuthenticateResponse {
	if c.session == nil {
		return nil
	}
	l, resp := &c.session.login, kmsg.NewPtrSASLAuthenticateResponse()
	err := protocol.Errorf(kerr.IllegalSaslState, "no SASL login is under way; send SaslHandshake first, to a listener that uses SASL")
	if l.exchange != nil {
		resp.SASLAuthBytes, err = c.session.step(req.SASLAuthBytes)
	}
	if !l.done || l.exchange != nil {
		l.failure = err
	} else if err == nil && !l.expiry.IsZero() {
		resp.SessionLifetimeMillis = max(time.Until(l.expiry).Round(time.Millisecond).Milliseconds(), 1)
	}
	resp.ErrorCode, resp.ErrorMessage = protocol.Code(err), protocol.Message(err)
	return resp
}

func (sn *session) headerlessStep(token []byte, out *transport.Response) error {
	reply, err := sn.step(token)
	out.Buf = append(out.Buf, reply...)
	return err
}

// step takes one token of a login.
func (sn *session) step(token []byte) ([]byte, error) {
	l := &sn.login
	reply, proved, err := l.exchange(token)
	principal := proved.Principal
	if principal != "" && l.done && principal != sn.call.Principal {
		err = protocol.Errorf(kerr.SaslAuthenticationFailed, "a connection cannot change its user; open a new one")
	}
	if err != nil {
		select {
		case <-time.After(l.security.FailureDelay):
		case <-sn.call.ctx.Done():
		}
		return nil, err
	}
	if principal != "" {
		sn.call.Principal, l.done, l.exchange, l.headerless = principal, true, nil, false
		l.expiry = proved.Expiry
		if limit := time.Now().Add(l.security.Lifetime); l.security.Lifetime > 0 && (l.expiry.IsZero() || limit.Before(l.expiry)) {
			l.expiry = limit
		}
	}
	return reply, nil
}
