package node_test

import (
	"errors"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/cluster/metadata"
	"github.com/millrace-io/millrace/internal/node/nodetest"
)

func clusterIDOn(c *nodetest.Cluster, id int32) string {
	return *nodetest.Do[*kmsg.MetadataResponse](c.Dial(id), &kmsg.MetadataRequest{Version: 12}).ClusterID
}

func TestClientsAreToldTheClusterIDAsItWasWritten(t *testing.T) {
	for _, name := range []string{"my-cluster", "MkU3OEVBNTcwNTJENDM2Qk", "MkU3OEVBNTcwNTJENDM2Qg"} {
		synctest.Test(t, func(t *testing.T) {
			c := nodetest.Start(t, 1, "cluster.id="+name)
			if got := clusterIDOn(c, 1); got != name {
				t.Errorf("%q became %q", name, got)
			}
			c.Start(2, "cluster.id=", "listeners=PLAINTEXT://node2:9092")
			if got := clusterIDOn(c, 2); got != name {
				t.Errorf("a node without the setting calls %q %q", name, got)
			}
			c.Stop(2)
			if err := c.TryStart(t.Context(), 2, "cluster.id=other"); err == nil || !strings.Contains(err.Error(), "belongs to cluster") {
				t.Errorf("under another id: %v", err)
			}
		})
	}
}

// settingsRig alters and describes settings.
type settingsRig struct {
	*nodetest.Cluster
	t *testing.T
}

// alter deletes a setting if the value is empty.
func (r settingsRig) alter(kind kmsg.ConfigResourceType, resource, name, value string) error {
	change := kmsg.IncrementalAlterConfigsRequestResourceConfig{Name: name, Value: &value}
	if value == "" {
		change.Op = kmsg.IncrementalAlterConfigOpDelete
	}
	return kerr.ErrorForCode(nodetest.Do[*kmsg.IncrementalAlterConfigsResponse](r.Dial(1), &kmsg.IncrementalAlterConfigsRequest{
		Version: 1, Resources: []kmsg.IncrementalAlterConfigsRequestResource{{
			ResourceType: kind, ResourceName: resource, Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{change},
		}},
	}).Resources[0].ErrorCode)
}

func (r settingsRig) set(kind kmsg.ConfigResourceType, resource, name, value string) {
	r.t.Helper()
	if err := r.alter(kind, resource, name, value); err != nil {
		r.t.Fatalf("%s=%s: %v", name, value, err)
	}
}

func (r settingsRig) describe(kind kmsg.ConfigResourceType, resource string, names ...string) []kmsg.DescribeConfigsResponseResourceConfig {
	return nodetest.Do[*kmsg.DescribeConfigsResponse](r.Dial(1), &kmsg.DescribeConfigsRequest{
		Version: 4, IncludeDocumentation: true, Resources: []kmsg.DescribeConfigsRequestResource{{ResourceType: kind, ResourceName: resource, ConfigNames: names}},
	}).Resources[0].Configs
}

const minISR = "min.insync.replicas"

func (r settingsRig) expectMinISR(topic, want string, source kmsg.ConfigSource) {
	r.t.Helper()
	if got := r.describe(metadata.TopicResource, topic, minISR)[0]; *got.Value != want || got.Source != source {
		r.t.Errorf("%s has %s from %s, want %s from %s", topic, *got.Value, got.Source, want, source)
	}
}

func (r settingsRig) create(topic string, replicas int16) {
	r.t.Helper()
	if _, err := kadm.NewClient(r.Client()).CreateTopic(r.t.Context(), 1, replicas, nil, topic); err != nil {
		r.t.Fatal(err)
	}
	time.Sleep(time.Second)
}

func TestAClusterWideMinISRReachesExistingTopics(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := settingsRig{nodetest.Start(t, 3), t}
		r.create("three", 3)
		r.create("one", 1)
		r.expectMinISR("three", "2", kmsg.ConfigSourceDefaultConfig)
		r.expectMinISR("one", "1", kmsg.ConfigSourceDefaultConfig)
		admin := kadm.NewClient(r.Client())
		if _, err := admin.AlterPartitionAssignments(t.Context(), kadm.AlterPartitionAssignmentsReq{"one": {0: {1, 2, 3}}}); err != nil {
			t.Fatal(err)
		}
		time.Sleep(10 * time.Second)
		r.expectMinISR("one", "2", kmsg.ConfigSourceDefaultConfig)

		r.set(metadata.BrokerResource, "", minISR, "3")
		r.expectMinISR("three", "3", kmsg.ConfigSourceDynamicDefaultBrokerConfig)
		r.Stop(3)
		write := func() error {
			return r.Client(kgo.RecordRetries(1), kgo.DisableIdempotentWrite()).ProduceSync(t.Context(), &kgo.Record{Topic: "three"}).FirstErr()
		}
		if err := write(); err == nil {
			t.Error("two replicas took a write that needs three")
		}
		r.set(metadata.BrokerResource, "", minISR, "")
		r.expectMinISR("three", "2", kmsg.ConfigSourceDefaultConfig)
		if err := write(); err != nil {
			t.Error(err)
		}
	})
}

