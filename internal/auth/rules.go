package auth

import (
	"iter"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/config"
)

// Rules is the Authorizer that applies Kafka's ACLs: a denial wins, then a grant,
// and otherwise only a resource that no ACL names can be open.
type Rules struct {
	superUsers []Principal
	openIfNone bool
	// index is nil until the ACLs are known. Until then only super users pass.
	index atomic.Pointer[index]
}

type pattern struct {
	kind     kmsg.ACLResourceType
	prefixed bool
	name     string
}

type index struct {
	byPattern map[pattern][]ACL
	// prefixLengths, ascending, makes a check cost a look-up for each length in
	// use, however many ACLs there are.
	prefixLengths []int
}

// NewRules returns nil if the settings leave ACLs off.
func NewRules(v *config.Values) *Rules {
	if config.AuthorizerClass.Get(v) == "" {
		return nil
	}
	r := &Rules{openIfNone: config.AllowIfNoACLs.Get(v)}
	for name := range strings.SplitSeq(config.SuperUsers.Get(v), ";") {
		if name = strings.TrimSpace(name); name != "" {
			r.superUsers = append(r.superUsers, Principal(name))
		}
	}
	return r
}

// Load replaces the ACLs.
func (r *Rules) Load(acls iter.Seq[ACL]) {
	x := &index{byPattern: map[pattern][]ACL{}}
	for a := range acls {
		key := pattern{a.Type, a.Pattern == prefixed, a.Name}
		if x.byPattern[key] = append(x.byPattern[key], a); key.prefixed {
			x.prefixLengths = append(x.prefixLengths, len(a.Name))
		}
	}
	slices.Sort(x.prefixLengths)
	x.prefixLengths = slices.Compact(x.prefixLengths)
	r.index.Store(x)
}

// Allows implements Authorizer.
func (r *Rules) Allows(caller Caller, op Operation, resource Resource) bool {
	if slices.Contains(r.superUsers, caller.Principal) {
		return true
	}
	x := r.index.Load()
	if x == nil {
		return false
	}
	var named, allowed, denied bool
	weigh := func(prefixed bool, name string) {
		for _, a := range x.byPattern[pattern{resource.Type, prefixed, name}] {
			if named = true; a.decides(caller, op) {
				allowed, denied = allowed || a.allows(), denied || !a.allows()
			}
		}
	}
	weigh(false, resource.Name)
	weigh(false, wildcard)
	for _, length := range x.prefixLengths {
		if length <= len(resource.Name) {
			weigh(true, resource.Name[:length])
		}
	}
	return !denied && (allowed || !named && r.openIfNone)
}

// AllowsAny implements Authorizer.
func (r *Rules) AllowsAny(caller Caller, op Operation, kind kmsg.ACLResourceType) bool {
	// No ACL names this but a wildcard, so it stands for all unnamed resources.
	const unnamed = "\x00"
	if r.Allows(caller, op, Resource{kind, unnamed}) {
		return true
	}
	x := r.index.Load()
	if x == nil {
		return false
	}
	for p := range x.byPattern {
		if p.prefixed {
			p.name += unnamed
		}
		if p.kind == kind && r.Allows(caller, op, Resource{kind, p.name}) {
			return true
		}
	}
	return false
}
