package auth

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
	"pgregory.net/rapid"

	"github.com/millrace-io/millrace/internal/config"
)

const standardAuthorizer = "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer"

func values(settings ...string) *config.Values {
	set := map[string]string{}
	for _, setting := range settings {
		name, value, _ := strings.Cut(setting, "=")
		set[name] = value
	}
	return (*config.Values)(nil).With(config.Static, set)
}

// topicACL takes a name that ends in "..." as a prefix.
func topicACL(allow bool, user string, op Operation, name, host string) ACL {
	a := ACL{kmsg.ACLResourceTypeTopic, name, literal, User(user), host, op, kmsg.ACLPermissionTypeDeny}
	if prefix, ok := strings.CutSuffix(name, "..."); ok {
		a.Name, a.Pattern = prefix, prefixed
	}
	if allow {
		a.Permission = kmsg.ACLPermissionTypeAllow
	}
	return a
}

var sampleACLs = []ACL{
	topicACL(true, "app", Read, "orders", "*"),
	topicACL(true, "app", kmsg.ACLOperationAll, "app-...", "*"),
	topicACL(false, "app", Write, "app-frozen...", "*"),
	topicACL(true, "*", AlterConfigs, "shared", "10.0.0.1"),
	topicACL(false, "root", kmsg.ACLOperationAll, "orders", "*"),
	topicACL(true, "shadowed", Write, "logs-a", "*"),
	topicACL(false, "shadowed", Write, "logs...", "*"),
}

func TestRules(t *testing.T) {
	closed := NewRules(values(standardAuthorizer, "super.users=User:root; User:CN=a,O=b"))
	open := NewRules(values(standardAuthorizer, "allow.everyone.if.no.acl.found=true"))
	if open.Allows(Caller{Principal: "User:app"}, Read, Topic("unnamed")) || !closed.Allows(Caller{Principal: "User:root"}, Read, Cluster) {
		t.Error("before the ACLs are known, exactly the super users should pass")
	}
	closed.Load(slices.Values(sampleACLs))
	open.Load(slices.Values(sampleACLs))
	for _, c := range []struct {
		rules      *Rules
		user, host string
		op         Operation
		resource   Resource
		want       bool
	}{
		{closed, "app", "", Read, Topic("orders"), true},
		{closed, "app", "", Describe, Topic("orders"), true},
		{closed, "app", "", Write, Topic("orders"), false},
		{closed, "app", "", Read, Topic("orders-eu"), false},
		{closed, "app", "", Read, Group("orders"), false},
		{closed, "app", "", Delete, Topic("app-"), true},
		{closed, "app", "", Write, Topic("app-frozen-1"), false},
		{closed, "app", "", Describe, Topic("app-frozen-1"), true},
		{closed, "anyone", "10.0.0.1", DescribeConfigs, Topic("shared"), true},
		{closed, "anyone", "10.0.0.2", DescribeConfigs, Topic("shared"), false},
		{closed, "root", "", Write, Topic("orders"), true},
		{closed, "CN=a,O=b", "", Alter, Cluster, true},
		{open, "anyone", "", Write, Topic("unnamed"), true},
		{open, "anyone", "", Write, Topic("app-1"), false},
	} {
		if got := c.rules.Allows(Caller{Principal: User(c.user), Host: c.host}, c.op, c.resource); got != c.want {
			t.Errorf("%s may %s %v: %v", c.user, c.op, c.resource, got)
		}
	}
	for user, want := range map[string]bool{"app": true, "shadowed": false, "anyone": false} {
		if got := closed.AllowsAny(Caller{Principal: User(user)}, Write, kmsg.ACLResourceTypeTopic); got != want {
			t.Errorf("%s may write to some topic: %v", user, got)
		}
	}
}

func TestUpdatesGiveTheSameIndexAsALoad(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		updated, loaded, stored := NewRules(values(standardAuthorizer)), NewRules(values(standardAuthorizer)), map[ACL]bool{}
		updated.Load(maps.Keys(stored))
		updated.openIfNone = rapid.Bool().Draw(t, "open")
		loaded.openIfNone = updated.openIfNone
		for _, a := range rapid.SliceOf(rapid.SampledFrom(sampleACLs)).Draw(t, "toggled") {
			if stored[a] = !stored[a]; !stored[a] {
				delete(stored, a)
			}
			updated.Update([]ACL{a, a}, func(a ACL) bool { return stored[a] })
		}
		loaded.Load(maps.Keys(stored))
		for _, a := range sampleACLs {
			for _, b := range sampleACLs {
				caller, topic := Caller{Principal: a.Principal, Host: "10.0.0.1"}, Topic(b.Name)
				if updated.Allows(caller, b.Operation, topic) != loaded.Allows(caller, b.Operation, topic) {
					t.Fatalf("they differ on %v, %v, %v", caller, b.Operation, topic)
				}
			}
		}
		if len(updated.index.named) != len(loaded.index.named) || len(updated.index.byPrincipal) != len(loaded.index.byPrincipal) {
			t.Fatal("a removed ACL left an entry behind")
		}
	})
}

func TestADenialKnowsItsHostInAnySpelling(t *testing.T) {
	for _, c := range []struct {
		named, host string
		denied      bool
	}{
		{"0:0:0:0:0:0:0:1", "::1", true}, {"0:0:0:0:0:0:0:1", "::2", false},
		{"10.1.0.0/16", "10.1.2.3", true}, {"10.1.0.0/16", "10.2.2.3", false},
		{"fe80::/10", "fe80::1%eth0", true}, {"0.0.0.0/0", "::1", false}, {"a-name", "", false},
	} {
		rules, denial := NewRules(values(standardAuthorizer)), topicACL(false, "app", Read, "orders", c.named)
		rules.Load(slices.Values([]ACL{topicACL(true, "app", Read, "orders", "*"), denial}))
		if allowed := rules.Allows(Caller{Principal: "User:app", Host: c.host}, Read, Topic("orders")); allowed == c.denied || denial.Check() != nil {
			t.Errorf("with %s denied, %q may read: %v", c.named, c.host, allowed)
		}
	}
	if topicACL(false, "app", Read, "orders", "10.0.0.0/33").Check() == nil {
		t.Error("a range that can match nothing was accepted")
	}
}

func TestFilters(t *testing.T) {
	name := "app-frozen"
	for pattern, want := range map[kmsg.ACLResourcePatternType]int{
		kmsg.ACLResourcePatternTypeAny: 1, kmsg.ACLResourcePatternTypeMatch: 2, literal: 0, prefixed: 1,
	} {
		f := Filter{
			ResourceType: kmsg.ACLResourceTypeAny, ResourceName: &name, ResourcePatternType: pattern,
			Operation: kmsg.ACLOperationAny, PermissionType: kmsg.ACLPermissionTypeAny,
		}
		if got := slices.DeleteFunc(slices.Clone(sampleACLs), func(a ACL) bool { return !f.Matches(a) }); len(got) != want || f.Check() != nil {
			t.Errorf("%s selects %v", pattern, got)
		}
	}
	if (Filter{}).Check() == nil || (ACL{}).Check() == nil || sampleACLs[0].Check() != nil {
		t.Error("fields of unknown value must be refused, and only those")
	}
}

func BenchmarkAllows(b *testing.B) {
	rules := NewRules(values(standardAuthorizer))
	rules.Load(slices.Values(sampleACLs))
	for b.Loop() {
		rules.Allows(Caller{Principal: "User:app"}, Write, Topic("app-counts-changelog"))
	}
}
