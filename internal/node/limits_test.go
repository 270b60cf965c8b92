package node_test

import (
	"fmt"
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/auth"
	"github.com/millrace-io/millrace/internal/node/nodetest"
	"github.com/millrace-io/millrace/internal/storage/vfs"
)

func TestANodeWhoseMetadataLagsAsksForARetryOfAddOffsetsToTxn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := nodetest.Start(t, 3)
		c.Start(4, "listeners=PLAINTEXT://node4:9092")
		stalled := time.Now().Add(20 * time.Second)
		defer func() { time.Sleep(time.Until(stalled)) }()
		c.Disk(4).Inject(func(op vfs.Op, _ string) error {
			if op == vfs.OpSync {
				time.Sleep(time.Until(stalled))
			}
			return nil
		})
		resp, err := c.Node(4).API().Call(t.Context(), auth.Self, "PLAINTEXT", &kmsg.AddOffsetsToTxnRequest{Version: 3, TransactionalID: "x", Group: "g"})
		if err != nil || resp.(*kmsg.AddOffsetsToTxnResponse).ErrorCode != kerr.CoordinatorNotAvailable.Code {
			t.Errorf("%+v, %v", resp, err)
		}
	})
}

func fetchAs(replica, sessionEpoch int32) *kmsg.FetchRequest {
	req := kmsg.NewPtrFetchRequest()
	req.Version, req.ReplicaID, req.SessionEpoch, req.MaxBytes = 12, replica, sessionEpoch, 1<<20
	req.Topics = []kmsg.FetchRequestTopic{{Topic: "t", Partitions: []kmsg.FetchRequestTopicPartition{{CurrentLeaderEpoch: -1, LastFetchedEpoch: -1}}}}
	return req
}

func TestPosingAsAFollowerGivesNoFetchSession(t *testing.T) {
	for name, c := range map[string]struct {
		settings []string
		replica  int32
	}{"without the right": {[]string{withACLs}, 1}, "as a broker that does not exist": {nil, 100}} {
		synctest.Test(t, func(t *testing.T) {
			conn := nodetest.Start(t, 1, c.settings...).Dial(1)
			if resp := nodetest.Do[*kmsg.FetchResponse](conn, fetchAs(c.replica, 0)); resp.SessionID != 0 {
				t.Errorf("%s: got a session", name)
			}
		})
	}
}

func TestParkedFetchesLeaveMemoryForOtherRequests(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := nodetest.Start(t, 1, "queued.max.request.bytes=16777216")
		client := c.Client(kgo.ProducerBatchCompression(kgo.NoCompression()), kgo.ProducerLinger(0), kgo.AllowAutoTopicCreation())
		write := func(topic string) time.Duration {
			began := time.Now()
			if err := client.ProduceSync(t.Context(), &kgo.Record{Topic: topic, Value: make([]byte, 16<<10)}).FirstErr(); err != nil {
				t.Fatal(err)
			}
			return time.Since(began)
		}
		write("t")
		write("other")
		padded := func(wait int32, bytes int) *kmsg.FetchRequest {
			req := fetchAs(-1, -1)
			req.MaxWaitMillis, req.MinBytes, req.Topics[0].Partitions[0].FetchOffset = wait, 1, 1
			req.UnknownTags.Set(99, make([]byte, bytes))
			return req
		}
		for range 4 {
			conn := c.Dial(1)
			go func() { _ = conn.Send(padded(300_000, 2<<20-200)) }()
		}
		time.Sleep(time.Minute)
		if took := write("other"); took > 100*time.Millisecond {
			t.Errorf("a write took %v", took)
		}
		began := time.Now()
		if _, err := c.Dial(1).Try(padded(0, 16<<10)); err != nil || time.Since(began) > time.Second {
			t.Errorf("another large fetch: %v after %v", err, time.Since(began))
		}
	})
}

func TestAddingAnACLCostsTheSameHoweverManyThereAre(t *testing.T) {
	for name, distinct := range map[string]func(*kmsg.CreateACLsRequestCreation, int){
		"topics":     func(acl *kmsg.CreateACLsRequestCreation, i int) { acl.ResourceName += fmt.Sprint(i) },
		"principals": func(acl *kmsg.CreateACLsRequestCreation, i int) { acl.Principal += fmt.Sprint(i) },
	} {
		allocated := func(count int) (bytes uint64) {
			synctest.Test(t, func(t *testing.T) {
				conn := nodetest.Start(t, 1, withACLs, "super.users=User:ANONYMOUS").Dial(1)
				var before, after runtime.MemStats
				runtime.ReadMemStats(&before)
				for i := range count {
					acl := kmsg.CreateACLsRequestCreation{
						ResourceType: kmsg.ACLResourceTypeTopic, ResourceName: "t", ResourcePatternType: kmsg.ACLResourcePatternTypeLiteral,
						Principal: "User:a", Host: "*", Operation: auth.Read, PermissionType: kmsg.ACLPermissionTypeAllow,
					}
					distinct(&acl, i)
					req := &kmsg.CreateACLsRequest{Version: 3, Creations: []kmsg.CreateACLsRequestCreation{acl}}
					if result := nodetest.Do[*kmsg.CreateACLsResponse](conn, req).Results[0]; result.ErrorCode != 0 {
						t.Fatalf("%+v", result)
					}
				}
				runtime.ReadMemStats(&after)
				bytes = after.TotalAlloc - before.TotalAlloc
			})
			return bytes
		}
		if few, many := allocated(300), allocated(3000); many > 25*few {
			t.Errorf("ACLs for 300 %s allocate %d MiB, and for 3,000 %d MiB", name, few>>20, many>>20)
		} else {
			t.Logf("ten times the %s allocate %.1f times as much", name, float64(many)/float64(few))
		}
	}
}
