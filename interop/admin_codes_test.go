package interop

import (
	"reflect"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/interop/harness"
)

// adminCodes returns the distinct error codes anywhere in a response.
func adminCodes(v reflect.Value) (codes []int16) {
	switch v.Kind() {
	case reflect.Pointer:
		return adminCodes(v.Elem())
	case reflect.Slice:
		for i := range v.Len() {
			codes = append(codes, adminCodes(v.Index(i))...)
		}
	case reflect.Struct:
		for field, value := range v.Fields() {
			if field.Name == "ErrorCode" && value.Int() != 0 {
				codes = append(codes, int16(value.Int()))
			}
			codes = append(codes, adminCodes(value)...)
		}
	}
	slices.Sort(codes)
	return slices.Compact(codes)
}

// TestAdminErrorCodes holds for Apache Kafka too.
func TestAdminErrorCodes(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{})
	c.CreateTopics(2, nil, "a.b")
	broker := c.Client().SeedBrokers()[0]

	type (
		newTopic = kmsg.CreateTopicsRequestTopic
		assigned = []kmsg.CreateTopicsRequestTopicReplicaAssignment
		setting  = kmsg.IncrementalAlterConfigsRequestResourceConfig
	)
	const (
		timeout   = 30_000
		ofTopic   = kmsg.ConfigResourceTypeTopic
		ofBroker  = kmsg.ConfigResourceTypeBroker
		ofGroup   = kmsg.ConfigResourceTypeGroupConfig
		setOp     = kmsg.IncrementalAlterConfigOpSet
		deleteOp  = kmsg.IncrementalAlterConfigOpDelete
		appendOp  = kmsg.IncrementalAlterConfigOpAppend
		upgrade   = 1
		downgrade = 2
		preferred = 0
		badName   = "a/b"
	)
	unknownID := [16]byte{9, 9}
	plain := func(name string, partitions int32, factor int16) newTopic {
		return newTopic{Topic: name, NumPartitions: partitions, ReplicationFactor: factor}
	}
	create := func(topics ...newTopic) kmsg.Request {
		return &kmsg.CreateTopicsRequest{TimeoutMillis: timeout, Topics: topics}
	}
	createOn := func(partitions int32, a assigned) kmsg.Request {
		return create(newTopic{Topic: "x", NumPartitions: partitions, ReplicationFactor: -1, ReplicaAssignment: a})
	}
	createWith := func(name string, value *string) kmsg.Request {
		topic := plain("x", 1, 1)
		topic.Configs = []kmsg.CreateTopicsRequestTopicConfig{{Name: name, Value: value}}
		return create(topic)
	}
	grow := func(topic string, count int32, lists ...kmsg.CreatePartitionsRequestTopicAssignment) kmsg.Request {
		return &kmsg.CreatePartitionsRequest{TimeoutMillis: timeout, Topics: []kmsg.CreatePartitionsRequestTopic{{Topic: topic, Count: count, Assignment: lists}}}
	}
	remove := func(topics ...kmsg.DeleteTopicsRequestTopic) kmsg.Request {
		return &kmsg.DeleteTopicsRequest{TimeoutMillis: timeout, Topics: topics}
	}
	describe := func(kind kmsg.ConfigResourceType, name string) kmsg.Request {
		return &kmsg.DescribeConfigsRequest{Resources: []kmsg.DescribeConfigsRequestResource{{ResourceType: kind, ResourceName: name}}}
	}
	alter := func(kind kmsg.ConfigResourceType, name string, settings ...setting) kmsg.Request {
		return &kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{{ResourceType: kind, ResourceName: name, Configs: settings}}}
	}
	set := func(name, value string) setting { return setting{Name: name, Op: setOp, Value: &value} }
	replace := func(name string, value *string) kmsg.Request {
		return &kmsg.AlterConfigsRequest{Resources: []kmsg.AlterConfigsRequestResource{{
			ResourceType: ofTopic, ResourceName: "a.b", Configs: []kmsg.AlterConfigsRequestResourceConfig{{Name: name, Value: value}},
		}}}
	}
	elect := func(kind int8, topic string, partition int32) kmsg.Request {
		return &kmsg.ElectLeadersRequest{TimeoutMillis: timeout, ElectionType: kind, Topics: []kmsg.ElectLeadersRequestTopic{{Topic: topic, Partitions: []int32{partition}}}}
	}
	move := func(topic string, replicas []int32) kmsg.Request {
		return &kmsg.AlterPartitionAssignmentsRequest{TimeoutMillis: timeout, AllowReplicationFactorChange: true, Topics: []kmsg.AlterPartitionAssignmentsRequestTopic{{
			Topic: topic, Partitions: []kmsg.AlterPartitionAssignmentsRequestTopicPartition{{Replicas: replicas}},
		}}}
	}
	feature := func(name string, level int16, kind int8) kmsg.Request {
		return &kmsg.UpdateFeaturesRequest{TimeoutMillis: timeout, FeatureUpdates: []kmsg.UpdateFeaturesRequestFeatureUpdate{{Feature: name, MaxVersionLevel: level, UpgradeType: kind}}}
	}
	login := func(user string, mechanism int8, iterations int32) kmsg.AlterUserSCRAMCredentialsRequestUpsertion {
		return kmsg.AlterUserSCRAMCredentialsRequestUpsertion{Name: user, Mechanism: mechanism, Iterations: iterations, Salt: []byte("salt"), SaltedPassword: make([]byte, 32)}
	}
	enrol := func(logins ...kmsg.AlterUserSCRAMCredentialsRequestUpsertion) kmsg.Request {
		return &kmsg.AlterUserSCRAMCredentialsRequest{Upsertions: logins}
	}
	lookUp := func(topic kmsg.MetadataRequestTopic) kmsg.Request {
		return &kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{topic}}
	}
	page := func(topic string, cursor *kmsg.DescribeTopicPartitionsRequestCursor) kmsg.Request {
		return &kmsg.DescribeTopicPartitionsRequest{ResponsePartitionLimit: 10, Cursor: cursor, Topics: []kmsg.DescribeTopicPartitionsRequestTopic{{Topic: topic}}}
	}

	for _, step := range []struct {
		name string
		req  kmsg.Request
		want *kerr.Error
	}{
		{"existing topic", create(plain("a.b", 1, 1)), kerr.TopicAlreadyExists},
		{"colliding name", create(plain("a_b", 1, 1)), kerr.InvalidTopicException},
		{"bad name", create(plain(badName, 1, 1)), kerr.InvalidTopicException},
		{"the metadata log's name", create(plain("__cluster_metadata", 1, 1)), kerr.InvalidRequest},
		{"repeated name", create(plain("x", 1, 1), plain("x", 1, 1)), kerr.InvalidRequest},
		{"no partitions", create(plain("x", 0, 1)), kerr.InvalidPartitions},
		{"no partitions or replicas", create(plain("x", 0, 0)), kerr.InvalidReplicationFactor},
		{"too many replicas", create(plain("x", 1, 2)), kerr.InvalidReplicationFactor},
		{"too many partitions", create(plain("x", 6000, 1), plain("y", 6000, 1)), kerr.PolicyViolation},
		{"assignment and count", createOn(1, assigned{{Replicas: []int32{1}}}), kerr.InvalidRequest},
		{"unknown broker", createOn(-1, assigned{{Replicas: []int32{5}}}), kerr.InvalidReplicaAssignment},
		{"gap", createOn(-1, assigned{{Partition: 1, Replicas: []int32{1}}}), kerr.InvalidReplicaAssignment},
		{"unknown setting", createWith("no.such", new("1")), kerr.InvalidConfig},
		{"null setting", createWith("retention.ms", nil), kerr.InvalidConfig},

		{"grow to the same", grow("a.b", 2), kerr.InvalidPartitions},
		{"grow nothing", grow("x", 2), kerr.UnknownTopicOrPartition},
		{"grow with too few lists", grow("a.b", 4, kmsg.CreatePartitionsRequestTopicAssignment{Replicas: []int32{1}}), kerr.InvalidReplicaAssignment},

		{"delete an unknown name", remove(kmsg.DeleteTopicsRequestTopic{Topic: new("x")}), kerr.UnknownTopicOrPartition},
		{"delete an unknown id", remove(kmsg.DeleteTopicsRequestTopic{TopicID: unknownID}), kerr.UnknownTopicID},
		{"delete by both", remove(kmsg.DeleteTopicsRequestTopic{Topic: new("a.b"), TopicID: unknownID}), kerr.InvalidRequest},
		{"delete by neither", remove(kmsg.DeleteTopicsRequestTopic{}), kerr.InvalidRequest},
		{"delete twice", remove(slices.Repeat([]kmsg.DeleteTopicsRequestTopic{{Topic: new("a.b")}}, 2)...), kerr.InvalidRequest},

		{"describe an unknown topic", describe(ofTopic, "x"), kerr.UnknownTopicOrPartition},
		{"describe a bad name", describe(ofTopic, badName), kerr.InvalidTopicException},
		{"describe another broker", describe(ofBroker, "2"), kerr.InvalidRequest},
		{"describe the defaults", describe(ofBroker, ""), nil},
		{"describe an unknown group", describe(ofGroup, "g"), nil},
		{"describe no group", describe(ofGroup, ""), kerr.InvalidRequest},

		{"alter an unknown topic", alter(ofTopic, "x", set("retention.ms", "1")), kerr.UnknownTopicOrPartition},
		{"bad value", alter(ofTopic, "a.b", set("retention.ms", "soon")), kerr.InvalidConfig},
		{"null value", alter(ofTopic, "a.b", setting{Name: "retention.ms", Op: setOp}), kerr.InvalidRequest},
		{"repeated setting", alter(ofTopic, "a.b", set("retention.ms", "1"), set("retention.ms", "2")), kerr.InvalidRequest},
		{"append to a number", alter(ofTopic, "a.b", setting{Name: "retention.ms", Op: appendOp, Value: new("1")}), kerr.InvalidConfig},
		{"delete an unknown setting", alter(ofTopic, "a.b", setting{Name: "no.such", Op: deleteOp}), nil},
		{"static broker setting", alter(ofBroker, "1", set("node.id", "3")), kerr.InvalidRequest},
		{"broker that is no number", alter(ofBroker, "one", set("log.retention.ms", "1")), kerr.InvalidRequest},
		{"unknown broker's setting", alter(ofBroker, "7", set("log.retention.ms", "1")), kerr.InvalidRequest},
		{"one broker's minimum", alter(ofBroker, "1", set("min.insync.replicas", "1")), kerr.InvalidConfig},
		{"group setting", alter(ofGroup, "g", set("streams.num.standby.replicas", "1")), nil},
		{"unknown group setting", alter(ofGroup, "g", set("no.such", "1")), kerr.InvalidConfig},
		{"no group", alter(ofGroup, "", set("streams.num.standby.replicas", "1")), kerr.InvalidRequest},
		{"replace with null", replace("retention.ms", nil), kerr.InvalidRequest},
		{"replace", replace("retention.ms", new("1000")), nil},
		{"list an unknown type", &kmsg.ListConfigResourcesRequest{ResourceTypes: []int8{3}}, kerr.UnsupportedVersion},

		{"needless election", elect(preferred, "a.b", 0), kerr.ElectionNotNeeded},
		{"election of nothing", elect(preferred, "a.b", 2), kerr.UnknownTopicOrPartition},
		{"cancel nothing", move("a.b", nil), kerr.NoReassignmentInProgress},
		{"move to nobody", move("a.b", []int32{}), kerr.InvalidReplicaAssignment},
		{"move nothing", move("x", []int32{1}), kerr.UnknownTopicOrPartition},
		{"unregister nobody", &kmsg.UnregisterBrokerRequest{BrokerID: 7}, kerr.BrokerIDNotRegistered},

		{"unknown feature", feature("no.such", 1, upgrade), kerr.InvalidUpdateVersion},
		{"unflagged downgrade", feature("transaction.version", 1, upgrade), kerr.InvalidUpdateVersion},
		{"same level", feature("transaction.version", 2, upgrade), nil},
		{"downgrade", feature("transaction.version", 1, downgrade), nil},
		{"upgrade flagged as a downgrade", feature("transaction.version", 2, downgrade), kerr.InvalidUpdateVersion},

		{"describe ACLs", &kmsg.DescribeACLsRequest{ResourceType: 1, ResourcePatternType: 1, Operation: 1, PermissionType: 1}, kerr.SecurityDisabled},
		{"create ACLs", &kmsg.CreateACLsRequest{Creations: []kmsg.CreateACLsRequestCreation{{
			ResourceType: 2, ResourceName: "t", ResourcePatternType: 3, Principal: "User:a", Host: "*", Operation: 3, PermissionType: 3,
		}}}, kerr.SecurityDisabled},
		{"delete ACLs", &kmsg.DeleteACLsRequest{Filters: []kmsg.DeleteACLsRequestFilter{{ResourceType: 1, ResourcePatternType: 1, Operation: 1, PermissionType: 1}}}, kerr.SecurityDisabled},
		{"credential", enrol(login("a", 1, 4096)), nil},
		{"two credentials of a user", enrol(login("a", 1, 4096), login("a", 2, 4096)), kerr.DuplicateResource},
		{"credential of nobody", enrol(login("", 1, 4096)), kerr.UnacceptableCredential},
		{"unknown mechanism", enrol(login("a", 3, 4096)), kerr.UnsupportedSaslMechanism},
		{"few iterations", enrol(login("a", 1, 4095)), kerr.UnacceptableCredential},
		{"many iterations", enrol(login("a", 1, 16385)), kerr.UnacceptableCredential},
		{"delete no credential", &kmsg.AlterUserSCRAMCredentialsRequest{Deletions: []kmsg.AlterUserSCRAMCredentialsRequestDeletion{{Name: "a", Mechanism: 2}}}, kerr.ResourceNotFound},
		{"describe no credential", &kmsg.DescribeUserSCRAMCredentialsRequest{Users: []kmsg.DescribeUserSCRAMCredentialsRequestUser{{Name: "b"}}}, kerr.ResourceNotFound},
		{"describe a user twice", &kmsg.DescribeUserSCRAMCredentialsRequest{Users: []kmsg.DescribeUserSCRAMCredentialsRequestUser{{Name: "a"}, {Name: "a"}}}, kerr.DuplicateResource},

		{"metadata of an unknown name", lookUp(kmsg.MetadataRequestTopic{Topic: new("x")}), kerr.UnknownTopicOrPartition},
		{"metadata of a bad name", lookUp(kmsg.MetadataRequestTopic{Topic: new(badName)}), kerr.InvalidTopicException},
		{"metadata of an unknown id", lookUp(kmsg.MetadataRequestTopic{TopicID: unknownID}), kerr.UnknownTopicID},
		{"page of an unknown topic", page("x", nil), kerr.UnknownTopicOrPartition},
		{"page of a bad name", page(badName, nil), kerr.InvalidTopicException},
		{"cursor on another topic", page("a.b", &kmsg.DescribeTopicPartitionsRequestCursor{Topic: "x"}), kerr.InvalidRequest},
		{"controllers of a broker", &kmsg.DescribeClusterRequest{EndpointType: 2}, kerr.MismatchedEndpointType},
		{"unknown endpoints", &kmsg.DescribeClusterRequest{EndpointType: 3}, kerr.UnsupportedEndpointType},
	} {
		var want []int16
		if step.want != nil {
			want = []int16{step.want.Code}
		}
		resp, err := broker.Request(t.Context(), step.req)
		if got := adminCodes(reflect.ValueOf(resp)); err != nil || !slices.Equal(got, want) {
			t.Errorf("%s: codes %v, want %v; %v", step.name, got, want, err)
		}
	}
}
