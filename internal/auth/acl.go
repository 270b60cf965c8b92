package auth

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/wire/protocol"
)

const (
	wildcard                = "*"
	everyUser     Principal = "User:*"
	literal                 = kmsg.ACLResourcePatternTypeLiteral
	prefixed                = kmsg.ACLResourcePatternTypePrefixed
	maxFieldBytes           = 1024
)

// ACL allows or denies a principal one operation on the resources that a pattern
// names. The keys are a stored format.
type ACL struct {
	Type       kmsg.ACLResourceType        `cbor:"1,keyasint"`
	Name       string                      `cbor:"2,keyasint"`
	Pattern    kmsg.ACLResourcePatternType `cbor:"3,keyasint"`
	Principal  Principal                   `cbor:"4,keyasint"`
	Host       string                      `cbor:"5,keyasint"`
	Operation  Operation                   `cbor:"6,keyasint"`
	Permission kmsg.ACLPermissionType      `cbor:"7,keyasint"`
}

// Compare orders ACLs so that those of one resource pattern are neighbours.
func (a ACL) Compare(b ACL) int {
	return cmp.Or(cmp.Compare(a.Type, b.Type), cmp.Compare(a.Pattern, b.Pattern), cmp.Compare(a.Name, b.Name),
		cmp.Compare(a.Principal, b.Principal), cmp.Compare(a.Host, b.Host),
		cmp.Compare(a.Operation, b.Operation), cmp.Compare(a.Permission, b.Permission))
}

// Check returns INVALID_REQUEST for an ACL that cannot be stored.
func (a ACL) Check() error {
	var fault string
	switch {
	case a.Type <= kmsg.ACLResourceTypeAny || a.Type > kmsg.ACLResourceTypeUser:
		fault = "name one resource type"
	case a.Pattern != literal && a.Pattern != prefixed:
		fault = "choose the literal or the prefixed pattern type"
	case a.Operation <= kmsg.ACLOperationAny || a.Operation.String() == "UNKNOWN":
		fault = "name one operation"
	case a.Permission != kmsg.ACLPermissionTypeAllow && a.Permission != kmsg.ACLPermissionTypeDeny:
		fault = "choose allow or deny"
	case a.Name == "":
		fault = "give a resource name, or *"
	case a.Type == Cluster.Type && a.Name != Cluster.Name:
		fault = "name the cluster " + Cluster.Name
	case !strings.Contains(string(a.Principal), ":"):
		fault = "write the principal as User:name"
	case strings.Contains(a.Host, "/") && !isNetwork(a.Host):
		fault = "write a range of hosts as 10.0.0.0/8 or 2001:db8::/32"
	case max(len(a.Name), len(a.Principal), len(a.Host)) > maxFieldBytes:
		fault = "keep the name, principal and host to 1024 bytes each"
	default:
		return nil
	}
	return protocol.Errorf(kerr.InvalidRequest, "the ACL is not valid; %s", fault)
}

// covers reports whether the ACL's pattern takes in a name.
func (a ACL) covers(name string) bool {
	if a.Pattern == prefixed {
		return strings.HasPrefix(name, a.Name)
	}
	return a.Name == name || a.Name == wildcard
}

// admits reports whether the ACL's host takes in an address. An IPv6 one has many
// spellings, and Java's is not Go's.
func (a ACL) admits(host string) bool {
	if a.Host == wildcard || a.Host == host {
		return true
	}
	address, err := netip.ParseAddr(host)
	if err != nil {
		return false
	}
	address = address.WithZone("")
	if strings.Contains(a.Host, "/") {
		network, _ := netip.ParsePrefix(a.Host)
		return network.Contains(address)
	}
	named, _ := netip.ParseAddr(a.Host)
	return named.Unmap() == address
}

func isNetwork(text string) bool {
	network, err := netip.ParsePrefix(text)
	return err == nil && !network.Addr().Is4In6()
}

// decides reports whether the ACL has a say on a caller's operation.
func (a ACL) decides(caller Caller, op Operation) bool {
	if a.Principal != caller.Principal && a.Principal != everyUser || !a.admits(caller.Host) {
		return false
	}
	if a.Operation == op || a.Operation == kmsg.ACLOperationAll {
		return true
	}
	// Leave to use a resource is leave to see it. A denial implies nothing.
	sees := op == Describe && (a.Operation == Read || a.Operation == Write || a.Operation == Delete || a.Operation == Alter) ||
		op == DescribeConfigs && a.Operation == AlterConfigs
	return sees && a.allows()
}

func (a ACL) allows() bool { return a.Permission == kmsg.ACLPermissionTypeAllow }

// Filter selects ACLs. A nil or "any" field selects all.
type Filter kmsg.DeleteACLsRequestFilter

// Check returns INVALID_REQUEST for a filter with a field of unknown meaning.
func (f Filter) Check() error {
	if slices.Contains([]string{f.ResourceType.String(), f.ResourcePatternType.String(), f.Operation.String(), f.PermissionType.String()}, "UNKNOWN") {
		return protocol.Errorf(kerr.InvalidRequest, "the ACL filter has a field of unknown value; use ANY to leave it open")
	}
	return nil
}

// NamesOnePattern reports whether all that the filter selects share a type, a pattern type and a name.
func (f Filter) NamesOnePattern() bool {
	return f.ResourceType != kmsg.ACLResourceTypeAny && f.ResourceName != nil && (f.ResourcePatternType == literal || f.ResourcePatternType == prefixed)
}

// Matches reports whether the filter selects an ACL.
func (f Filter) Matches(a ACL) bool {
	is := func(want *string, have string) bool { return want == nil || *want == have }
	named := is(f.ResourceName, a.Name) && (f.ResourcePatternType == kmsg.ACLResourcePatternTypeAny || f.ResourcePatternType == a.Pattern)
	if f.ResourcePatternType == kmsg.ACLResourcePatternTypeMatch {
		named = f.ResourceName == nil || a.covers(*f.ResourceName)
	}
	return named && is(f.Principal, string(a.Principal)) && is(f.Host, a.Host) &&
		(f.ResourceType == kmsg.ACLResourceTypeAny || f.ResourceType == a.Type) &&
		(f.Operation == kmsg.ACLOperationAny || f.Operation == a.Operation) &&
		(f.PermissionType == kmsg.ACLPermissionTypeAny || f.PermissionType == a.Permission)
}
