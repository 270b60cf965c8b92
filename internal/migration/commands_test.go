package migration_test

import (
	"context"
	"encoding/json"
	"errors"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kversion"
	"github.com/twmb/franz-go/pkg/sasl/plain"

	"github.com/millrace-io/millrace/internal/cluster/metadata"
	"github.com/millrace-io/millrace/internal/migration"
	"github.com/millrace-io/millrace/internal/node/nodetest"
)

func only(s migration.Selection) migration.Request { return migration.Request{Selection: s} }

func TestSettingsOffsetsAndLaterTopicsComeAlong(t *testing.T) {
	bubble(t, 1, func(r *rig) {
		r.from.create("t", 1, "segment.ms=1234567", "preallocate=true", "min.insync.replicas=1")
		r.from.write("t", 0, "a", "b")
		r.from.commit("g", "t", 1)
		r.from.commit("ahead", "t", 99)
		r.from.set(metadata.GroupResource, "g", "streams.num.standby.replicas", "1")

		expectParts(r.t, r.do(migration.Start, migration.Request{Preview: true}).NotCopied, "preallocate=true", `"t"`)
		if r.to.Node(1).Image().Migration != nil {
			r.t.Fatal("a preview began the migration")
		}
		r.do(migration.Start)
		r.caughtUp()
		expectParts(r.t, []string{
			r.to.setting(metadata.TopicResource, "t", "segment.ms"), r.to.setting(metadata.TopicResource, "t", "retention.ms"),
			r.to.setting(metadata.GroupResource, "g", "streams.num.standby.replicas"), r.to.committed("g", "t"), r.to.committed("ahead", "t"),
		}, "[1234567 -1 1 1 stream time 2 stream time]")

		r.from.create("later", 1)
		_, err := r.from.admin.UpdatePartitions(r.t.Context(), 3, "t")
		must(r.t, err)
		r.from.client.ForceMetadataRefresh()
		time.Sleep(time.Second)
		r.from.write("t", 2, "c")
		r.from.write("later", 0, "d")
		r.from.commit("g", "t", 2)
		r.from.set(metadata.TopicResource, "t", "segment.ms", "7654321")
		r.do(migration.Finish)
		r.expectSame("t", "later")
		expectParts(r.t, []string{r.to.setting(metadata.TopicResource, "t", "segment.ms"), r.to.committed("g", "t")}, "[7654321 2 stream time]")
		expectParts(r.t, r.do(migration.Status).Source+"none", "none", "!node")
	}, "log.retention.ms=-1")
}

func TestACopyIsReadOnlyAndAnAbortDeletesIt(t *testing.T) {
	bubble(t, 1, func(r *rig) {
		ctx := r.t.Context()
		r.from.create("t", 2)
		r.from.create("used", 1)
		r.from.write("t", 0, "a")
		r.to.create("t", 1) // Empty, so it becomes the copy.
		r.to.create("used", 1)
		r.to.write("used", 0, "ours")
		r.refused(migration.Start, migration.Request{}, `"used" already holds records`)
		r.refused(migration.Start, only(migration.Selection{Topics: []string{"tt"}}), `no topic "tt"`)
		r.refused(migration.Start, migration.Request{Source: map[string]string{"bootstrap.servers": nodetest.Addr(1)}}, "this cluster's id")
		r.refused(migration.Start, migration.Request{Source: map[string]string{"bootstrap.servers": "x:1", "ssl.truststore.location": "/a"}}, "cannot be sent")
		r.do(migration.Start, only(migration.Selection{Topics: []string{"t"}}))
		r.caughtUp()

		expectParts(r.t, write(ctx, r.to.connect(), "t", 0, "b"), "POLICY_VIOLATION")
		offsets := kadm.Offsets{}
		offsets.AddOffset("t", 0, 1, -1)
		deleted, _ := r.to.admin.DeleteRecords(ctx, offsets)
		grown, _ := r.to.admin.UpdatePartitions(ctx, 3, "t")
		if !errors.Is(deleted.Error(), kerr.PolicyViolation) || !errors.Is(grown.Error(), kerr.PolicyViolation) {
			r.t.Fatalf("deleting gave %v, and growing %v", deleted.Error(), grown.Error())
		}
		expectParts(r.t, grown["t"].ErrMessage, "read-only copy", "migrate finish")
		// The marker of a transaction that could not write takes no offset.
		stray := r.to.connect(kgo.TransactionalID("stray"), kgo.MaxVersions(kversion.V3_5_0()))
		must(r.t, stray.BeginTransaction())
		expectParts(r.t, write(ctx, stray, "t", 0, "b"), "POLICY_VIOLATION")
		must(r.t, stray.EndTransaction(ctx, kgo.TryAbort))
		r.from.write("t", 0, "c")
		r.caughtUp()
		r.expectSame("t")

		r.from.Kill(firstSource)
		r.refused(migration.Abort, migration.Request{}, "may be all that is left")
		r.from.Start(firstSource)
		r.do(migration.Abort)
		if image := r.to.Node(1).Image(); image.Topic("t") != nil || image.Migration != nil {
			r.t.Fatal("the copy or the migration is left")
		}
		r.to.expectKeys("used", "0:ours")
	})
}

