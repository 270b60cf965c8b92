package api_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/auth"
	"github.com/millrace-io/millrace/internal/node/nodetest"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

func adminTest(t *testing.T, nodes int, settings []string, test func(*testing.T, *nodetest.Cluster, *kadm.Client)) {
	synctest.Test(t, func(t *testing.T) {
		c := nodetest.Start(t, nodes, settings...)
		test(t, c, kadm.NewClient(c.Client()))
	})
}

// adminOK is for a call that must succeed: adminOK(call())(t).
func adminOK[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}

func metadataOfTopic(conn *nodetest.Conn, name string, create bool) kmsg.MetadataResponseTopic {
	return nodetest.Do[*kmsg.MetadataResponse](conn, &kmsg.MetadataRequest{
		Version: 13, AllowAutoTopicCreation: create, Topics: []kmsg.MetadataRequestTopic{{Topic: &name}},
	}).Topics[0]
}

func creationOf(name string, partitions int32) *kmsg.CreateTopicsRequest {
	return &kmsg.CreateTopicsRequest{Version: 7, Topics: []kmsg.CreateTopicsRequestTopic{{Topic: name, NumPartitions: partitions, ReplicationFactor: -1}}}
}

func TestTopicsThroughTheirLife(t *testing.T) {
	adminTest(t, 1, nil, func(t *testing.T, c *nodetest.Cluster, admin *kadm.Client) {
		ctx := t.Context()
		adminOK(admin.ValidateCreateTopics(ctx, 5, -1, nil, "orders"))(t)
		first := adminOK(admin.CreateTopic(ctx, 2, -1, map[string]*string{"retention.ms": new("5")}, "orders"))(t)
		if first.NumPartitions != 2 || first.ReplicationFactor != 1 || *first.Configs["retention.ms"].Value != "5" {
			t.Errorf("created %+v", first)
		}
		adminOK(admin.UpdatePartitions(ctx, 3, "orders"))(t)

		for name, stop := range map[string]func(int32){"an orderly stop": c.Stop, "kill -9": c.Kill} {
			stop(1)
			start := time.Now()
			c.Start(1)
			got := metadataOfTopic(c.Dial(1), "orders", false)
			if got.TopicID != first.ID || len(got.Partitions) != 3 || got.Partitions[2].Leader != 1 || time.Since(start) > 100*time.Millisecond {
				t.Errorf("%v after %s the topic is %+v", time.Since(start), name, got)
			}
		}

		adminOK(admin.DeleteTopic(ctx, "orders"))(t)
		second := adminOK(admin.CreateTopic(ctx, 1, -1, nil, "orders"))(t)
		if second.ID == first.ID || second.Configs["retention.ms"].Source != kmsg.ConfigSourceDefaultConfig {
			t.Errorf("the recreated topic inherits from the old: %+v", second)
		}
		deleted := nodetest.Do[*kmsg.DeleteTopicsResponse](c.Dial(1), &kmsg.DeleteTopicsRequest{
			Version: 6, Topics: []kmsg.DeleteTopicsRequestTopic{{TopicID: first.ID}, {TopicID: second.ID}},
		}).Topics
		if deleted[0].ErrorCode != kerr.UnknownTopicID.Code || deleted[1].ErrorCode != 0 || *deleted[1].Topic != "orders" {
			t.Errorf("deleting by id gave %+v", deleted)
		}
	})
}

func TestEveryBrokerTakesWritesAndShowsThemAtOnce(t *testing.T) {
	adminTest(t, 3, nil, func(t *testing.T, c *nodetest.Cluster, _ *kadm.Client) {
		createOn := func(id int32, name string) {
			conn := c.Dial(id)
			created := nodetest.Do[*kmsg.CreateTopicsResponse](conn, creationOf(name, 2)).Topics[0]
			shown := metadataOfTopic(conn, name, false)
			if created.ErrorCode != 0 || len(shown.Partitions) != 2 || len(shown.Partitions[0].Replicas) != 3 {
				t.Errorf("broker %d created %+v and shows %+v", id, created, shown)
			}
		}
		// One of the three is the controller, so a write outlasts a failover.
		for _, id := range c.IDs() {
			createOn(id, fmt.Sprint("on-", id))
			c.Kill(id)
			createOn(id%3+1, fmt.Sprint("without-", id))
			c.Start(id)
		}

		c.Kill(1)
		c.Kill(2)
		req := creationOf("minority", 1)
		req.TimeoutMillis = 5000
		if got := nodetest.Do[*kmsg.CreateTopicsResponse](c.Dial(3), req).Topics[0]; got.ErrorCode != kerr.RequestTimedOut.Code {
			t.Errorf("a minority answered %+v", got)
		}
	})
}

