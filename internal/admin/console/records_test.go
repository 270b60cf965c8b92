package console_test

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-io/millrace/internal/admin/inspect"
)

func (v visitor) create(topic string, partitions int32, replicas int16, settings ...string) {
	v.t.Helper()
	configs := map[string]*string{}
	for _, setting := range settings {
		key, value, _ := strings.Cut(setting, "=")
		configs[key] = &value
	}
	_, err := kadm.NewClient(v.cluster.Client()).CreateTopic(v.t.Context(), partitions, replicas, configs, topic)
	check(v.t, err)
}

func (v visitor) producer(options ...kgo.Opt) *kgo.Client {
	return v.cluster.Client(append(options, kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerBatchCompression(kgo.NoCompression()))...)
}

func write(t *testing.T, client *kgo.Client, records ...*kgo.Record) {
	t.Helper()
	time.Sleep(time.Millisecond)
	check(t, client.ProduceSync(t.Context(), records...).FirstErr())
}

// offsets reads a page that must be whole.
func (v visitor) offsets(path string) (offsets []int64) {
	v.t.Helper()
	page := read[inspect.Page](v, "topics/"+path)
	if len(page.Warnings)+len(page.Notes) > 0 {
		v.t.Fatalf("%s says %q and %q", path, page.Warnings, page.Notes)
	}
	for _, r := range page.Items {
		offsets = append(offsets, r.Offset)
	}
	return offsets
}

func descending(from, n int64) (offsets []int64) {
	for i := range n {
		offsets = append(offsets, from-i)
	}
	return offsets
}

func TestTheNewestRecordsAreShownWhateverTheirSize(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		v := start(t, 1)
		client, random := v.producer(), rand.New(rand.NewPCG(1, 2))
		for topic, size := range map[string]func() int{
			"large": func() int { return 60_000 }, "huge": func() int { return 400_000 }, "mixed": func() int { return 1 << random.IntN(19) },
		} {
			v.create(topic, 1, 1)
			for range 45 {
				write(t, client, &kgo.Record{Topic: topic, Value: make([]byte, size())})
			}
			if got := v.offsets(topic + "/records"); !slices.Equal(got, descending(44, 20)) {
				t.Errorf("%s shows %v", topic, got)
			}
			if got := v.offsets(topic + "/records?limit=200"); !slices.Equal(got, descending(44, 45)) {
				t.Errorf("%s shows %v", topic, got)
			}
		}
	})
}

func TestACompactedTopicShowsAllThatIsLeft(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		v := start(t, 1)
		v.create("table", 1, 1, "cleanup.policy=compact", "segment.ms=1000", "min.cleanable.dirty.ratio=0.01")
		client := v.producer()
		var want []int64
		for key := range 30 {
			records := []*kgo.Record{{Topic: "table", Key: fmt.Append(nil, key), Value: []byte("kept")}}
			for range 500 {
				records = append(records, &kgo.Record{Topic: "table", Key: []byte("hot"), Value: []byte("replaced")})
			}
			write(t, client, records...)
			want = append(want, records[0].Offset)
		}
		time.Sleep(time.Minute)
		write(t, client, &kgo.Record{Topic: "table", Key: []byte("last"), Value: []byte("kept")})
		time.Sleep(5 * time.Minute)
		want = append(want, 30*501-1, 30*501)
		if slices.Reverse(want); !slices.Equal(v.offsets("table/records?limit=50"), want) {
			t.Errorf("it shows %v, want %v", v.offsets("table/records?limit=50"), want)
		}
	})
}

func TestRecordsTellTheirTransactionsOutcome(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		v := start(t, 1)
		v.create("t", 1, 1)
		plain, client := v.producer(), v.producer(kgo.TransactionalID("writer"))
		for _, outcome := range []string{inspect.Aborted, inspect.Committed, inspect.Aborted, inspect.Committed, inspect.Pending} {
			check(t, client.BeginTransaction())
			for range 2 {
				write(t, client, &kgo.Record{Topic: "t", Value: []byte(outcome)})
				write(t, plain, &kgo.Record{Topic: "t", Value: []byte{}})
			}
			if outcome != inspect.Pending {
				check(t, client.EndTransaction(t.Context(), outcome == inspect.Committed))
			}
		}
		queries := map[string]int{"": 20, "from=0": 20}
		for offset := range 24 {
			queries[fmt.Sprint("limit=1&from=", offset)], queries[fmt.Sprint("limit=1&before=", offset+1)] = 1, 1
		}
		for query, want := range queries {
			records := read[inspect.Page](v, "topics/t/records?"+query).Items
			if len(records) != want || slices.ContainsFunc(records, func(r inspect.Record) bool { return r.Transaction != r.Value.Text }) {
				t.Errorf("%q shows %+v", query, records)
			}
		}
	})
}

func TestRecordsAreBrowsedByPartitionOffsetAndTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		v := start(t, 1)
		v.create("t", 2, 1)
		client, began := v.producer(), time.Now().UTC()
		for i := range 100 {
			write(t, client, &kgo.Record{Topic: "t", Partition: int32(i % 2), Timestamp: began.Add(time.Duration(i-100) * time.Second)})
		}
		for query, want := range map[string][]int64{
			"partition=1&limit=2": {49, 48}, "partition=1&from=10&limit=3": {10, 11, 12}, "partition=0&before=2": {1, 0}, "partition=0&from=50": nil,
			"limit=3&since=" + began.Add(-9*time.Second).Format(time.RFC3339): {45, 46, 46}, "since=2100-01-01T00:00:00Z": nil,
		} {
			if got := v.offsets("t/records?" + query); !slices.Equal(got, want) {
				t.Errorf("%s shows %v, want %v", query, got, want)
			}
		}
		for query, want := range map[string]string{
			"from=1": "choose one from 0 to 1", "partition=2": "has no partition 2", "partition=0&from=-1": "give a number",
			"since=noon": "give a time", "partition=0&from=1&before=2": "exclude each other",
		} {
			v.expect("/api/v1/topics/t/records?"+query, http.StatusBadRequest, want)
		}

		write(t, client, &kgo.Record{Topic: "t", Value: []byte(strings.Repeat("x", 9000)), Headers: slices.Repeat([]kgo.RecordHeader{{Key: "k"}}, 100)})
		if r := read[inspect.Page](v, "topics/t/records").Items[0]; r.HeaderCount != 100 || !r.Value.Truncated {
			t.Errorf("the list has %+v", r)
		}
		if r := read[inspect.Page](v, "topics/t/records?partition=0&from=50&whole").Items[0]; len(r.Headers) != 100 || len(r.Value.Text) != 9000 {
			t.Errorf("the whole record is %+v", r)
		}
	})
}
