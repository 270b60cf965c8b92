package node_test

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/cluster/metadata"
	"github.com/millrace-io/millrace/internal/node/nodetest"
	"github.com/millrace-io/millrace/internal/wire/batch"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// quotaChange takes an entity such as "user=ann,client-id", where a type alone is its default.
// A rate of -1 removes the key.
func quotaChange(entity, key string, rate float64) *kmsg.AlterClientQuotasRequest {
	entry := kmsg.AlterClientQuotasRequestEntry{Ops: []kmsg.AlterClientQuotasRequestEntryOp{{Key: key, Value: rate, Remove: rate == -1}}}
	for part := range strings.FieldsFuncSeq(entity, func(r rune) bool { return r == ',' }) {
		entityType, name, named := strings.Cut(part, "=")
		e := kmsg.AlterClientQuotasRequestEntryEntity{Type: entityType}
		if named {
			e.Name = &name
		}
		entry.Entity = append(entry.Entity, e)
	}
	return &kmsg.AlterClientQuotasRequest{Version: 1, Entries: []kmsg.AlterClientQuotasRequestEntry{entry}}
}

func (c rig) alterQuota(req *kmsg.AlterClientQuotasRequest) error {
	answer := ask[*kmsg.AlterClientQuotasResponse](c, c.IDs()[0], req).Entries[0]
	synctest.Wait()
	return protocol.FromWire(answer.ErrorCode, answer.ErrorMessage)
}

func TestQuotasAreStoredDescribedAndChecked(t *testing.T) {
	bubble(t, 1, func(c rig) {
		for i, entity := range []string{"user=ann", "user", "user=ann,client-id=a", "client-id,user=ann", "client-id=a", "client-id=gone"} {
			c.must(c.alterQuota(quotaChange(entity, "producer_byte_rate", float64(i+1))))
		}
		c.must(c.alterQuota(quotaChange("client-id=gone", "producer_byte_rate", -1)))
		trial := quotaChange("user=bob", "producer_byte_rate", 9)
		trial.ValidateOnly = true
		c.must(c.alterQuota(trial))
		twice := quotaChange("user=bob", "producer_byte_rate", 9)
		twice.Entries = slices.Repeat(twice.Entries, 2)
		for _, req := range []*kmsg.AlterClientQuotasRequest{
			quotaChange("user=ann", "request_percentage", 50), quotaChange("ip=127.0.0.1", "connection_creation_rate", 5),
			quotaChange("user=ann", "producer_byte_rate", 0), quotaChange("user=ann", "producer_byte_rate", 1.5),
			quotaChange("user=ann", "controller_mutation_rate", math.NaN()), quotaChange("user=ann", "consumer_byte_rate", math.Inf(1)),
			quotaChange("", "producer_byte_rate", 1), quotaChange("user=", "producer_byte_rate", 1), quotaChange("user=a,user=b", "producer_byte_rate", 1), twice,
		} {
			if err := c.alterQuota(req); !errors.Is(err, kerr.InvalidRequest) {
				t.Errorf("%+v: %v", req.Entries, err)
			}
		}
		c.Kill(1)
		c.Start(1)
		restored, err := metadata.DecodeSnapshot(c.Node(1).Image().EncodeSnapshot())
		if c.must(err); !slices.Equal(slices.Collect(restored.Quotas()), slices.Collect(c.Node(1).Image().Quotas())) {
			t.Error("a snapshot loses quotas")
		}

		type filter = []kadm.DescribeClientQuotaComponent
		for _, test := range []struct {
			strict bool
			filter filter
			want   []float64
		}{
			{false, nil, []float64{1, 2, 3, 4, 5}},
			{true, nil, nil},
			{false, filter{{Type: "user", MatchName: new("ann")}}, []float64{1, 3, 4}},
			{true, filter{{Type: "user", MatchName: new("ann")}}, []float64{1}},
			{true, filter{{Type: "user", MatchType: kmsg.QuotasMatchTypeAny}}, []float64{1, 2}},
			{false, filter{{Type: "client-id", MatchType: kmsg.QuotasMatchTypeDefault}}, []float64{4}},
			{false, filter{{Type: "ip", MatchType: kmsg.QuotasMatchTypeAny}}, nil},
		} {
			found, err := kadm.NewClient(c.Client()).DescribeClientQuotas(c.t.Context(), test.strict, test.filter)
			c.must(err)
			var got []float64
			for _, q := range found {
				got = append(got, q.Values[0].Value)
			}
			if slices.Sort(got); !slices.Equal(got, test.want) {
				t.Errorf("%+v finds %v", test, got)
			}
		}
	})
}

func TestQuotasAndRemovalsWaitForTheUpgrade(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := rig{nodetest.New(t, 3), t}
		c.Reads = metadata.Version1
		c.StartAll(1, 2, 3)
		for _, err := range []error{c.alterQuota(quotaChange("user", "producer_byte_rate", 1)), c.removeVoter(1, 3)} {
			if !errors.Is(err, kerr.UnsupportedVersion) {
				t.Errorf("got %v", err)
			}
		}
	})
}

