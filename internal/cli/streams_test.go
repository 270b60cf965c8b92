package cli

import (
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/admin/action"
	"github.com/millrace-io/millrace/internal/admin/diagram"
	"github.com/millrace-io/millrace/internal/admin/inspect"
	"github.com/millrace-io/millrace/internal/streams/overview"
)

// patientSessions keeps a test's instances in their groups between heartbeats.
var patientSessions = []string{"group.streams.session.timeout.ms=600000", "group.streams.max.session.timeout.ms=600000"}

func TestListAndDescribeNameProblems(t *testing.T) {
	term := withBroker(t, patientSessions...)
	term.shows("streams list", "There are no applications")
	term.shows("topic create in payments")
	term.pipe("1\n2\n3\n", "topic produce in")
	term.start("orders", "a", "0: source=in").commit("in", 1)
	term.join("billing", "b", "0: source=paymnets")
	term.shows("streams list", "orders Stable 1 2 -", "billing NotReady 1 unknown missing source topics")
	term.shows("streams describe billing", "Problem:", `"paymnets" is close to: payments`)
	term.shows("streams describe orders", "in 1 2", "a-thread 0_0 active 2", "0_0 went to a-thread: the task had no owner")
	term.refuses("streams describe order", `did you mean "orders"?`)
	if apps := decode[[]inspect.Application](term, "streams list"); len(apps) != 2 || apps[1].Lag != 2 {
		t.Errorf("the applications are %+v", apps)
	}
}

func TestDescribeFollowsAWarmUp(t *testing.T) {
	term := withBroker(t, append(patientSessions, "group.streams.acceptable.recovery.lag=10")...)
	const topology = "0: source=in changelog=app-totals-changelog"
	term.shows("topic create in --partitions 2")
	a := term.start("app", "a", topology)
	for _, partition := range []string{"0", "1"} {
		term.pipe(strings.Repeat("k=v\n", 1000), "topic produce app-totals-changelog --key-separator = --partition "+partition)
	}
	b := term.join("app", "b", topology)
	eventually(t, "b warms up", func() bool { a.beat(); b.beat(); return len(b.tasks.WarmupTasks) > 0 })
	b.offsets = []kmsg.TaskOffset{{SubtopologyID: "0", Partition: b.tasks.WarmupTasks[0].Partitions[0], Offset: 500}}
	eventually(t, "there is an estimate", func() bool {
		b.offsets[0].Offset = min(b.offsets[0].Offset+1, 900)
		a.beat()
		b.beat()
		return hasText(term.try(t.Context(), "", "streams describe app").out, "of 1000 records) about ")
	})
	term.shows("streams describe app", "warming up", "Moves under way", "a-thread b-thread", "to balance the instances")
}

func TestThreadsGetShortDistinctNames(t *testing.T) {
	const process = "f2863e2e-d3d8-46ea-9109-d761aad16ad7"
	got := threadNames(&inspect.Application{Listing: inspect.Listing{ID: "app"}, Application: overview.Application{Instances: []overview.Instance{{Process: process, Members: []overview.Member{
		{ID: "1", ClientID: "app-" + process + "-StreamThread-1-consumer"}, {ID: "2", ClientID: "twin"}, {ID: "3", ClientID: "twin"},
	}}}}})
	if diff := cmp.Diff(threads{"1": "f2863e2e-StreamThread-1", "2": "twin/2", "3": "twin/3"}, got); diff != "" {
		t.Error(diff)
	}
}

func TestDescribeNamesAThreadThatHasLeftAndAMissingOutput(t *testing.T) {
	term := withBroker(t, patientSessions...)
	term.shows("topic create in")
	a := term.start("app", "a", "0: source=in")
	b := term.join("app", "b", "0: source=in")
	a.leave()
	eventually(t, "b takes over", func() bool { b.beat(); return len(b.tasks.ActiveTasks) > 0 })
	term.shows("streams describe app", "0_0 went from a-thread to b-thread")
	term.join("app", "c", "0: source=in").describe("nowhere", "map")
	term.shows("streams describe app", "It writes to topics that do not exist: nowhere.")
}

func TestTopologyAndDiff(t *testing.T) {
	term := withBroker(t, patientSessions...)
	const topology = "0: source=in changelog=orders-totals-changelog"
	term.shows("topic create in")
	a := term.start("orders", "a", topology)
	term.shows("streams topology orders", "Source topics: [in]", "Changelogs: [orders-totals-changelog]")
	term.shows("streams topology orders --format mermaid", `[("orders-totals-changelog")]`)

	a.describe("out", "KSTREAM-AGGREGATE-0000000001")
	term.shows("streams topology orders", "Processor: KSTREAM-AGGREGATE-0000000001 (stores: [totals]) --> write <-- read")
	for format, start := range map[string]string{"mermaid": "flowchart TB", "dot": "digraph", "svg": "<svg"} {
		expectText(t, term.try(t.Context(), "", "streams topology orders --format "+format).out, start, "KSTREAM-AGGREGATE-0000000001", "totals", "out")
	}
	term.shows("streams diff orders", "no earlier description")

	term.join("orders", "b", topology).describe("out", "KSTREAM-FILTER-0000000001", "KSTREAM-AGGREGATE-0000000002")
	term.shows("streams diff orders", `+ processor "KSTREAM-FILTER-0000000001" is added to sub-topology 0, after "read"`, "= 1 node renumbered")
	d := decode[difference](term, "streams diff orders")
	if len(d.History) != 2 || len(d.Changes) != 2 || d.Changes[0].Kind != diagram.Added {
		t.Fatalf("the difference is %+v", d)
	}
	term.shows("streams diff orders --renumbered --from "+d.To[:8]+" --to "+d.From[:8], `- processor "KSTREAM-FILTER-0000000001"`, `is now "KSTREAM-AGGREGATE-0000000001"`)
	term.shows("streams topology orders --version "+d.From[:8], "Source: read (topics: [in]) --> KSTREAM-AGGREGATE")
	term.refuses("streams diff orders --from zz", d.History[0].Build)

	term.join("orders", "c", topology+"; 1: source=more")
	term.shows("streams diff orders", `~ subtopology "1" is added`)
}

