package interop

import (
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/node/nodetest"
	"github.com/millrace-io/millrace/internal/streams/topology/topologytest"
	"github.com/millrace-io/millrace/interop/harness"
)

type streamsHeartbeat = kmsg.StreamsGroupHeartbeatRequest

// conversation plays raw requests to one streams group. In topologies and topic
// names, "@" stands for the group's id and a dash.
type conversation struct {
	t       *testing.T
	cluster *harness.Cluster
	admin   *kadm.Client
	conn    *nodetest.Conn
	group   string
	markers int
}

func newConversation(t *testing.T, cluster *harness.Cluster, admin *kadm.Client, group string) *conversation {
	socket, err := net.Dial("tcp", cluster.Bootstrap())
	if err != nil {
		t.Fatal(err)
	}
	c := &conversation{t: t, cluster: cluster, admin: admin, conn: nodetest.NewConn(t, socket), group: group}
	harness.Eventually(t, func() error {
		nodetest.Do[*kmsg.FindCoordinatorResponse](c.conn, &kmsg.FindCoordinatorRequest{Version: 3, CoordinatorKey: group})
		if got := c.describe(); got != "GROUP_ID_NOT_FOUND" {
			return errors.New(got)
		}
		return nil
	})
	c.configure("streams.initial.rebalance.delay.ms", "0")
	return c
}

func (c *conversation) expand(text string) string { return strings.ReplaceAll(text, "@", c.group+"-") }

func (c *conversation) abbreviate(text string) string {
	return strings.ReplaceAll(text, c.group+"-", "@")
}

// same requires one answer of both products.
func (c *conversation) same(got, want string) {
	c.t.Helper()
	if got != want {
		c.t.Errorf("got  %s\nwant %s", got, want)
	}
}

// pick returns this product's side of a departure from Kafka.
func (c *conversation) pick(departure, kafka, millrace string) string {
	c.t.Log("departure:", departure)
	if c.cluster.Product == harness.Kafka {
		return kafka
	}
	return millrace
}

// soon is same for an answer that waits on topic metadata.
func (c *conversation) soon(ask func() string, want string) {
	c.t.Helper()
	harness.Eventually(c.t, func() error {
		if got := ask(); got != want {
			return fmt.Errorf("got %s, want %s", got, want)
		}
		return nil
	})
}

// configure sets a group setting, or deletes it if the value is empty.
func (c *conversation) configure(name, value string) {
	c.t.Helper()
	change := kmsg.IncrementalAlterConfigsRequestResourceConfig{Name: name, Value: &value}
	if value == "" {
		change.Op, change.Value = kmsg.IncrementalAlterConfigOpDelete, nil
	}
	resp := nodetest.Do[*kmsg.IncrementalAlterConfigsResponse](c.conn, &kmsg.IncrementalAlterConfigsRequest{
		Version: 1,
		Resources: []kmsg.IncrementalAlterConfigsRequestResource{{
			ResourceType: kmsg.ConfigResourceTypeGroupConfig, ResourceName: c.group,
			Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{change},
		}},
	})
	c.same(conversationCode(resp.Resources[0].ErrorCode), "ok")
	c.sync()
}

// sync returns once the broker has applied every earlier change of metadata,
// which Kafka does only after it has answered.
func (c *conversation) sync() {
	c.markers++
	name := fmt.Sprint("marker.", c.group, ".", c.markers, ".")
	c.createTopic(name, 1)
	c.soon(func() string { return c.topics(name) }, name+"/1")
}

func (c *conversation) createTopic(name string, partitions int32) {
	if _, err := c.admin.CreateTopic(c.t.Context(), partitions, 1, nil, name); err != nil {
		c.t.Fatal(err)
	}
}

func (c *conversation) createTopics(partitions int32, names ...string) {
	for _, name := range names {
		c.createTopic(c.expand(name), partitions)
	}
	c.sync()
}