func TestMetadataCreatesTopicsOnlyWhenBothSidesAllowIt(t *testing.T) {
	adminTest(t, 1, []string{"num.partitions=2"}, func(t *testing.T, c *nodetest.Cluster, _ *kadm.Client) {
		conn := c.Dial(1)
		if got := metadataOfTopic(conn, "t", false); got.ErrorCode != kerr.UnknownTopicOrPartition.Code {
			t.Errorf("without the flag: %+v", got)
		}
		if got := metadataOfTopic(conn, "t", true); len(got.Partitions) != 2 {
			t.Errorf("with the flag: %+v", got)
		}
		if got := metadataOfTopic(conn, protocol.OffsetsTopic, true); len(got.Partitions) != 50 || !got.IsInternal {
			t.Errorf("an internal topic has %d partitions", len(got.Partitions))
		}
		for version, want := range map[int16]int{0: 2, 1: 0} {
			req := &kmsg.MetadataRequest{Version: version, Topics: []kmsg.MetadataRequestTopic{}}
			if got := nodetest.Do[*kmsg.MetadataResponse](conn, req); len(got.Topics) != want || got.Brokers[0].Host != nodetest.Host(1) {
				t.Errorf("an empty list in v%d shows %d topics and brokers %v", version, len(got.Topics), got.Brokers)
			}
		}
	})
	for setting, logged := range map[string]int{"auto.create.topics.enable=false": 0, "default.replication.factor=3": 1} {
		adminTest(t, 1, []string{setting}, func(t *testing.T, c *nodetest.Cluster, _ *kadm.Client) {
			for range 3 {
				if got := metadataOfTopic(c.Dial(1), "t", true); got.ErrorCode != kerr.UnknownTopicOrPartition.Code {
					t.Errorf("with %s: %+v", setting, got)
				}
			}
			if got := strings.Count(c.Logs(), "lower the factor"); got != logged {
				t.Errorf("with %s the cause was logged %d times", setting, got)
			}
		})
	}
}

func TestMetadataOfAFencedBroker(t *testing.T) {
	adminTest(t, 1, nil, func(t *testing.T, c *nodetest.Cluster, admin *kadm.Client) {
		c.Start(2)
		conn, req := c.Dial(1), creationOf("t", -1)
		req.Topics[0].ReplicaAssignment = []kmsg.CreateTopicsRequestTopicReplicaAssignment{{Replicas: []int32{2}}}
		nodetest.Do[*kmsg.CreateTopicsResponse](conn, req)
		c.Stop(2)
		got := nodetest.Do[*kmsg.MetadataResponse](conn, &kmsg.MetadataRequest{Version: 13})
		p := got.Topics[0].Partitions[0]
		if len(got.Brokers) != 1 || got.ControllerID != 1 || p.ErrorCode != kerr.LeaderNotAvailable.Code || p.Leader != -1 || !slices.Equal(p.OfflineReplicas, []int32{2}) {
			t.Errorf("the metadata is %+v", got)
		}
	})
}

