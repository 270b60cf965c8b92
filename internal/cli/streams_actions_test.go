package cli

import (
	"errors"
	"fmt"
	"maps"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/plain"

	"github.com/millrace-io/millrace/internal/admin/action"
	"github.com/millrace-io/millrace/internal/admin/console/consoletest"
	"github.com/millrace-io/millrace/internal/admin/diagram"
	"github.com/millrace-io/millrace/internal/admin/inspect"
	"github.com/millrace-io/millrace/internal/streams/changelog"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

const (
	counting = "0: source=in changelog=app-totals-changelog"
	// stall fails an action once it holds the application and has made its topics.
	stall = " --execute --transaction-timeout 100h"
)

// fill writes 40 keys with one value, by Java's hash.
func (term terminal) fill(topic, value string) {
	var lines strings.Builder
	for i := range 40 {
		fmt.Fprintf(&lines, "key%d=%s\n", i, value)
	}
	term.pipe(lines.String(), "topic produce "+topic+" --key-separator =")
}

// expectFilled checks what each partition's task would restore.
func (term terminal) expectFilled(topic, value string, count int32) {
	term.t.Helper()
	got, want := map[string]string{}, map[string]string{}
	for i := range 40 {
		key := fmt.Sprint("key", i)
		want[fmt.Sprint(changelog.Java.Partition([]byte(key), count), " ", key)] = value
	}
	for partition := range count {
		out := term.try(term.t.Context(), "", fmt.Sprintf("topic consume %s --until-end --key-separator = --partition %d", topic, partition)).out
		for line := range strings.FieldsSeq(out) {
			key, value, _ := strings.Cut(fmt.Sprint(partition, " ", line), "=")
			if got[key] = value; value == "null" {
				delete(got, key)
			}
		}
	}
	if !maps.Equal(got, want) {
		term.t.Errorf("%s restores %v, want %v", topic, got, want)
	}
}

func TestRescaleHoldsTheApplicationUntilItIsRepeated(t *testing.T) {
	term := withBroker(t, patientSessions...)
	term.shows("topic create in --partitions 4")
	a := term.start("app", "a", counting)
	term.fill("in", "x")
	term.fill("app-totals-changelog", "1")
	term.refuses("streams rescale app --partitions 7", "is running")
	a.leave()
	term.refuses("streams rescale app --partitions 7", "not drained", `partition 0 of "in" has offsets 0 to`)
	term.shows("streams seek app --to-end --execute", "Skipped:", "and the rest")
	term.refuses("streams rescale app --partitions 3", "cannot lose any")
	term.refuses("streams rescale app --partitions 7 --store totals=session", "contradict")
	term.refuses("streams rescale app --partitions 7 --store total=session", `choose from ["totals"]`)
	term.shows("streams rescale app --partitions 7", "Would grow: TOPIC FROM TO app-totals-changelog 4 7 in 4 7", "totals 40 key-value keys, java hash")
	term.expectFilled("app-totals-changelog", "1", 4)

	term.refuses("streams rescale app --partitions 7"+stall, "will wait")
	term.shows("streams list", "unfinished action")
	b := term.join("app", "b", counting)
	if b.beat(); len(b.tasks.ActiveTasks) > 0 {
		t.Fatalf("a held application got %v", b.tasks)
	}
	term.shows("streams describe app", "waits for `millrace streams rescale`")
	term.refuses("streams seek app --to-end", "`millrace streams rescale` has not finished")
	term.refuses("streams rescale app --partitions 8", "finish it first")
	// A producer that knows the new count does no harm.
	term.fill("in", "x")
	term.shows("streams rescale app --partitions 7 --execute", "Grew:")
	term.expectFilled("app-totals-changelog", "1", 7)
	term.shows("streams rescale app --partitions 7 --execute", "nothing to do")
	c := term.start("app", "c", counting)
	if got := c.tasks.ActiveTasks[0].Partitions; len(got) != 7 {
		t.Errorf("the tasks are %v", got)
	}
	term.fill("app-totals-changelog", "2")
	term.shows("streams state app totals key5", "Value: 2", "on instance c")
	if history := decode[action.KeyState](term, "streams state app totals key5").History; len(history) != 2 {
		t.Errorf("the history is %+v", history)
	}
	term.shows("streams state app totals nobody", "no committed record")
	c.leave()

	term.shows("streams seek app --to-end --execute")
	term.refuses("streams rescale app --partitions 12"+stall, "will wait")
	term.pipe("key1=x\nkey2=x\n", "topic produce in --key-separator = --partition 0")
	term.refuses("streams rescale app --partitions 12 --execute", "during the rescale", "--accept-late-records")
	term.shows("streams rescale app --partitions 12 --execute --accept-late-records")
	term.expectFilled("app-totals-changelog", "2", 12)
}

func TestRescaleRefusesWhatItCannotProve(t *testing.T) {
	term := withBroker(t, patientSessions...)
	term.shows("topic create in")
	term.start("app", "a", counting).leave()
	term.fill("app-totals-changelog", "1")
	term.refuses("streams rescale app --partitions 2", "too few keys or partitions", "--hash HASH")
	const rescale = "streams rescale app --execute --hash java --store totals=key-value --partitions "
	term.start("other", "b", "0: source=in changelog=other-totals-changelog").leave()
	term.refuses(rescale+"2", `application "other" also has state on "in"`)

	admin := kadm.NewClient(term.client())
	_, err := admin.UpdatePartitions(t.Context(), 2, "in")
	check(t, err)
	term.shows("streams describe app", "millrace streams rescale` with --partitions 2")
	term.shows(rescale + "2")
	term.expectFilled("app-totals-changelog", "1", 2)
	term.start("app", "c", counting).leave()

	term.pipe("k=v\n", "topic produce in --key-separator = --partition 1")
	term.refuses("streams rescale other --partitions 2", "partition 1 has been written to since")
	term.shows("streams delete other --execute")
	term.shows("streams seek app --to-end --execute")
	for _, partition := range []string{"0", "1"} {
		term.pipe("everywhere=1\n", "topic produce app-totals-changelog --key-separator = --partition "+partition)
	}
	term.refuses(rescale+"4", "no known rule")
	if topic := decode[inspect.Topic](term, "topic describe in"); len(topic.Partitions) != 2 {
		t.Errorf("a refusal left %+v", topic)
	}
}

func TestAdoptShiftsAChainOfNamesOnce(t *testing.T) {
	term := withBroker(t, patientSessions...)
	store := func(n int) string { return fmt.Sprintf("app-KSTREAM-AGGREGATE-STATE-STORE-%010d-changelog", n) }
	shuffle := func(n int) string { return fmt.Sprintf("app-KSTREAM-REPARTITION-%010d-repartition", n) }
	build := func(n int) string {
		return fmt.Sprintf("0: source=in sink=%s; 1: repartition=%[1]s changelog=%s changelog=%s", shuffle(n), store(n), store(n+1))
	}
	term.shows("topic create in --partitions 4")
	term.start("app", "a", build(1)).leave()
	term.fill(store(1), "first")
	term.fill(store(2), "second")
	term.pipe("gone=1\n", fmt.Sprintf("topic produce %s --key-separator = --partition %d", store(2), changelog.Java.Partition([]byte("gone"), 4)))
	term.fill(shuffle(1), "unread")
	term.refuses("streams adopt app", "no refused build")
	term.refuses("streams adopt app --pair "+store(1)+"="+store(2), "would take the place")
	expectText(t, term.refusal("app", build(2)), "millrace streams adopt")
	term.shows("streams list", "refused build")
	term.shows("streams adopt app", "to "+store(2)+", in place of what it has", "the unread records of "+shuffle(1))

	term.refuses("streams adopt app"+stall, "will wait")
	term.join("app", "b", build(2))
	term.shows("streams adopt app --execute", "Copied:")
	term.refuses("streams adopt app --execute", "nothing left to adopt")
	term.expectFilled(store(1), "first", 4)
	term.expectFilled(store(2), "first", 4)
	term.expectFilled(shuffle(2), "unread", 4)
	term.shows("streams state app "+store(3)+" gone", "Value: 1")
	term.shows("streams state app "+store(3)+" key1", "Value: second")
	expectText(t, term.refusal("app", build(1)), "renames stores")
	term.start("app", "c", build(2))
	term.shows("streams describe app", shuffle(2)+" 4 4")
}

func TestSeek(t *testing.T) {
	term := withBroker(t, patientSessions...)
	term.shows("topic create in")
	term.pipe("a\nbad\nb\nworse\nc\n", "topic produce in")
	a := term.start("app", "a", "0: source=in sink=app-r-repartition; 1: repartition=app-r-repartition changelog=app-totals-changelog")
	a.commit("in", 1)
	term.refuses("streams seek app --skip next", "is running")
	a.leave()
	term.refuses("streams seek app", "say where to go")
	term.refuses("streams seek app --topic in --to-offset 9", "runs from offset 0 to 5")
	term.shows("streams seek app --to-time 2001-01-01T00:00:00Z", "in 0 1 0", "would count records twice: totals")
	term.shows("streams seek app --skip next --execute", "in 0 1 2", "null bad")
	term.refuses("streams seek app --skip 0", "no unread record at offset 0")
	term.refuses("streams seek app --skip 3 --execute", "not committed offsets 2 to 2", "--requeue", "--to-offset 4")
	term.refuses("streams seek app --skip 3 --requeue"+stall, "will wait")
	term.shows("streams seek app --skip 3 --requeue --execute", "in 0 2 5", "null worse")
	term.shows("group describe app", "in 0 5")
	if got := term.pipe("", "topic consume in --until-end --offset 5"); got != "b\nc\n" {
		t.Errorf("the application would read %q", got)
	}
}

func TestCheckComparesTwoFilesWithNoCluster(t *testing.T) {
	file := func(subtopologies ...string) string {
		return writeFile(t, diagram.Text(consoletest.Describe(subtopologies...)))
	}
	const count = "@in > read > count+KSTREAM-AGGREGATE-STATE-STORE-0000000001"
	for build, want := range map[string]int{
		file(count, "@more > copy > write > @out"):  0,
		file("@more > copy > write > @out", count):  2,
		file(strings.Replace(count, "01", "02", 1)): 3,
		writeFile(t, "nonsense"):                    1,
	} {
		r := terminal{t: t}.try(t.Context(), "", "streams check app --topology "+build+" --against "+file(count))
		if r.code != want || want != 1 && !hasText(r.out, "cannot show") {
			t.Errorf("got %+v, want exit code %d", r, want)
		}
	}
}

func TestDeleteAndSet(t *testing.T) {
	term := withBroker(t, patientSessions...)
	term.shows("topic create in app-other-changelog")
	a := term.start("app", "a", counting+" changelog=app-shared-changelog")
	term.shows("streams set app --standbys 1", "streams.num.standby.replicas 0 1", "Add --execute")
	term.shows("streams set app", "streams.num.standby.replicas 0 the broker")
	term.refuses("streams set app --standbys 9 --execute", "max.standby.replicas")
	term.refuses("streams set app stanbys=1", "stanbys")
	term.shows("streams set app --standbys 1 num.warmup.replicas=5 --execute")
	if app := decode[inspect.Application](term, "streams describe app"); app.Standbys != 1 {
		t.Errorf("it has %d standbys", app.Standbys)
	}
	term.shows("streams set app num.standby.replicas= --execute", "1 the broker's default")
	term.shows("streams set app", "streams.num.standby.replicas 0 the broker")

	term.refuses("streams delete app --execute", "is running")
	a.leave()
	term.commitAs("auditor", "app-shared-changelog", 0)
	term.shows("streams delete app", "Would delete the group app", `app-shared-changelog, because group "auditor" reads it`)
	before := term.topicIDs()
	term.shows("streams delete app --execute")
	if delete(before, "app-totals-changelog"); !maps.Equal(before, term.topicIDs()) {
		t.Errorf("the topics are %v, want %v", term.topicIDs(), before)
	}
	term.shows("streams list", "There are no applications")
}

func TestActionsNeedOnlyRightsOnTheirTopicsAndGroup(t *testing.T) {
	term := withBroker(t, append(patientSessions, "listeners=SASL_PLAINTEXT://127.0.0.1:0", "sasl.enabled.mechanisms=PLAIN", "super.users=User:admin",
		"authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer",
		`sasl.jaas.config=x.PlainLoginModule required username="admin" password="p" user_admin="p" user_owner="p";`)...)
	as := func(user string) string {
		return " --command-config " + writeFile(t, "security.protocol=SASL_PLAINTEXT\nsasl.mechanism=PLAIN\n"+
			`sasl.jaas.config=x.PlainLoginModule required username="`+user+`" password="p";`)
	}
	login := func(user string) kgo.Opt { return kgo.SASL(plain.Auth{User: user, Pass: "p"}.AsMechanism()) }
	allow := func(acl *kadm.ACLBuilder, operations ...kadm.ACLOperation) {
		_, err := kadm.NewClient(term.client(login("admin"))).CreateACLs(t.Context(),
			acl.Allow("User:owner").AllowHosts().Operations(operations...).ResourcePatternType(kadm.ACLPatternLiteral))
		check(t, err)
	}
	term.shows("topic create in --partitions 4" + as("admin"))
	a := &instance{t: t, client: term.client(login("admin")), app: "app", id: "a", topology: counting}
	_, err := kadm.NewClient(a.client).FetchOffsets(t.Context(), "app")
	check(t, err)
	eventually(t, "it runs", func() bool { a.beat(); return len(a.tasks.ActiveTasks) > 0 })
	a.leave()
	term.fill("app-totals-changelog"+as("admin"), "1")

	rescale := "streams rescale app --partitions 7 --execute" + as("owner")
	allow(kadm.NewACLs().Groups("app"), kadm.OpDescribe)
	allow(kadm.NewACLs().Topics("in", "app-totals-changelog"), kadm.OpRead, kadm.OpWrite)
	term.refuses(rescale, "cannot give", "ACL")
	allow(kadm.NewACLs().Topics("in", "app-totals-changelog"), kadm.OpAlter)
	term.refuses(rescale, "lacks READ on GROUP")
	transact := func(app string) error {
		_, _, err := term.client(login("owner"), kgo.TransactionalID(protocol.ActionTransactionPrefix+app)).ProducerID(t.Context())
		return err
	}
	if err := transact("app"); !errors.Is(err, kerr.TransactionalIDAuthorizationFailed) {
		t.Errorf("without READ on the group, its transactional id gave %v", err)
	}
	allow(kadm.NewACLs().Groups("app"), kadm.OpRead)
	term.shows(rescale, "Grew:")
	allow(kadm.NewACLs().Groups("denied"), kadm.OpRead)
	deny := kadm.NewACLs().Deny("User:owner").DenyHosts().TransactionalIDs(protocol.ActionTransactionPrefix + "denied").Operations(kadm.OpWrite)
	if _, err := kadm.NewClient(term.client(login("admin"))).CreateACLs(t.Context(), deny.ResourcePatternType(kadm.ACLPatternLiteral)); err != nil {
		t.Fatal(err)
	}
	if err := transact("denied"); !errors.Is(err, kerr.TransactionalIDAuthorizationFailed) {
		t.Errorf("a transactional id that is denied gave %v", err)
	}
	if err := transact("other"); !errors.Is(err, kerr.TransactionalIDAuthorizationFailed) {
		t.Errorf("another group's transactional id gave %v", err)
	}
}

func TestAReleaseCanBeSeen(t *testing.T) {
	term := withBroker(t, patientSessions...)
	term.shows("topic create in more")
	old := &kgo.Record{Topic: "in", Timestamp: time.Now().Add(-time.Hour)}
	check(t, term.client().ProduceSync(t.Context(), old).FirstErr())
	a := term.start("app", "a", counting+"/cleanup.policy:compact,delete/retention.ms:1000")
	a.commit("in", 0)
	a.describe("out", "count")
	term.join("app", "b", counting+"/cleanup.policy:delete,compact/retention.ms:2000").describe("out", "filter", "count")

	app, history := decode[inspect.Application](term, "streams describe app"), decode[difference](term, "streams diff app").History
	for i, instance := range app.Instances {
		if instance.Build != history[i].Build || !strings.HasPrefix(instance.Build, instance.Members[0].Version[:8]+".") {
			t.Errorf("instance %s runs %q, and diff lists %+v", instance.Process, instance.Build, history)
		}
	}
	term.shows("streams diff app --from "+history[0].Build, "From "+history[0].Build+" to "+history[1].Build)
	term.shows("streams describe app", "build "+history[0].Build, "1h0m", "millrace streams set app --topic-settings", "WANTS app-totals-changelog retention.ms 1000 2000 INPUT")
	term.shows("streams set app --topic-settings --execute", "Changed:")
	term.shows("streams set app --topic-settings", "has those that the topology asks for")
	a.commit("in", 1)
	term.shows("streams describe app", ", 0s behind")

	id := strings.Fields(term.refusal("app", "0: source=more"))[1]
	term.shows("streams list", "refused build")
	term.shows("streams diff app --to "+id, "to the refused build "+id, `! source topic "in" is dropped`)
}