// topics lists the topics with a prefix, with their partition counts and their
// own configs.
func (c *conversation) topics(prefix string) string {
	resp := nodetest.Do[*kmsg.MetadataResponse](c.conn, &kmsg.MetadataRequest{Version: 12})
	var listed []string
	for _, topic := range resp.Topics {
		if !strings.HasPrefix(*topic.Topic, c.expand(prefix)) {
			continue
		}
		configs := nodetest.Do[*kmsg.DescribeConfigsResponse](c.conn, &kmsg.DescribeConfigsRequest{
			Version:   4,
			Resources: []kmsg.DescribeConfigsRequestResource{{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: *topic.Topic}},
		})
		var own []string
		for _, config := range configs.Resources[0].Configs {
			if config.Source == kmsg.ConfigSourceDynamicTopicConfig {
				own = append(own, "/"+config.Name+":"+*config.Value)
			}
		}
		slices.Sort(own)
		listed = append(listed, fmt.Sprint(c.abbreviate(*topic.Topic), "/", len(topic.Partitions), strings.Join(own, "")))
	}
	slices.Sort(listed)
	return strings.Join(listed, " ")
}

func conversationCode(code int16) string {
	if code == 0 {
		return "ok"
	}
	return kerr.TypedErrorForCode(code).Message
}

// describe gives the group's state and member count.
func (c *conversation) describe() string {
	d := c.described()
	if d.ErrorCode != 0 {
		return conversationCode(d.ErrorCode)
	}
	return fmt.Sprintf("%s with %d", d.State, len(d.Members))
}

func (c *conversation) described() kmsg.StreamsGroupDescribeResponseGroup {
	return nodetest.Do[*kmsg.StreamsGroupDescribeResponse](c.conn, &kmsg.StreamsGroupDescribeRequest{Version: 1, Groups: []string{c.group}}).Groups[0]
}

func (c *conversation) deleteGroup() string {
	resp := nodetest.Do[*kmsg.DeleteGroupsResponse](c.conn, &kmsg.DeleteGroupsRequest{Version: 2, Groups: []string{c.group}})
	return conversationCode(resp.Groups[0].ErrorCode)
}

func (c *conversation) commit(version int16, member string, epoch int32, topic string, partition int32) string {
	resp := nodetest.Do[*kmsg.OffsetCommitResponse](c.conn, &kmsg.OffsetCommitRequest{
		Version: version, Group: c.group, MemberID: member, Generation: epoch,
		Topics: []kmsg.OffsetCommitRequestTopic{{
			Topic: c.expand(topic), Partitions: []kmsg.OffsetCommitRequestTopicPartition{{Partition: partition, Offset: 7, LeaderEpoch: -1}},
		}},
	})
	return conversationCode(resp.Topics[0].Partitions[0].ErrorCode)
}

// fetch gives the number of topics with committed offsets.
func (c *conversation) fetch(member *string, epoch int32) string {
	group := nodetest.Do[*kmsg.OffsetFetchResponse](c.conn, &kmsg.OffsetFetchRequest{
		Version: 9, Groups: []kmsg.OffsetFetchRequestGroup{{Group: c.group, MemberID: member, MemberEpoch: epoch}},
	}).Groups[0]
	if group.ErrorCode != 0 {
		return conversationCode(group.ErrorCode)
	}
	return fmt.Sprint(len(group.Topics), " topics")
}

// speaker is a member, which remembers what it was last told.
type speaker struct {
	*conversation
	id, topology  string
	instance      *string
	host          string
	epoch         int32
	endpointEpoch int32
	told          kmsg.StreamsAssignment
	last          *kmsg.StreamsGroupHeartbeatResponse
}

func (c *conversation) member(id, topology string) *speaker {
	return &speaker{conversation: c, id: id, topology: topology, endpointEpoch: -1}
}