func TestDescribeTopicPartitionsPagesShowEachPartitionOnce(t *testing.T) {
	adminTest(t, 1, nil, func(t *testing.T, c *nodetest.Cluster, admin *kadm.Client) {
		adminOK(admin.CreateTopics(t.Context(), 2, 1, nil, "a", "b", "c"))(t)
		conn := c.Dial(1)
		for want, topics := range map[string][]kmsg.DescribeTopicPartitionsRequestTopic{
			"a0a1b0b1c0c1": nil, "a0a1c0c1": {{Topic: "c"}, {Topic: "a"}, {Topic: "c"}},
		} {
			for limit := range int32(8) {
				req := &kmsg.DescribeTopicPartitionsRequest{Topics: topics, ResponsePartitionLimit: limit}
				var got strings.Builder
				for {
					page := nodetest.Do[*kmsg.DescribeTopicPartitionsResponse](conn, req)
					before := got.Len()
					for _, topic := range page.Topics {
						for _, p := range topic.Partitions {
							fmt.Fprint(&got, *topic.Topic, p.Partition)
						}
					}
					if shown := int32(got.Len()-before) / 2; shown == 0 || shown > max(limit, 1) {
						t.Fatalf("a page of limit %d has %d partitions", limit, shown)
					}
					if page.NextCursor == nil {
						break
					}
					req.Cursor = new(kmsg.DescribeTopicPartitionsRequestCursor(*page.NextCursor))
				}
				if got.String() != want {
					t.Errorf("pages of %d show %s, want %s", limit, &got, want)
				}
			}
		}
	})
}

func TestSettingsComeFromTheStrongestSource(t *testing.T) {
	adminTest(t, 1, []string{"log.retention.hours=1"}, func(t *testing.T, c *nodetest.Cluster, admin *kadm.Client) {
		ctx := t.Context()
		adminOK(admin.CreateTopic(ctx, 1, 1, nil, "t"))(t)
		expect := func(value string, source kmsg.ConfigSource) {
			t.Helper()
			configs := adminOK(admin.DescribeTopicConfigs(ctx, "t"))(t)[0].Configs
			got := configs[slices.IndexFunc(configs, func(c kadm.Config) bool { return c.Key == "retention.ms" })]
			if *got.Value != value || got.Source != source {
				t.Errorf("retention.ms is %s from %v, want %s from %v", *got.Value, got.Source, value, source)
			}
		}
		set := func(name, value string) []kadm.AlterConfig { return []kadm.AlterConfig{{Name: name, Value: &value}} }
		expect("3600000", kmsg.ConfigSourceStaticBrokerConfig)
		adminOK(admin.AlterBrokerConfigs(ctx, set("log.retention.ms", "3")))(t)
		expect("3", kmsg.ConfigSourceDynamicDefaultBrokerConfig)
		adminOK(admin.AlterBrokerConfigs(ctx, set("log.retention.ms", "2"), 1))(t)
		adminOK(admin.ValidateAlterTopicConfigs(ctx, set("retention.ms", "9"), "t"))(t)
		expect("2", kmsg.ConfigSourceDynamicBrokerConfig)
		adminOK(admin.AlterTopicConfigs(ctx, set("retention.ms", "1"), "t"))(t)
		expect("1", kmsg.ConfigSourceDynamicTopicConfig)
		adminOK(admin.AlterTopicConfigsState(ctx, set("preallocate", "true"), "t"))(t)
		expect("2", kmsg.ConfigSourceDynamicBrokerConfig)
		if synctest.Wait(); strings.Count(c.Logs(), "does not use") != 1 {
			t.Error("a setting without effect did not get one notice")
		}
	})
}

func TestUpdateFeaturesVersion0ReachesApiVersions(t *testing.T) {
	adminTest(t, 1, nil, func(t *testing.T, c *nodetest.Cluster, _ *kadm.Client) {
		conn := c.Dial(1)
		updated := nodetest.Do[*kmsg.UpdateFeaturesResponse](conn, &kmsg.UpdateFeaturesRequest{
			FeatureUpdates: []kmsg.UpdateFeaturesRequestFeatureUpdate{{Feature: "transaction.version", MaxVersionLevel: 1, AllowDowngrade: true}},
		})
		features := nodetest.Do[*kmsg.ApiVersionsResponse](conn,
			&kmsg.ApiVersionsRequest{Version: 4, ClientSoftwareName: "test", ClientSoftwareVersion: "1"}).FinalizedFeatures
		if last := features[len(features)-1]; len(updated.Results) != 1 || last.Name != "transaction.version" || last.MaxVersionLevel != 1 {
			t.Errorf("after %+v the features are %+v", updated, features)
		}
	})
}

