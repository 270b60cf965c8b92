package migration_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/admin/inspect"
	"github.com/millrace-io/millrace/internal/migration"
	"github.com/millrace-io/millrace/internal/node/nodetest"
)

const firstSource = 11

// side is one of the two clusters.
type side struct {
	*nodetest.Cluster
	t       *testing.T
	options []kgo.Opt
	client  *kgo.Client
	admin   *kadm.Client
}

type rig struct {
	t        *testing.T
	from, to side
	source   map[string]string
}

func sideOf(t *testing.T, c *nodetest.Cluster, options ...kgo.Opt) side {
	s := side{Cluster: c, t: t, options: append(options, kgo.RecordPartitioner(kgo.ManualPartitioner()))}
	s.client = s.connect(inspect.ClientOptions()...)
	s.admin = kadm.NewClient(s.client)
	return s
}

func (s side) connect(options ...kgo.Opt) *kgo.Client {
	return s.Client(slices.Concat(s.options, options)...)
}

// bubble runs a test on two clusters of one size. Settings are the source's.
func bubble(t *testing.T, nodes int, test func(*rig), settings ...string) {
	synctest.Test(t, func(t *testing.T) {
		to := nodetest.Start(t, nodes, "offsets.topic.num.partitions=2", "transaction.state.log.num.partitions=2")
		from := to.StartAnother(firstSource, nodes, append(settings, "offsets.topic.num.partitions=2", "transaction.state.log.num.partitions=2")...)
		test(newRig(t, sideOf(t, from), sideOf(t, to)))
	})
}

func newRig(t *testing.T, from, to side) *rig {
	time.Sleep(5 * time.Second) // For the cluster version.
	var seeds []string
	for _, id := range from.IDs() {
		seeds = append(seeds, nodetest.Addr(id))
	}
	return &rig{t, from, to, map[string]string{"bootstrap.servers": strings.Join(seeds, ",")}}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func expectParts(t *testing.T, got any, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if text, unwanted := strings.CutPrefix(part, "!"); strings.Contains(fmt.Sprint(got), text) == unwanted {
			t.Fatalf("want %q in: %v", part, got)
		}
	}
}

func (r *rig) try(verb migration.Verb, req migration.Request) (*migration.Report, error) {
	if req.Verb, req.Quiet, req.TimeoutMillis = verb, time.Second, 30_000; verb == migration.Start && req.Source == nil {
		req.Source = r.source
	}
	return inspect.OverClient(r.to.client).Migrate(r.t.Context(), &req)
}

func (r *rig) do(verb migration.Verb, req ...migration.Request) *migration.Report {
	r.t.Helper()
	report, err := r.try(verb, append(req, migration.Request{})[0])
	must(r.t, err)
	return report
}

func (r *rig) refused(verb migration.Verb, req migration.Request, parts ...string) {
	r.t.Helper()
	report, err := r.try(verb, req)
	if err == nil {
		r.t.Fatalf("%s was accepted: %+v", verb, report)
	}
	expectParts(r.t, err, parts...)
}

// caughtUp waits for everything that the source has now, offsets included.
func (r *rig) caughtUp() *migration.Report {
	r.t.Helper()
	for since := time.Now(); ; time.Sleep(time.Second) {
		report, err := r.try(migration.Status, migration.Request{})
		if err == nil && report.Lag == 0 && report.OffsetsAsOf.After(since) {
			return report
		}
		if time.Since(since) > 3*time.Minute {
			r.t.Fatalf("the copy has not caught up: %v, %+v", err, report)
		}
	}
}

func (s side) create(topic string, partitions int32, settings ...string) {
	s.t.Helper()
	overrides := map[string]*string{}
	for _, setting := range settings {
		name, value, _ := strings.Cut(setting, "=")
		overrides[name] = &value
	}
	_, err := s.admin.CreateTopic(s.t.Context(), partitions, -1, overrides, topic)
	must(s.t, err)
}

func write(ctx context.Context, client *kgo.Client, topic string, partition int32, keys ...string) error {
	for _, key := range keys {
		if err := client.ProduceSync(ctx, &kgo.Record{Topic: topic, Partition: partition, Key: []byte(key), Value: []byte(key)}).FirstErr(); err != nil {
			return err
		}
	}
	return nil
}