func TestAClusterKeepsItsMinISRAndItsIDThroughAnUpgrade(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := settingsRig{nodetest.New(t, 1, "cluster.id=MkU3OEVBNTcwNTJENDM2Qk"), t}
		r.Reads = metadata.Version1
		r.Start(1)
		r.Reads = 0
		r.Start(2)
		r.Start(3)
		r.create("old", 3)
		r.create("chosen", 3)
		r.set(metadata.TopicResource, "old", minISR, "")
		r.expectMinISR("old", "2", kmsg.ConfigSourceDynamicTopicConfig)
		if image := r.Node(1).Image(); image.Topic("old").DefaultMinISR != 0 || image.Identity.Secret != nil {
			t.Fatal("a record was written that the oldest node cannot read")
		}

		r.Stop(1)
		r.Start(1)
		time.Sleep(10 * time.Second)
		if got := clusterIDOn(r.Cluster, 1); got != "MkU3OEVBNTcwNTJENDM2Qg" || r.Node(1).Image().Identity.Secret == nil {
			t.Errorf("the id is now %q", got)
		}
		r.set(metadata.TopicResource, "chosen", minISR, "2")
		r.set(metadata.BrokerResource, "", minISR, "1")
		r.expectMinISR("old", "2", kmsg.ConfigSourceDynamicTopicConfig)
		r.set(metadata.BrokerResource, "", minISR, "3")
		r.expectMinISR("old", "3", kmsg.ConfigSourceDynamicDefaultBrokerConfig)
		r.expectMinISR("chosen", "2", kmsg.ConfigSourceDynamicTopicConfig)
		r.set(metadata.BrokerResource, "", minISR, "")
		r.expectMinISR("old", "2", kmsg.ConfigSourceDefaultConfig)
	})
}

// another returns a valid value that differs from a setting's, or "" if it has none.
func another(e kmsg.DescribeConfigsResponseResourceConfig) string {
	chosen := map[string]string{
		"cleanup.policy": "compact", "compression.type": "gzip", "message.timestamp.type": "LogAppendTime", "throttled.replicas": "*",
		"gzip.level": "5", "assignor.name": "sticky", "assignment.tags": "zone", "remote.storage.enable": "",
		"heartbeat.interval.ms": "6000", "task.offset.interval.ms": "20000", "segment.bytes": "2000000",
	}
	for suffix, value := range chosen {
		if strings.HasSuffix(e.Name, suffix) {
			return value
		}
	}
	if e.Value == nil {
		return "7000"
	}
	switch n, err := strconv.ParseInt(*e.Value, 10, 64); {
	case e.ConfigType == kmsg.ConfigTypeBoolean:
		return strconv.FormatBool(*e.Value != "true")
	case err != nil:
		return "0.25"
	case n > 1<<30:
		return strconv.FormatInt(n-1, 10)
	default:
		return strconv.FormatInt(max(n, 0)+1, 10)
	}
}

func TestEverySettingIsEitherRefusedOrInForceOnceAltered(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := settingsRig{nodetest.Start(t, 1), t}
		r.create("t", 1)
		values := func(kind kmsg.ConfigResourceType, resource string) map[string]*string {
			all := map[string]*string{}
			for _, e := range r.describe(kind, resource) {
				all[e.Name] = e.Value
			}
			return all
		}
		untouched := values(metadata.TopicResource, "t")
		for _, place := range []struct {
			kind             kmsg.ConfigResourceType
			altered, visible string
		}{{metadata.TopicResource, "t", "t"}, {metadata.GroupResource, "g", "g"}, {metadata.BrokerResource, "", "1"}, {metadata.BrokerResource, "1", "1"}} {
			for _, e := range r.describe(place.kind, place.visible) {
				value, doc := another(e), ""
				if e.Documentation != nil {
					doc = *e.Documentation
				}
				if value == "" {
					continue
				}
				if err := r.alter(place.kind, place.altered, e.Name, value); err != nil {
					if !e.ReadOnly && place.altered != "1" {
						t.Errorf("%s is not read-only, yet %s is refused: %v", e.Name, value, err)
					}
					continue
				}
				if got := values(place.kind, place.visible)[e.Name]; e.ReadOnly || got == nil || *got != value {
					t.Errorf("%s=%s was accepted, and is not shown", e.Name, value)
				}
				if strings.HasPrefix(doc, "The default for the topic") && cmp.Equal(values(metadata.TopicResource, "t"), untouched) {
					t.Errorf("%s=%s did not reach an existing topic", e.Name, value)
				}
				r.set(place.kind, place.altered, e.Name, "")
			}
		}
	})
}

func TestDefaultsThatFollowTheClusterAreShownAsTheyAre(t *testing.T) {
	for nodes, want := range map[int][]string{1: {"1", "1", "1", "1", "1"}, 3: {"3", "2", "3", "2", "3"}} {
		synctest.Test(t, func(t *testing.T) {
			r := settingsRig{nodetest.Start(t, nodes), t}
			time.Sleep(time.Second)
			for i, e := range r.describe(metadata.BrokerResource, "1", "default.replication.factor", minISR,
				"offsets.topic.replication.factor", "transaction.state.log.min.isr", "transaction.state.log.replication.factor") {
				if *e.Value != want[i] {
					t.Errorf("on %d nodes %s shows as %s", nodes, e.Name, *e.Value)
				}
			}
		})
	}
}

func TestOnlyTheClustersAdministratorChangesTheLogLevel(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := settingsRig{nodetest.Start(t, 1, withACLs), t}
		if err := r.alter(kmsg.ConfigResourceTypeBrokerLogger, "1", "root", "FATAL"); !errors.Is(err, kerr.ClusterAuthorizationFailed) {
			t.Error(err)
		}
	})
}
