package auth

import (
	"iter"
	"slices"
	"strings"
	"sync"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/config"
)

// Rules is the Authorizer that applies Kafka's ACLs: a denial wins, then a grant,
// and otherwise only a resource that no ACL names can be open.
type Rules struct {
	superUsers []Principal
	openIfNone bool

	mu sync.RWMutex
	// index is nil until the ACLs are known. Until then only super users pass.
	index *index
}

type pattern struct {
	kind     kmsg.ACLResourceType
	prefixed bool
	name     string
}

// index makes a check or a change cost the same however many ACLs there are.
type index struct {
	byPrincipal map[Principal]map[pattern][]ACL
	named       map[pattern]int // How many ACLs each pattern has.
	// prefixLengths counts the prefixed ACLs by the length of their name. A check
	// looks up each length that is in use.
	prefixLengths []int32
}

func (x *index) set(a ACL, stored bool) {
	key, own := pattern{a.Type, a.Pattern == prefixed, a.Name}, x.byPrincipal[a.Principal]
	at, change := slices.Index(own[key], a), 1
	switch {
	case stored == (at >= 0):
		return
	case !stored:
		own[key], change = slices.Delete(own[key], at, at+1), -1
	case own == nil:
		own = map[pattern][]ACL{key: {a}}
		x.byPrincipal[a.Principal] = own
	default:
		own[key] = append(own[key], a)
	}
	if len(own[key]) == 0 {
		if delete(own, key); len(own) == 0 {
			delete(x.byPrincipal, a.Principal)
		}
	}
	if x.named[key] += change; x.named[key] == 0 {
		delete(x.named, key)
	}
	if key.prefixed {
		x.prefixLengths = append(x.prefixLengths, make([]int32, max(len(a.Name)+1-len(x.prefixLengths), 0))...)
		x.prefixLengths[len(a.Name)] += int32(change)
	}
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
	x := &index{byPrincipal: map[Principal]map[pattern][]ACL{}, named: map[pattern]int{}}
	for a := range acls {
		x.set(a, true)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.index = x
}

// Update follows Load, and adds or removes the changed ACLs all at once.
func (r *Rules) Update(changed []ACL, stored func(ACL) bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, a := range changed {
		r.index.set(a, stored(a))
	}
}

// Allows implements Authorizer.
func (r *Rules) Allows(caller Caller, op Operation, resource Resource) bool {
	if slices.Contains(r.superUsers, caller.Principal) {
		return true
	}
	r.mu.RLock()
	defer r.mu.RUnlock()
	return r.index != nil && r.allows(caller, op, resource)
}

// Denies reports whether an ACL forbids the caller op, which is more than that none allows it.
func (r *Rules) Denies(caller Caller, op Operation, resource Resource) bool {
	r.mu.RLock()
	defer r.mu.RUnlock()
	if r.index == nil || slices.Contains(r.superUsers, caller.Principal) {
		return false
	}
	_, _, denied := r.weigh(caller, op, resource)
	return denied
}

func (r *Rules) allows(caller Caller, op Operation, resource Resource) bool {
	named, allowed, denied := r.weigh(caller, op, resource)
	return !denied && (allowed || !named && r.openIfNone)
}

func (r *Rules) weigh(caller Caller, op Operation, resource Resource) (named, allowed, denied bool) {
	x := r.index
	own, shared := x.byPrincipal[caller.Principal], x.byPrincipal[everyUser]
	weigh := func(prefixed bool, name string) {
		key := pattern{resource.Type, prefixed, name}
		named = named || r.openIfNone && x.named[key] > 0
		for _, acls := range [...][]ACL{own[key], shared[key]} {
			for _, a := range acls {
				if a.decides(caller, op) {
					allowed, denied = allowed || a.allows(), denied || !a.allows()
				}
			}
		}
	}
	weigh(false, resource.Name)
	weigh(false, wildcard)
	for length, count := range x.prefixLengths[:min(len(x.prefixLengths), len(resource.Name)+1)] {
		if count > 0 {
			weigh(true, resource.Name[:length])
		}
	}
	return named, allowed, denied
}

// AllowsAny implements Authorizer.
func (r *Rules) AllowsAny(caller Caller, op Operation, kind kmsg.ACLResourceType) bool {
	// No ACL names this but a wildcard, so it stands for all unnamed resources.
	const unnamed = "\x00"
	if r.Allows(caller, op, Resource{kind, unnamed}) {
		return true
	}
	r.mu.RLock()
	defer r.mu.RUnlock()
	if r.index == nil {
		return false
	}
	for _, principal := range [...]Principal{caller.Principal, everyUser} {
		for p := range r.index.byPrincipal[principal] {
			if p.prefixed {
				p.name += unnamed
			}
			if p.kind == kind && r.allows(caller, op, Resource{kind, p.name}) {
				return true
			}
		}
	}
	return false
}