func TestInternalTopicsWidenAsBrokersJoin(t *testing.T) {
	adminTest(t, 1, []string{"offsets.topic.num.partitions=3"}, func(t *testing.T, c *nodetest.Cluster, admin *kadm.Client) {
		metadataOfTopic(c.Dial(1), protocol.OffsetsTopic, true)
		c.Start(2)
		c.Start(3)
		time.Sleep(10 * time.Second)
		for _, p := range metadataOfTopic(c.Dial(3), protocol.OffsetsTopic, false).Partitions {
			if len(p.Replicas) != 3 || len(p.ISR) != 3 {
				t.Errorf("a partition is %+v", p)
			}
		}
		configs := adminOK(admin.DescribeTopicConfigs(t.Context(), protocol.OffsetsTopic))(t)[0].Configs
		if !slices.ContainsFunc(configs, func(c kadm.Config) bool { return c.Key == "min.insync.replicas" && *c.Value == "2" }) {
			t.Error("the minimum in-sync count did not rise")
		}
	})
}

func TestAMoveToAStoppedBrokerIsListedUntilCancelled(t *testing.T) {
	adminTest(t, 1, nil, func(t *testing.T, c *nodetest.Cluster, admin *kadm.Client) {
		ctx := t.Context()
		adminOK(admin.CreateTopic(ctx, 2, 1, nil, "t"))(t)
		c.Start(2)
		c.Stop(2)
		for _, target := range [][]int32{{2}, nil} {
			adminOK(admin.AlterPartitionAssignments(ctx, kadm.AlterPartitionAssignmentsReq{"t": {1: target}}))(t)
			moves := adminOK(admin.ListPartitionReassignments(ctx, kadm.TopicsSet{"t": {0: {}, 1: {}}}))(t)
			if len(moves["t"]) != len(target) || !slices.Equal(moves["t"][1].AddingReplicas, target) {
				t.Errorf("with target %v the moves are %+v", target, moves)
			}
		}
	})
}

// topicRights allows the listed operations on each topic. Nodes are anonymous
// too, so it also allows what they need to call each other.
type topicRights map[string][]auth.Operation

func (r topicRights) Allows(_ auth.Caller, op auth.Operation, resource auth.Resource) bool {
	return op == auth.ClusterAction || resource.Type == kmsg.ACLResourceTypeTopic && slices.Contains(r[resource.Name], op)
}

func (topicRights) AllowsAny(auth.Caller, auth.Operation, kmsg.ACLResourceType) bool { return false }

