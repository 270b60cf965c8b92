package api_test

import (
	"errors"
	"slices"
	"testing"
	"testing/synctest"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/auth"
	"github.com/millrace-io/millrace/internal/node/nodetest"
)

type allRights struct{}

func (allRights) Allows(auth.Caller, auth.Operation, auth.Resource) bool           { return true }
func (allRights) AllowsAny(auth.Caller, auth.Operation, kmsg.ACLResourceType) bool { return true }

func TestACLsAreStoredFilteredAndDeleted(t *testing.T) {
	adminTest(t, 1, []string{"max.acls=5"}, func(t *testing.T, c *nodetest.Cluster, admin *kadm.Client) {
		ctx := t.Context()
		enforce := func() {
			synctest.Wait()
			c.Node(1).API().SetAuthorizer(allRights{})
		}
		grant := func(pattern kadm.ACLPattern, topic string, users ...string) *kadm.ACLBuilder {
			return kadm.NewACLs().ResourcePatternType(pattern).Topics(topic).Operations(kadm.OpRead).Allow(users...).AllowHosts("*")
		}
		expect := func(filter *kadm.ACLBuilder, want ...string) {
			t.Helper()
			var got []string
			for _, result := range adminOK(admin.DescribeACLs(ctx, filter))(t) {
				for _, acl := range result.Described {
					got = append(got, acl.Principal+" "+acl.Name)
				}
			}
			if slices.Sort(got); !slices.Equal(got, want) {
				t.Errorf("the ACLs are %q, want %q", got, want)
			}
		}
		enforce()
		for range 2 {
			adminOK(admin.CreateACLs(ctx, grant(kadm.ACLPatternLiteral, "orders", "User:a", "User:b")))(t)
		}
		adminOK(admin.CreateACLs(ctx, grant(kadm.ACLPatternPrefixed, "ord", "User:a")))(t)
		adminOK(admin.CreateACLs(ctx, grant(kadm.ACLPatternLiteral, "other", "User:a")))(t)
		for want, acls := range map[error]*kadm.ACLBuilder{
			kerr.InvalidRequest:  grant(kadm.ACLPatternLiteral, "", "User:a"),
			kerr.PolicyViolation: grant(kadm.ACLPatternLiteral, "orders", "User:c", "User:d"),
		} {
			if got := adminOK(admin.CreateACLs(ctx, acls))(t)[0].Err; !errors.Is(got, want) {
				t.Errorf("creating gave %v, want %v", got, want)
			}
		}

		c.Kill(1)
		c.Start(1)
		enforce()
		all := grant(kadm.ACLPatternAny, "").Topics()
		expect(all, "User:a ord", "User:a orders", "User:a other", "User:b orders")
		matching := grant(kadm.ACLPatternMatch, "orders", "User:a")
		expect(matching, "User:a ord", "User:a orders")
		if deleted := adminOK(admin.DeleteACLs(ctx, matching))(t)[0].Deleted; len(deleted) != 2 {
			t.Errorf("deleted %+v", deleted)
		}
		expect(all, "User:a other", "User:b orders")
	})
}

func TestCredentialsAreStoredAndDeleted(t *testing.T) {
	adminTest(t, 1, []string{"max.scram.credentials=2"}, func(t *testing.T, c *nodetest.Cluster, admin *kadm.Client) {
		ctx := t.Context()
		set := func(user string, mechanism kadm.ScramMechanism, iterations int32) error {
			login := kadm.UpsertSCRAM{User: user, Mechanism: mechanism, Iterations: iterations, Password: "secret"}
			return adminOK(admin.AlterUserSCRAMs(ctx, nil, []kadm.UpsertSCRAM{login}))(t).Error()
		}
		if err := errors.Join(set("a", kadm.ScramSha256, 4096), set("a", kadm.ScramSha512, 4096), set("a", kadm.ScramSha512, 4100)); err != nil {
			t.Fatal(err)
		}
		if err := set("b", kadm.ScramSha256, 4096); !errors.Is(err, kerr.PolicyViolation) {
			t.Errorf("a credential over the limit gave %v", err)
		}
		adminOK(admin.AlterUserSCRAMs(ctx, []kadm.DeleteSCRAM{{User: "a", Mechanism: kadm.ScramSha256}}, nil))(t)
		c.Kill(1)
		c.Start(1)
		users := adminOK(admin.DescribeUserSCRAMs(ctx))(t)
		if want := []kadm.CredInfo{{Mechanism: kadm.ScramSha512, Iterations: 4100}}; len(users) != 1 || !slices.Equal(users["a"].CredInfos, want) {
			t.Errorf("the users are %+v", users)
		}
	})
}