func TestFinishNamesWhatIsStillAtWork(t *testing.T) {
	bubble(t, 1, func(r *rig) {
		r.from.create("t", 1)
		r.from.write("t", 0, "a")
		r.from.commit("readers", "t", 1)
		r.do(migration.Start)

		open := r.from.begin("slow", "t", "b")
		r.refused(migration.Finish, migration.Request{}, `transactional id "slow"`, `transaction open in "t"`, "nothing was changed")
		must(r.t, open.EndTransaction(r.t.Context(), kgo.TryCommit))

		reader := r.from.connect(kgo.ConsumerGroup("readers"), kgo.ConsumeTopics("t"), kgo.DisableAutoCommit())
		reader.PollFetches(r.t.Context())
		r.refused(migration.Finish, migration.Request{}, `group "readers" has members`)
		reader.Close()

		ctx, stop := context.WithCancel(r.t.Context())
		var writing sync.WaitGroup
		writing.Go(func() {
			for at := int64(2); ctx.Err() == nil; at++ {
				r.from.write("t", 0, "c")
				r.from.commit("readers", "t", at)
				time.Sleep(300 * time.Millisecond)
			}
		})
		r.refused(migration.Finish, migration.Request{}, `is still writing to "t"`, "the latest has id", `"readers" is still committing`)
		stop()
		writing.Wait()

		r.from.commit("readers", "t", 0)
		early := r.to.connect(kgo.ConsumerGroup("readers"), kgo.ConsumeTopics("t"), kgo.DisableAutoCommit())
		time.Sleep(time.Second)
		r.from.commit("readers", "t", 3)
		r.refused(migration.Finish, migration.Request{}, `"readers" has members in this cluster`)
		early.Close()
		expectParts(r.t, write(r.t.Context(), r.to.connect(), "t", 0, "x"), "POLICY_VIOLATION")
		r.do(migration.Finish)
		expectParts(r.t, r.to.committed("readers", "t"), "3 ")
	})
}

func TestApplicationsMoveOneAtATime(t *testing.T) {
	bubble(t, 1, func(r *rig) {
		for _, topic := range []string{"in", "out", "other", "shop-counts-changelog", "shop-eu-counts-changelog"} {
			r.from.create(topic, 1)
		}
		r.from.write("in", 0, "a", "b")
		r.from.commit("shop", "in", 1)
		r.from.commit("shop-eu", "in", 1)
		must(r.t, r.from.begin("shop-0b1f-1", "out", "x").EndTransaction(r.t.Context(), kgo.TryCommit))
		shop := only(migration.Selection{Applications: []string{"shop"}})
		expectParts(r.t, r.do(migration.Start, shop).Topics, "{in ", "{out ", "{shop-counts-changelog ", "!other", "!shop-eu")
		r.do(migration.Start, only(migration.Selection{Applications: []string{"shop-eu"}}))

		r.from.create("another", 1)
		r.from.commit("shop", "another", 0)
		r.refused(migration.Finish, shop, `"shop" also reads another`)
		r.do(migration.Start, only(migration.Selection{Topics: []string{"another"}}))
		moved := r.do(migration.Finish, shop)
		expectParts(r.t, []any{moved.Topics, moved.Groups, moved.Ended}, "{out ", "{shop-counts-changelog ", "!{in ", "[shop] false")
		r.to.write("out", 0, "y")
		r.to.commit("shop", "in", 2)
		_, err := r.to.admin.DeleteTopic(r.t.Context(), "shop-counts-changelog")
		must(r.t, err)
		r.from.write("in", 0, "c")
		r.from.commit("shop-eu", "in", 3)
		expectParts(r.t, r.caughtUp().Topics, "{in ", "!{out ", "!{shop-counts")
		r.do(migration.Finish)
		expectParts(r.t, []string{r.to.committed("shop", "in"), r.to.committed("shop-eu", "in")}, "[2 stream time 3 stream time]")
		r.to.expectKeys("out", "0:x 2:y")
	})
}

