package console_test

import (
	"net/http"
	"net/url"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-io/millrace/internal/admin/inspect"
)

// commit takes an offset for each partition, or -1.
func (v visitor) commit(group, topic string, at ...int64) {
	v.t.Helper()
	var offsets kadm.Offsets
	for partition, offset := range at {
		if offset >= 0 {
			offsets.AddOffset(topic, int32(partition), offset, -1)
		}
	}
	check(v.t, kadm.NewClient(v.cluster.Client()).CommitAllOffsets(v.t.Context(), group, offsets))
}

func TestLagIsNeverGuessed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		v := start(t, 1)
		client := v.cluster.Client(kgo.RecordPartitioner(kgo.RoundRobinPartitioner()))
		fill(t, client, "in", 1, slices.Repeat([]string{"x"}, 30)...)
		consumer := v.cluster.Client(kgo.ConsumerGroup("late"), kgo.ConsumeTopics("in"), kgo.ConsumeResetOffset(kgo.NewOffset().AtEnd()),
			kgo.DisableAutoCommit(), kgo.SoftwareNameAndVersion("reader", "1.2"))
		time.Sleep(10 * time.Second)
		want := func(lags inspect.Lags, notes ...string) inspect.Group {
			t.Helper()
			g := read[inspect.Group](v, "groups/late")
			var got []string
			for _, at := range g.Inputs[0].Partitions {
				got = append(got, at.Note)
			}
			if g.Lags != lags || !slices.Equal(got, notes) {
				t.Fatalf("the group has %+v and %q, want %+v and %q", g.Lags, got, lags, notes)
			}
			return g
		}
		const none = "nothing is committed"
		if g := want(inspect.Lags{Lag: -1, UnknownLags: 3}, none, none, none); g.Members[0].Software != "reader 1.2" {
			t.Errorf("the member is %+v", g.Members[0])
		}
		v.expect("/metrics", http.StatusOK, "!millrace_group_lag_records", `millrace_group_lag_unknown_partitions{group="late",type="classic",topic="in"} 3`)

		check(t, consumer.CommitRecords(t.Context(), &kgo.Record{Topic: "in", Offset: 7, LeaderEpoch: -1}))
		want(inspect.Lags{Lag: -1, KnownLag: 2, UnknownLags: 2}, "", none, none)
		consumer.Close()
		want(inspect.Lags{Lag: -1, KnownLag: 2, UnknownLags: 2}, "", none, none)

		v.commit("late", "in", 8, 10, 99)
		want(inspect.Lags{Lag: -1, KnownLag: 2, UnknownLags: 1}, "", "", "the commit lies beyond the end")
		v.commit("late", "in", 1, 10, 9)
		var cut kadm.Offsets
		cut.AddOffset("in", 0, 5, -1)
		_, err := kadm.NewClient(client).DeleteRecords(t.Context(), cut)
		check(t, err)
		want(inspect.Lags{Lag: 10, KnownLag: 10}, "4 offsets were deleted unread", "", "")
	})
}

func TestAGroupOfAnyNameCanBeRead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		v := start(t, 1)
		fill(t, v.cluster.Client(), "in", 1)
		for _, id := range []string{"", ".", "..", "a/../b?c#d"} {
			if v.commit(id, "in", 0); read[inspect.Group](v, "group?id="+url.QueryEscape(id)).ID != id {
				t.Errorf("%q is another group", id)
			}
		}
	})
}

type past struct {
	Groups map[string][]struct {
		At, Lag    int64
		Rate       float64
		Rebalanced bool
	}
}

func TestHistoryIsThereBeforeAnyPageOpens(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		v := start(t, 1)
		v.create("in", 1, 1)
		v.commit("readers", "in", 0)
		client := v.producer()
		for pace, i := time.Tick(100*time.Millisecond), 0; i < 300; i++ {
			if <-pace; i == 150 {
				v.cluster.Client(kgo.ConsumerGroup("readers"), kgo.ConsumeTopics("in"), kgo.DisableAutoCommit())
			}
			write(t, client, &kgo.Record{Topic: "in"})
		}
		samples, rebalances := read[past](v, "history?group=readers").Groups["readers"], 0
		if len(samples) < 5 || samples[0].Rate != inspect.Unknown {
			t.Fatalf("the history is %+v", samples)
		}
		for i, s := range samples[1:] {
			if s.Rate < 9.7 || s.Rate > 10.3 || s.Lag <= samples[i].Lag {
				t.Errorf("at ten records a second, %+v follows %+v", s, samples[i])
			}
			if s.Rebalanced {
				rebalances++
			}
		}
		if rebalances != 1 {
			t.Errorf("%d rebalances are marked in %+v", rebalances, samples)
		}
		time.Sleep(20 * time.Minute)
		if samples = read[past](v, "history?group=readers").Groups["readers"]; len(samples) < 175 || len(samples) > 181 {
			t.Errorf("%d samples are kept", len(samples))
		}
	})
}