func (s *speaker) join(changes ...func(*streamsHeartbeat)) string {
	return s.beat(append([]func(*streamsHeartbeat){func(req *streamsHeartbeat) {
		req.MemberEpoch, req.RebalanceTimeoutMillis, req.ProcessID = 0, 60_000, new("process-"+s.id)
		if s.instance != nil {
			req.ProcessID = s.instance
		}
		req.Topology = topologytest.Parse(s.expand(s.topology))
		owning(kmsg.StreamsAssignment{})(req)
		if s.host != "" {
			req.UserEndpoint = &kmsg.StreamsGroupHeartbeatRequestUserEndpoint{Host: s.host, Port: 80}
		}
	}}, changes...)...)
}

// ack reports the last assignment as applied.
func (s *speaker) ack() string { return s.beat(owning(s.told)) }

// running acknowledges, and gives the statuses and the number of active tasks.
func (s *speaker) running() string {
	answer, _, _ := strings.Cut(s.ack(), ", tasks")
	return fmt.Sprint(answer, ", running ", countTasks(s.told.ActiveTasks))
}

func owning(tasks kmsg.StreamsAssignment) func(*streamsHeartbeat) {
	return func(req *streamsHeartbeat) {
		req.ActiveTasks = append([]kmsg.TaskIDs{}, tasks.ActiveTasks...)
		req.StandbyTasks = append([]kmsg.TaskIDs{}, tasks.StandbyTasks...)
		req.WarmupTasks = append([]kmsg.TaskIDs{}, tasks.WarmupTasks...)
	}
}

func atEpoch(epoch int32) func(*streamsHeartbeat) {
	return func(req *streamsHeartbeat) { req.MemberEpoch = epoch }
}

func countTasks(tasks []kmsg.TaskIDs) (n int) {
	for _, ids := range tasks {
		n += len(ids.Partitions)
	}
	return n
}

// beat gives the error, or else the statuses and the counts of active and standby
// tasks if they were sent. Which tasks go where is the assignor's own business.
func (s *speaker) beat(changes ...func(*streamsHeartbeat)) string {
	req := &streamsHeartbeat{
		Version: 1, Group: s.group, MemberID: s.id, MemberEpoch: s.epoch, InstanceID: s.instance,
		EndpointInformationEpoch: s.endpointEpoch, RebalanceTimeoutMillis: -1,
	}
	for _, change := range changes {
		change(req)
	}
	resp := nodetest.Do[*kmsg.StreamsGroupHeartbeatResponse](s.conn, req)
	if s.last = resp; resp.ErrorCode != 0 {
		return conversationCode(resp.ErrorCode)
	}
	s.epoch, s.endpointEpoch = resp.MemberEpoch, resp.EndpointInformationEpoch
	answer := "ok"
	for _, status := range resp.Status {
		answer += fmt.Sprint(", status ", status.StatusCode)
	}
	if resp.ActiveTasks != nil {
		s.told = kmsg.StreamsAssignment{ActiveTasks: resp.ActiveTasks, StandbyTasks: resp.StandbyTasks, WarmupTasks: resp.WarmupTasks}
		answer += fmt.Sprintf(", tasks %d+%d", countTasks(resp.ActiveTasks), countTasks(resp.StandbyTasks))
	}
	return answer
}

// routing gives, for the last reply, the number of entries of each host.
func (s *speaker) routing() string {
	if s.last.PartitionsByUserEndpoint == nil {
		return "unchanged"
	}
	entries := map[string]int{}
	for _, entry := range s.last.PartitionsByUserEndpoint {
		entries[entry.UserEndpoint.Host]++
	}
	var hosts []string
	for _, host := range slices.Sorted(maps.Keys(entries)) {
		hosts = append(hosts, fmt.Sprint(host, "*", entries[host]))
	}
	return strings.Join(hosts, " ")
}

// settle has the members acknowledge until the group is stable.
func (c *conversation) settle(members ...*speaker) {
	c.t.Helper()
	c.soon(func() string {
		for range 2 {
			for _, m := range members {
				m.ack()
			}
		}
		return c.describe()
	}, fmt.Sprint("Stable with ", len(members)))
}