func TestAForcedFinishAbortsWhatIsOpenAndSaysWhatMayBeMissing(t *testing.T) {
	bubble(t, 3, func(r *rig) {
		r.from.create("t", 1)
		r.from.write("t", 0, "a")
		r.from.begin("open", "t", "never")
		r.from.write("t", 0, "b")
		r.from.commit("g", "t", 1)
		r.do(migration.Start)
		r.caughtUp()
		for _, id := range r.from.IDs() {
			r.from.Kill(id)
		}
		r.refused(migration.Finish, migration.Request{}, "does not answer", "--force")
		report := r.do(migration.Finish, migration.Request{Force: true})
		expectParts(r.t, report.Notes, "may be missing", `"t-0" from offset 1`, "offsets are those of")
		leader := r.to.leader("t").Leader
		r.to.Kill(leader)
		r.to.write("t", 0, "c")
		r.to.Start(leader)
		r.to.expectKeys("t", "0:a 2:b 4:c")
		expectParts(r.t, r.to.committed("g", "t"), "1 ")
	})
}

func TestACLsFollowAndOnlyAnAdministratorSeesAMigration(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		secured := func(password string) []string {
			return []string{
				"authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer", "super.users=User:admin", "sasl.enabled.mechanisms=PLAIN",
				`sasl.jaas.config=x.PlainLoginModule required username="admin" password="` + password + `" user_admin="` + password + `" user_guest="guest";`,
				"listener.security.protocol.map=PLAINTEXT:SASL_PLAINTEXT,CONTROLLER:SASL_PLAINTEXT",
			}
		}
		as := func(user, password string) kgo.Opt {
			return kgo.SASL(plain.Auth{User: user, Pass: password}.AsMechanism())
		}
		to := nodetest.Start(t, 1, secured("ours")...)
		r := newRig(t, sideOf(t, to.StartAnother(firstSource, 1, secured("hunter2")...), as("admin", "hunter2")), sideOf(t, to, as("admin", "ours")))
		r.source["security.protocol"], r.source["sasl.mechanism"] = "SASL_PLAINTEXT", "PLAIN"
		r.source["sasl.jaas.config"] = `x.PlainLoginModule required username="admin" password="hunter3";`
		r.refused(migration.Start, migration.Request{}, "SASL_AUTHENTICATION_FAILED", "!hunter")
		r.source["sasl.jaas.config"] = `x.PlainLoginModule required username="admin" password="hunter2";`

		acl := func(topic string) *kadm.ACLBuilder {
			return kadm.NewACLs().Allow("User:guest").AllowHosts("*").Topics(topic).Operations(kadm.OpRead).ResourcePatternType(kadm.ACLPatternLiteral)
		}
		grant := func(s side, topic string) {
			_, err := s.admin.CreateACLs(t.Context(), acl(topic))
			must(t, err)
		}
		granted := func() (topics []string) {
			for acl := range to.Node(1).Image().ACLs() {
				topics = append(topics, acl.Name)
			}
			return topics
		}
		grant(r.to, "both")
		for _, topic := range []string{"both", "revoked", "t"} {
			grant(r.from, topic)
		}
		_, err := r.from.admin.AlterUserSCRAMs(t.Context(), nil, []kadm.UpsertSCRAM{{User: "alice", Mechanism: kadm.ScramSha256, Iterations: 4096, Password: "a"}})
		must(t, err)
		expectParts(t, r.do(migration.Start).NotCopied, "SCRAM", `"alice"`)
		expectParts(t, granted(), "[both revoked t]")
		_, err = r.from.admin.DeleteACLs(t.Context(), acl("revoked").Topics("revoked", "both"))
		must(t, err)
		status, err := json.Marshal(r.caughtUp())
		must(t, err)
		expectParts(t, granted(), "[both t]")
		// What has moved keeps its ACLs when they are tidied away at the source.
		r.from.create("t", 1)
		r.do(migration.Finish, only(migration.Selection{Topics: []string{"t"}}))
		_, err = r.from.admin.DeleteACLs(t.Context(), acl("t"))
		must(t, err)
		r.caughtUp()
		expectParts(t, granted(), "[both t]")
		expectParts(t, string(status)+to.Logs(), "!hunter")

		guest := &rig{t: t, to: sideOf(t, to, as("guest", "guest")), source: r.source}
		for _, verb := range []migration.Verb{migration.Start, migration.Status, migration.Finish, migration.Abort} {
			guest.refused(verb, migration.Request{}, "lacks ALTER")
		}
	})
}
