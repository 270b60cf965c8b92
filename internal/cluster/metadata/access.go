package metadata

import (
	"fmt"
	"iter"
	"strconv"
	"strings"

	"github.com/millrace-io/millrace/internal/auth"
)

func aclKey(a auth.ACL) string {
	return fmt.Sprintf("%d %d %q %q %q %d %d", a.Type, a.Pattern, a.Name, a.Principal, a.Host, a.Operation, a.Permission)
}

func accountKey(a auth.Account) string { return fmt.Sprintf("%q %d", a.User, a.Mechanism) }

// ACLs yields every ACL. Those of one resource pattern are neighbours.
func (m *Image) ACLs() iter.Seq[auth.ACL] { return m.acls.values() }

// MatchingACLs yields those that a filter selects. One that names a single resource
// pattern, as tools do to remove an ACL, visits no others.
func (m *Image) MatchingACLs(f auth.Filter) iter.Seq[auth.ACL] {
	prefix := ""
	if f.NamesOnePattern() {
		prefix = fmt.Sprintf("%d %d %q ", f.ResourceType, f.ResourcePatternType, *f.ResourceName)
		if f.Principal != nil {
			prefix += strconv.Quote(*f.Principal)
		}
	}
	return func(yield func(auth.ACL) bool) {
		m.acls.Ascend(prefix, func(key string, a auth.ACL) bool {
			return strings.HasPrefix(key, prefix) && (!f.Matches(a) || yield(a))
		})
	}
}

// ACLCount returns the number of ACLs.
func (m *Image) ACLCount() int { return m.acls.Len() }

// HasACL reports whether exactly that ACL is stored.
func (m *Image) HasACL(a auth.ACL) bool {
	_, stored := m.acls.Get(aclKey(a))
	return stored
}

// Credential returns an account's credential, or nil.
func (m *Image) Credential(a auth.Account) *auth.Credential { return m.credentials.get(accountKey(a)) }

// Credentials yields every credential. Those of one user are neighbours.
func (m *Image) Credentials() iter.Seq[*auth.Credential] { return m.credentials.values() }

// CredentialCount returns the number of credentials.
func (m *Image) CredentialCount() int { return m.credentials.Len() }