func TestAdminRequestsAreAuthorizedWhereverTheyArrive(t *testing.T) {
	adminTest(t, 1, nil, func(t *testing.T, c *nodetest.Cluster, admin *kadm.Client) {
		c.Start(2)
		secret := adminOK(admin.CreateTopics(t.Context(), 1, 1, nil, "secret", "visible"))(t)["secret"]
		synctest.Wait()
		for _, id := range c.IDs() {
			c.Node(id).API().SetAuthorizer(topicRights{"visible": {auth.Describe}, "unborn": {auth.Describe}, "mine": {auth.Create}})
		}
		synctest.Wait()
		conn := c.Dial(2) // Not the controller.

		if all := nodetest.Do[*kmsg.MetadataResponse](conn, &kmsg.MetadataRequest{Version: 13}).Topics; len(all) != 1 || *all[0].Topic != "visible" {
			t.Errorf("the listed topics are %+v", all)
		}
		byID := nodetest.Do[*kmsg.DeleteTopicsResponse](conn, &kmsg.DeleteTopicsRequest{Version: 6, Topics: []kmsg.DeleteTopicsRequestTopic{{TopicID: secret.ID}}}).Topics[0]
		if byID.Topic != nil || strings.Contains(*byID.ErrorMessage, "secret") {
			t.Errorf("a refusal gives away the name: %+v", byID)
		}
		mine := nodetest.Do[*kmsg.CreateTopicsResponse](conn, creationOf("mine", 1)).Topics[0]
		if mine.ErrorCode != 0 || len(mine.Configs) > 0 {
			t.Errorf("with Create alone: %+v", mine)
		}
		const topic = kmsg.ConfigResourceTypeTopic
		for name, code := range map[string]int16{
			"metadata":             metadataOfTopic(conn, "secret", false).ErrorCode,
			"metadata of no topic": metadataOfTopic(conn, "absent", true).ErrorCode,
			"auto-creation":        metadataOfTopic(conn, "unborn", true).ErrorCode,
			"new topic's settings": mine.ConfigErrorCode,
			"delete by id":         byID.ErrorCode,
			"create":               nodetest.Do[*kmsg.CreateTopicsResponse](conn, creationOf("other", 1)).Topics[0].ErrorCode,
			"delete":               nodetest.Do[*kmsg.DeleteTopicsResponse](conn, &kmsg.DeleteTopicsRequest{Version: 1, TopicNames: []string{"visible"}}).Topics[0].ErrorCode,
			"grow": nodetest.Do[*kmsg.CreatePartitionsResponse](conn,
				&kmsg.CreatePartitionsRequest{Topics: []kmsg.CreatePartitionsRequestTopic{{Topic: "visible", Count: 2}}}).Topics[0].ErrorCode,
			"describe settings": nodetest.Do[*kmsg.DescribeConfigsResponse](conn,
				&kmsg.DescribeConfigsRequest{Version: 1, Resources: []kmsg.DescribeConfigsRequestResource{{ResourceType: topic, ResourceName: "visible"}}}).Resources[0].ErrorCode,
			"alter settings": nodetest.Do[*kmsg.AlterConfigsResponse](conn,
				&kmsg.AlterConfigsRequest{Resources: []kmsg.AlterConfigsRequestResource{{ResourceType: topic, ResourceName: "visible"}}}).Resources[0].ErrorCode,
		} {
			if err := kerr.ErrorForCode(code); !errors.Is(err, kerr.TopicAuthorizationFailed) {
				t.Errorf("%s gave %v", name, err)
			}
		}
		for name, code := range map[string]int16{
			"elect":                nodetest.Do[*kmsg.ElectLeadersResponse](conn, &kmsg.ElectLeadersRequest{Version: 2}).ErrorCode,
			"move":                 nodetest.Do[*kmsg.AlterPartitionAssignmentsResponse](conn, &kmsg.AlterPartitionAssignmentsRequest{}).ErrorCode,
			"list moves":           nodetest.Do[*kmsg.ListPartitionReassignmentsResponse](conn, &kmsg.ListPartitionReassignmentsRequest{}).ErrorCode,
			"unregister":           nodetest.Do[*kmsg.UnregisterBrokerResponse](conn, &kmsg.UnregisterBrokerRequest{BrokerID: 1}).ErrorCode,
			"features":             nodetest.Do[*kmsg.UpdateFeaturesResponse](conn, &kmsg.UpdateFeaturesRequest{}).ErrorCode,
			"describe ACLs":        nodetest.Do[*kmsg.DescribeACLsResponse](conn, &kmsg.DescribeACLsRequest{Version: 3}).ErrorCode,
			"create ACLs":          nodetest.Do[*kmsg.CreateACLsResponse](conn, &kmsg.CreateACLsRequest{Version: 3, Creations: make([]kmsg.CreateACLsRequestCreation, 1)}).Results[0].ErrorCode,
			"delete ACLs":          nodetest.Do[*kmsg.DeleteACLsResponse](conn, &kmsg.DeleteACLsRequest{Version: 3, Filters: make([]kmsg.DeleteACLsRequestFilter, 1)}).Results[0].ErrorCode,
			"describe credentials": nodetest.Do[*kmsg.DescribeUserSCRAMCredentialsResponse](conn, &kmsg.DescribeUserSCRAMCredentialsRequest{}).ErrorCode,
			"alter credentials": nodetest.Do[*kmsg.AlterUserSCRAMCredentialsResponse](conn,
				&kmsg.AlterUserSCRAMCredentialsRequest{Deletions: make([]kmsg.AlterUserSCRAMCredentialsRequestDeletion, 1)}).Results[0].ErrorCode,
			"list resources": nodetest.Do[*kmsg.ListConfigResourcesResponse](conn, &kmsg.ListConfigResourcesRequest{}).ErrorCode,
		} {
			if err := kerr.ErrorForCode(code); !errors.Is(err, kerr.ClusterAuthorizationFailed) {
				t.Errorf("%s gave %v", name, err)
			}
		}
	})
}