// These connections pay no heed to the throttle time.
func TestAClientThatWillNotWaitIsHeldToItsQuota(t *testing.T) {
	bubble(t, 2, func(c rig) {
		const rate, size = 100_000, 50_000
		c.create("t", []int32{1, 2})
		c.must(c.alterQuota(quotaChange("client-id=nodetest", "producer_byte_rate", rate)))
		// Neither this quota, nor the next, must hold the follower back.
		c.must(c.alterQuota(quotaChange("client-id", "consumer_byte_rate", 1)))
		c.must(c.alterQuota(quotaChange("client-id=nodetest", "consumer_byte_rate", rate)))
		held := func(what string, step func(n int) (throttle int32)) {
			began, told := time.Now(), 0
			for n := range 60 {
				before := time.Now()
				told += int(step(n))
				if n < 19 && told > 0 || n == 0 && time.Since(before) > 0 {
					t.Fatalf("%s %d is throttled within the burst", what, n)
				}
			}
			// Of the 30 seconds' worth, ten are the burst.
			if took := time.Since(began).Seconds(); took < 19 || took > 20.5 || told < 19_000 || told > 21_000 {
				t.Errorf("%s took %v s, and was told to wait %d ms", what, took, told)
			}
		}
		conn := c.Dial(1)
		held("Produce", func(int) int32 {
			return nodetest.Do[*kmsg.ProduceResponse](conn, produceRequest(new(batch.Builder), "t", "k", make([]byte, size))).ThrottleMillis
		})
		began := time.Now()
		c.must(c.Client(kgo.ClientID("neighbour")).ProduceSync(c.t.Context(), &kgo.Record{Topic: "t", Value: make([]byte, 500_000)}).FirstErr())
		if took := time.Since(began); took > 100*time.Millisecond {
			t.Errorf("a neighbour waited %v", took)
		}
		fetch := func(conn *nodetest.Conn, offset int) *kmsg.FetchResponse {
			req, p := kmsg.NewPtrFetchRequest(), kmsg.NewFetchRequestTopicPartition()
			p.FetchOffset, p.PartitionMaxBytes = int64(offset), 1<<20
			req.Version, req.Topics = 12, []kmsg.FetchRequestTopic{{Topic: "t", Partitions: []kmsg.FetchRequestTopicPartition{p}}}
			return nodetest.Do[*kmsg.FetchResponse](conn, req)
		}
		conn = c.Dial(1)
		held("Fetch", func(n int) int32 { return fetch(conn, n).ThrottleMillis })
		if resp := fetch(c.Dial(1), 0); len(resp.Topics) > 0 || resp.ThrottleMillis == 0 {
			t.Errorf("a new connection got %d topics, and a wait of %d ms", len(resp.Topics), resp.ThrottleMillis)
		}
		c.must(c.alterQuota(quotaChange("client-id", "consumer_byte_rate", -1)))
		c.must(c.alterQuota(quotaChange("client-id=nodetest", "consumer_byte_rate", -1)))
		if resp := fetch(conn, 0); len(resp.Topics[0].Partitions[0].RecordBatches) < 1_000_000 || resp.ThrottleMillis > 0 {
			t.Errorf("without a quota the wait is %d ms", resp.ThrottleMillis)
		}
		c.must(c.alterQuota(quotaChange("client-id=nodetest", "producer_byte_rate", -1)))
		if c.Node(1).API().Quotas.Active() {
			t.Error("requests still pay for quotas when none is left")
		}
	})
}

func TestMutationsHaveOneQuotaThroughEveryBroker(t *testing.T) {
	bubble(t, 3, func(c rig) {
		c.must(c.alterQuota(quotaChange("user=ANONYMOUS,client-id=nodetest", "controller_mutation_rate", 2)))
		made := 0
		create := func(conn *nodetest.Conn, version, factor int16, partitions int32) string {
			made++
			resp := nodetest.Do[*kmsg.CreateTopicsResponse](conn, &kmsg.CreateTopicsRequest{Version: version, TimeoutMillis: 5000,
				Topics: []kmsg.CreateTopicsRequestTopic{{Topic: fmt.Sprint("t", made), NumPartitions: partitions, ReplicationFactor: factor}}})
			return fmt.Sprint(resp.Topics[0].ErrorCode, resp.ThrottleMillis)
		}
		expect := func(got string, code int16, millis int) {
			c.t.Helper()
			if want := fmt.Sprint(code, millis); got != want {
				c.t.Errorf("the code and throttle time are %s, want %s", got, want)
			}
		}
		over := kerr.ThrottlingQuotaExceeded.Code
		expect(create(c.Dial(1), 7, 1, 30), 0, 4000) // The burst is 22.
		for id := range int32(3) {
			expect(create(c.Dial(id+1), 7, 1, 1), over, 4000)
		}
		grown := ask[*kmsg.CreatePartitionsResponse](c, 2, &kmsg.CreatePartitionsRequest{Version: 3, Topics: []kmsg.CreatePartitionsRequestTopic{{Topic: "t1", Count: 31}}})
		expect(fmt.Sprint(grown.Topics[0].ErrorCode, grown.ThrottleMillis), over, 4000)
		ask[kmsg.Response](c, 3, &kmsg.MetadataRequest{Version: 12, AllowAutoTopicCreation: true, Topics: []kmsg.MetadataRequestTopic{{Topic: new("auto")}}})
		if c.Node(3).Image().Topic("auto") != nil {
			t.Error("automatic creation escapes the quota")
		}
		_, err := kadm.NewClient(c.Client(kgo.RequestRetries(0))).CreateTopic(c.t.Context(), 50, 1, nil, "neighbour")
		c.must(err)

		old, began := c.Dial(2), time.Now()
		expect(create(old, 5, 1, 2), 0, 5000)
		expect(create(old, 7, 9, 100), kerr.InvalidReplicationFactor.Code, 0)
		if waited := time.Since(began); waited != 5*time.Second {
			t.Errorf("an old client was muted for %v", waited)
		}
		deleted := ask[*kmsg.DeleteTopicsResponse](c, 3, &kmsg.DeleteTopicsRequest{Version: 5, TopicNames: []string{"t1", "neighbour"}})
		expect(fmt.Sprint(deleted.Topics[0].ErrorCode, deleted.ThrottleMillis), 0, 15000)
		expect(fmt.Sprint(deleted.Topics[1].ErrorCode, deleted.ThrottleMillis), over, 15000)
	})
}
