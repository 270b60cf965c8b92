package api

import (
	"context"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/auth"
	"github.com/millrace-io/millrace/internal/metrics"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// Call is the circumstances of one request. A connection reuses its Call, so a
// handler copies what it needs after it has returned.
type Call struct {
	auth.Caller
	Listener string // The name of the listener that the request came in on.
	ClientID string
	Version  int16

	ctx     context.Context
	server  *Server
	reach   Reach
	session *session // Nil for a call from inside the process.
	// A handler that defers its answer ends the measurement itself.
	meter *metrics.Requests
	began time.Time
}

// Context ends when the listener closes, or when an in-process caller gives up.
func (c *Call) Context() context.Context { return c.ctx }

// Allowed reports whether the caller may do op to a resource.
func (c *Call) Allowed(op auth.Operation, resource auth.Resource) bool {
	if c.unrestricted() {
		return true
	}
	authorizer := c.server.Authorizer()
	group, reserved := strings.CutPrefix(resource.Name, protocol.ActionTransactionPrefix)
	if !reserved || resource.Type != kmsg.ACLResourceTypeTransactionalId {
		return authorizer.Allows(c.Caller, op, resource)
	}
	// The streams commands' transactional id comes with the right to commit the group's offsets.
	if rules, isRules := authorizer.(*auth.Rules); isRules && rules.Denies(c.Caller, op, resource) {
		return false
	}
	return authorizer.Allows(c.Caller, auth.Read, auth.Group(group)) || op == auth.Describe && authorizer.Allows(c.Caller, op, resource)
}

// AllowedAny reports whether the caller may do op to some resource of a type.
func (c *Call) AllowedAny(op auth.Operation, kind kmsg.ACLResourceType) bool {
	return c.unrestricted() || c.server.Authorizer().AllowsAny(c.Caller, op, kind)
}

func (c *Call) unrestricted() bool { return c.server.Authorizer() == nil || c.Internal }

// Require returns the resource's authorization error unless op is allowed.
func (c *Call) Require(op auth.Operation, resource auth.Resource) error {
	if c.Allowed(op, resource) {
		return nil
	}
	code := kerr.ClusterAuthorizationFailed
	switch resource.Type {
	case kmsg.ACLResourceTypeTopic:
		code = kerr.TopicAuthorizationFailed
	case kmsg.ACLResourceTypeGroup:
		code = kerr.GroupAuthorizationFailed
	case kmsg.ACLResourceTypeTransactionalId:
		code = kerr.TransactionalIDAuthorizationFailed
	}
	return protocol.Errorf(code, "%q lacks %s on %s %q; add an ACL that allows it", c.Principal, op, resource.Type, resource.Name)
}

// AuthorizedOperations returns the bit field of what the caller may do.
func (c *Call) AuthorizedOperations(resource auth.Resource) int32 {
	var field int32
	for _, op := range auth.Operations(resource.Type) {
		if c.Allowed(op, resource) {
			field |= 1 << op
		}
	}
	return field
}

// onDisconnect runs begin for the first such request of a connection, and its result when
// that ends. It does nothing for a call from inside the process.
func (c *Call) onDisconnect(begin func() (end func())) {
	if c.session != nil && c.session.onClose == nil {
		c.session.onClose = begin()
	}
}