func (s side) write(topic string, partition int32, keys ...string) {
	s.t.Helper()
	must(s.t, write(s.t.Context(), s.client, topic, partition, keys...))
}

// begin writes a record in a transaction, and leaves that open.
func (s side) begin(id, topic, key string) *kgo.Client {
	s.t.Helper()
	client := s.connect(kgo.TransactionalID(id), kgo.TransactionTimeout(10*time.Minute))
	must(s.t, client.BeginTransaction())
	must(s.t, write(s.t.Context(), client, topic, 0, key))
	return client
}

func (s side) commit(group, topic string, at int64) {
	s.t.Helper()
	offsets := kadm.Offsets{}
	offsets.Add(kadm.Offset{Topic: topic, At: at, LeaderEpoch: -1, Metadata: "stream time"})
	must(s.t, s.admin.CommitAllOffsets(s.t.Context(), group, offsets))
}

func (s side) committed(group, topic string) string {
	s.t.Helper()
	offsets, err := s.admin.FetchOffsets(s.t.Context(), group)
	must(s.t, err)
	if o, exists := offsets.Lookup(topic, 0); exists {
		return fmt.Sprint(o.At, " ", o.Metadata)
	}
	return "none"
}

// read returns a line for each record, by partition and offset.
func (s side) read(topic string, isolation kgo.IsolationLevel, line func(*kgo.Record) string) (lines []string) {
	s.t.Helper()
	consumer := s.connect(kgo.ConsumeTopics(topic), kgo.FetchIsolationLevel(isolation))
	defer consumer.Close()
	var records []*kgo.Record
	for more := true; more; {
		ctx, cancel := context.WithTimeout(s.t.Context(), 3*time.Second)
		fetched := consumer.PollFetches(ctx).Records()
		cancel()
		records, more = append(records, fetched...), len(fetched) > 0
	}
	slices.SortStableFunc(records, func(a, b *kgo.Record) int { return int(a.Partition - b.Partition) })
	for _, record := range records {
		lines = append(lines, line(record))
	}
	return lines
}

func (s side) expectKeys(topic, want string) {
	s.t.Helper()
	got := s.read(topic, kgo.ReadCommitted(), func(r *kgo.Record) string { return fmt.Sprintf("%d:%s", r.Offset, r.Key) })
	if strings.Join(got, " ") != want {
		s.t.Fatalf("%s has %q, want %q", topic, got, want)
	}
}

func (r *rig) expectSame(topics ...string) {
	r.t.Helper()
	line := func(r *kgo.Record) string {
		return fmt.Sprint(r.Partition, r.Offset, r.LeaderEpoch, r.ProducerID, r.Timestamp.UnixMilli(), string(r.Key), string(r.Value))
	}
	for _, topic := range topics {
		for _, isolation := range []kgo.IsolationLevel{kgo.ReadCommitted(), kgo.ReadUncommitted()} {
			if want, got := r.from.read(topic, isolation, line), r.to.read(topic, isolation, line); len(want) == 0 || !slices.Equal(want, got) {
				r.t.Fatalf("%s under %v:\nthe source has %q\n  the copy has %q", topic, isolation, want, got)
			}
		}
	}
}

func (s side) setting(kind kmsg.ConfigResourceType, resource, name string) string {
	s.t.Helper()
	req := &kmsg.DescribeConfigsRequest{Resources: []kmsg.DescribeConfigsRequestResource{{ResourceType: kind, ResourceName: resource, ConfigNames: []string{name}}}}
	resp, err := req.RequestWith(s.t.Context(), s.client)
	must(s.t, err)
	return *resp.Resources[0].Configs[0].Value
}

func (s side) set(kind kmsg.ConfigResourceType, resource, name, value string) {
	s.t.Helper()
	req := &kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{{
		ResourceType: kind, ResourceName: resource, Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{{Name: name, Value: &value}},
	}}}
	resp, err := req.RequestWith(s.t.Context(), s.client)
	must(s.t, err)
	if code := resp.Resources[0].ErrorCode; code != 0 {
		s.t.Fatalf("setting %s gave error %d", name, code)
	}
}

func (s side) leader(topic string) kadm.PartitionDetail {
	s.t.Helper()
	time.Sleep(time.Second) // Past the client's cache.
	topics, err := s.admin.ListTopics(s.t.Context(), topic)
	must(s.t, err)
	return topics[topic].Partitions[0]
}