func (term terminal) topicIDs() map[string]string {
	ids := map[string]string{}
	for _, topic := range decode[[]inspect.Topic](term, "topic list") {
		ids[topic.Name] = topic.ID.String()
	}
	return ids
}

func TestResetTouchesOnlyItsOwnApplication(t *testing.T) {
	term := withBroker(t, patientSessions...)
	// The table is named like an internal topic, and doubles as a changelog.
	term.shows("topic create in out orders-rates-changelog orders-unrelated-changelog")
	term.pipe("1\n2\n3\n4\n5\n", "topic produce in")
	var purge kadm.Offsets
	purge.AddOffset("in", 0, 2, -1)
	_, err := kadm.NewClient(term.client()).DeleteRecords(t.Context(), purge)
	check(t, err)

	term.start("orders", "old", "0: source=in changelog=orders-old-changelog").leave()
	orders := term.start("orders", "a", "0: source=in sink=orders-by-key-repartition; "+
		"1: repartition=orders-by-key-repartition source=orders-rates-changelog changelog=orders-rates-changelog changelog=orders-totals-changelog")
	orders.commit("in", 5)
	eu := term.start("orders-eu", "b", "0: source=in sink=orders-eu-by-key-repartition; 1: repartition=orders-eu-by-key-repartition changelog=orders-eu-totals-changelog")
	eu.commit("in", 4)
	term.pipe("k=v\n", "topic produce orders-eu-totals-changelog --key-separator =")
	before, euBefore := term.topicIDs(), decode[inspect.Group](term, "group describe orders-eu")

	term.refuses("streams reset orders --execute", "is running; stop every instance")
	orders.leave()
	term.shows("streams reset orders", "Would rewind: TOPIC PARTITION FROM TO in 0 5 2", "Would delete: TOPIC SIZE orders-by-key-repartition",
		"orders-rates-changelog, because it is a source topic too", "Add --execute")
	term.shows("group describe orders", "in 0 5 5 0")
	if diff := cmp.Diff(before, term.topicIDs()); diff != "" {
		t.Fatalf("a preview changed the topics: %s", diff)
	}

	term.shows("streams reset orders --execute", "Rewound:", "Deleted:", "cleanUp")
	for _, name := range []string{"orders-by-key-repartition", "orders-old-changelog", "orders-totals-changelog"} {
		delete(before, name)
	}
	eu.beat()
	if diff := cmp.Diff(before, term.topicIDs()) + cmp.Diff(euBefore, decode[inspect.Group](term, "group describe orders-eu")); diff != "" {
		t.Error(diff)
	}
	term.shows("group describe orders", "in 0 2 5 3")
	term.shows("topic consume orders-eu-totals-changelog --until-end", "v")
	if again := decode[action.Reset](term, "streams reset orders --execute"); !again.Executed || len(again.Delete) > 0 {
		t.Errorf("a second reset did %+v", again)
	}
	term.start("orders", "c", orders.topology)
	term.shows("topic describe orders-totals-changelog", "0 1 1 1 0 0")
}

func TestResetRefusesATopicThatAnotherApplicationUses(t *testing.T) {
	term := withBroker(t, patientSessions...)
	term.shows("topic create in")
	// Store "eu-totals" of one and store "totals" of the other get the same topic.
	const topology = "0: source=in changelog=orders-eu-totals-changelog"
	term.start("orders", "a", topology).leave()
	term.start("orders-eu", "b", topology)
	term.refuses("streams reset orders --execute", `application "orders-eu" also uses its topic "orders-eu-totals-changelog"`)
	term.start("orders", "c", "0: source=in").leave()
	term.shows("streams reset orders --execute", `orders-eu-totals-changelog, because application "orders-eu" uses it now`)
	term.shows("topic list", "orders-eu-totals-changelog")
}

func TestOrphans(t *testing.T) {
	term := withBroker(t, patientSessions...)
	term.shows("streams orphans", "There are no orphans")
	term.shows("topic create in gone-totals-changelog classic-totals-changelog orders-audit-changelog orders-eu-x-repartition")
	term.commitAs("classic", "in", 0)
	term.start("orders", "a", "0: source=in changelog=orders-old-changelog").leave()
	term.start("orders", "b", "0: source=in changelog=orders-new-changelog").describe("orders-audit-changelog", "count")
	term.start("orders-eu", "c", "0: source=in changelog=orders-eu-totals-changelog").leave()
	want := []action.Orphan{{Topic: "gone-totals-changelog"}, {Topic: "orders-eu-x-repartition", Application: "orders-eu"}, {Topic: "orders-old-changelog", Application: "orders", Recorded: true}}
	if got := decode[[]action.Orphan](term, "streams orphans"); !slices.Equal(got, want) {
		t.Errorf("the orphans are %+v, want %+v", got, want)
	}
	term.shows("streams orphans", "orders-old-changelog orders 0 B an earlier topology had it")
}
