package node_test

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/config"
	"github.com/millrace-io/millrace/internal/node/nodetest"
)

func TestDescribedHeartbeatIntervalsAreTheOnesSent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cluster, member := streamsCluster(t, 1, 1)
		conn := cluster.Dial(1)
		expectShown := func(group, name string, sent int32) {
			t.Helper()
			req := &kmsg.DescribeConfigsRequest{Version: 4, Resources: []kmsg.DescribeConfigsRequestResource{
				{ResourceType: kmsg.ConfigResourceTypeGroupConfig, ResourceName: group, ConfigNames: []string{name}},
			}}
			if shown := *nodetest.Do[*kmsg.DescribeConfigsResponse](conn, req).Resources[0].Configs[0].Value; shown != fmt.Sprint(sent) {
				t.Fatalf("%s shows %s while %d is sent", name, shown, sent)
			}
		}
		first := member("first", "0: source=in")
		expectTasks("1+0", first)
		for i := range 60 {
			expectShown("app", "streams.heartbeat.interval.ms", first.beat().HeartbeatIntervalMillis)
			member(fmt.Sprint("m", i), "0: source=in").beat()
			expectShown("g", "consumer.heartbeat.interval.ms", nodetest.Do[*kmsg.ConsumerGroupHeartbeatResponse](conn, &kmsg.ConsumerGroupHeartbeatRequest{
				Version: 1, Group: "g", MemberID: fmt.Sprint("m", i), RebalanceTimeoutMillis: 300_000,
				SubscribedTopicNames: []string{"in"}, Topics: []kmsg.ConsumerGroupHeartbeatRequestTopic{},
			}).HeartbeatIntervalMillis)
		}
	})
}

func TestADescriptionPluginThatCannotRunIsRefused(t *testing.T) {
	const setting, bundled = "group.streams.topology.description.plugin.class", "org.apache.kafka.server.streams.InMemoryTopologyDescriptionPlugin"
	for class, accepted := range map[string]bool{"": true, bundled: true, "com.example.Store": false} {
		_, err := config.NewNode(map[string]string{"log.dirs": "/data", setting: class})
		if (err == nil) != accepted || err != nil && !strings.Contains(err.Error(), setting) {
			t.Errorf("%q: %v", class, err)
		}
	}
}

func TestNoDescriptionPluginMeansNoDescriptions(t *testing.T) {
	for setting, asked := range map[string]bool{"num.partitions=1": true, "group.streams.topology.description.plugin.class=": false} {
		synctest.Test(t, func(t *testing.T) {
			_, member := streamsCluster(t, 1, 1, setting)
			if got := member("a", "0: source=in").beat().TopologyDescriptionRequired; got != asked {
				t.Errorf("with %s a member is asked: %t", setting, got)
			}
		})
	}
}
