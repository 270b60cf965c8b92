package node_test

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-io/millrace/internal/wire/protocol"
)

func numbered(kind string, n int) string { return fmt.Sprintf("app-KSTREAM-%010d-%s", n, kind) }

func (m *streamThread) leave() {
	m.epoch = -1
	m.beat()
}

// expectAnswer compares the error or statuses of a heartbeat.
func (m *streamThread) expectAnswer(parts ...string) {
	m.t.Helper()
	resp := m.beat()
	got := fmt.Sprint(protocol.FromWire(resp.ErrorCode, resp.ErrorMessage), resp.Status)
	for _, part := range parts {
		if !strings.Contains(got, part) {
			m.t.Fatalf("the answer lacks %q: %s", part, got)
		}
	}
}

func succeed[T any](t *testing.T) func(T, error) {
	return func(_ T, err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
}

func commitAt(t *testing.T, admin *kadm.Client, topic string, offset int64) {
	var offsets kadm.Offsets
	offsets.AddOffset(topic, 0, offset, -1)
	if err := admin.CommitAllOffsets(t.Context(), "app", offsets); err != nil {
		t.Fatal(err)
	}
}

func TestARenumberedStoreIsRefusedWhileItHoldsState(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cluster, member := streamsCluster(t, 3, 3)
		build := func(n int) string { return "0: source=in changelog=" + numbered("changelog", n) }
		for n := 1; n <= 2; n++ { // The first store is still empty.
			m := member("a", build(n))
			expectTasks("3+0", m)
			m.leave()
		}
		fillPartitions(t, cluster, numbered("changelog", 2), 3, 1)

		// Builds that never ran neither own the state nor push its owner out of the history.
		for i := range 12 {
			m := member("b", fmt.Sprint("0: source=absent", i))
			m.expectAnswer("source topics are missing")
			m.leave()
		}
		for id := int32(1); id <= 3; id++ {
			cluster.Kill(id)
		}
		cluster.StartAll(1, 2, 3)
		member("c", build(3)).expectAnswer(fmt.Sprintf("%q becomes %q", numbered("changelog", 2), numbered("changelog", 3)),
			"old name", "streams reset", "deleting")

		added := member("d", build(2)+" changelog="+numbered("changelog", 7))
		expectTasks("3+0", added)
		fillPartitions(t, cluster, numbered("changelog", 7), 3, 1)
		added.leave()
		removed := member("e", build(2))
		expectTasks("3+0", removed)
		removed.leave()

		succeed[kadm.DeleteTopicResponse](t)(kadm.NewClient(cluster.Client()).DeleteTopic(t.Context(), numbered("changelog", 2)))
		expectTasks("3+0", member("f", build(3)))
	})
}

func TestARenumberedRepartitionTopicIsRefusedUntilItIsRead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cluster, member := streamsCluster(t, 1, 1)
		build := func(n int) string {
			return fmt.Sprintf("0: source=in sink=%s; 1: repartition=%[1]s changelog=totals", numbered("repartition", n))
		}
		old, topic := member("a", build(1)), numbered("repartition", 1)
		expectTasks("2+0", old)
		old.leave()
		producer := cluster.Client(kgo.TransactionalID("writer"))
		for _, end := range []kgo.TransactionEndTry{kgo.TryAbort, kgo.TryCommit, kgo.TryAbort} {
			succeed[any](t)(nil, producer.BeginTransaction())
			succeed[*kgo.Record](t)(producer.ProduceSync(t.Context(), &kgo.Record{Topic: topic}).First())
			succeed[any](t)(nil, producer.EndTransaction(t.Context(), end))
		}
		member("b", build(2)).expectAnswer("unread records", topic)
		commitAt(t, kadm.NewClient(cluster.Client()), topic, 3) // Markers and an aborted record are left.
		expectTasks("2+0", member("b", build(2)))
	})
}

func TestARenumberingIsSeenOnTheWayFromTheClassicProtocol(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cluster, member := streamsCluster(t, 1, 1)
		admin := kadm.NewClient(cluster.Client())
		succeed[kadm.CreateTopicResponse](t)(admin.CreateTopic(t.Context(), 1, 1, nil, numbered("changelog", 1)))
		fillPartitions(t, cluster, numbered("changelog", 1), 1, 1)
		commitAt(t, admin, "in", 0)
		member("a", "0: source=in changelog="+numbered("changelog", 2)).expectAnswer("becomes")
		expectTasks("1+0", member("a", "0: source=in changelog="+numbered("changelog", 1)))
	})
}

func TestAnApplicationWithOverTenThousandInternalPartitionsStarts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, member := streamsCluster(t, 1, 100)
		var text strings.Builder
		for i := range 101 {
			fmt.Fprint(&text, " changelog=store", i)
		}
		expectTasks("100+0", member("a", "0: source=in"+text.String()))
	})
}
