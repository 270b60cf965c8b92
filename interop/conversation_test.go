package interop

import (
	"fmt"
	"maps"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/node/nodetest"
	"github.com/millrace-io/millrace/interop/harness"
)

// TestConversations plays the same heartbeats to Millrace and to Apache Kafka.
// Both must give the answers written here; each pick names a departure.
func TestConversations(t *testing.T) {
	t.Parallel()
	scripts := map[string]func(*conversation){
		"requests":   converseBadRequests,
		"topics":     converseInternalTopics,
		"problems":   converseTopicProblems,
		"resolution": converseResolution,
		"growth":     converseSourceGrowth,
		"handover":   converseHandOver,
		"static":     converseStaticMembers,
		"statuses":   converseStatuses,
		"delay":      converseInitialDelay,
		"endpoints":  converseEndpoints,
		"changes":    converseTopologyChanges,
		"admin":      converseAdministration,
	}
	for _, product := range []harness.Product{harness.Millrace, harness.Kafka} {
		t.Run(fmt.Sprint(product), func(t *testing.T) {
			cluster := harness.Start(t, harness.Options{Product: product, Settings: map[string]string{
				"group.streams.assignment.interval.ms": "0",
				"offsets.topic.num.partitions":         "1",
			}})
			admin := cluster.Admin()
			for _, name := range slices.Sorted(maps.Keys(scripts)) {
				t.Run(name, func(t *testing.T) { scripts[name](newConversation(t, cluster, admin, name)) })
			}
		})
	}
}

const (
	answerInvalid         = "INVALID_REQUEST"
	answerInvalidTopology = "STREAMS_INVALID_TOPOLOGY"
	answerServerError     = "UNKNOWN_SERVER_ERROR"
)

func converseBadRequests(c *conversation) {
	c.createTopics(2, "@in")
	a := c.member("a", "0: source=@in")
	c.same(a.beat(atEpoch(1)), "GROUP_ID_NOT_FOUND")
	c.same(a.beat(atEpoch(-1)), "GROUP_ID_NOT_FOUND")
	for _, change := range []func(*streamsHeartbeat){
		func(req *streamsHeartbeat) { req.MemberID = " " },
		func(req *streamsHeartbeat) { req.Group = "" },
		func(req *streamsHeartbeat) { req.InstanceID = new("") },
		func(req *streamsHeartbeat) { req.RackID = new("") },
		func(req *streamsHeartbeat) { req.RebalanceTimeoutMillis = -1 },
		func(req *streamsHeartbeat) { req.StandbyTasks = nil },
		func(req *streamsHeartbeat) {
			req.ActiveTasks = []kmsg.TaskIDs{{SubtopologyID: "0", Partitions: []int32{0}}}
		},
		func(req *streamsHeartbeat) { req.Topology = nil },
		atEpoch(1), atEpoch(-2), atEpoch(-3),
	} {
		c.same(a.join(change), answerInvalid)
	}
	for _, topology := range []string{
		"0: source=__consumer_offsets", "0: source=a$b", "0: source=@in changelog=@c/2", "0: source=@in; 1: repartition=@r", "0: source=@in; 1:",
	} {
		c.same(c.member("a", topology).join(), answerInvalidTopology)
	}
	malformed := c.pick("malformed input gets a client's error, not the server's", answerServerError, answerInvalidTopology)
	c.same(c.member("a", "0: source=@in; 0: source=@in").join(), malformed)
	c.same(c.member("a", "0: source=@in join=@in,@other").join(), malformed)
	c.same(a.join(func(req *streamsHeartbeat) {
		req.ClientTags = []kmsg.StreamsGroupHeartbeatRequestClientTag{{Key: "k"}, {Key: "k"}}
	}), c.pick("malformed input gets a client's error, not the server's", answerServerError, answerInvalid))
	c.same(c.describe(), "GROUP_ID_NOT_FOUND")

	c.same(a.join(), "ok, tasks 2+0")
	c.same(a.beat(func(req *streamsHeartbeat) { req.ActiveTasks = []kmsg.TaskIDs{} }), answerInvalid)
	c.same(a.beat(owning(kmsg.StreamsAssignment{ActiveTasks: []kmsg.TaskIDs{{SubtopologyID: "0", Partitions: []int32{2}}}})), answerInvalid)
	c.same(a.beat(owning(kmsg.StreamsAssignment{StandbyTasks: []kmsg.TaskIDs{{SubtopologyID: "9", Partitions: []int32{0}}}})), answerInvalid)
	c.same(a.beat(func(req *streamsHeartbeat) { req.TaskOffsets = make([]kmsg.TaskOffset, 2) }), answerInvalid)
	c.same(a.beat(func(req *streamsHeartbeat) { req.TaskOffsets = []kmsg.TaskOffset{{SubtopologyID: "9"}} }), "ok")
	c.same(a.beat(atEpoch(a.epoch+1)), "FENCED_MEMBER_EPOCH")
	c.same(fmt.Sprintf("%q %d %d %t", a.last.MemberID, a.last.MemberEpoch, a.last.AcceptableRecoveryLag, a.last.Status != nil), `"" 0 -1 true`)
	c.same(c.member("z", "").beat(atEpoch(1)), "UNKNOWN_MEMBER_ID")
	c.same(c.member("z", "").beat(atEpoch(-1)), "UNKNOWN_MEMBER_ID")
	c.same(a.beat(atEpoch(-1)), "ok")
	c.same(fmt.Sprintf("%q %d %d %d", a.last.MemberID, a.last.MemberEpoch, a.last.AcceptableRecoveryLag, a.last.HeartbeatIntervalMillis), `"a" -1 -1 0`)
}

func converseInternalTopics(c *conversation) {
	a := c.member("a", "0: source=@in sink=@r sink=@fixed; "+
		"1: source=@table repartition=@r/cleanup.policy:delete/retention.ms:-1 changelog=@table changelog=@c/cleanup.policy:compact join=@table,@r; "+
		"2: repartition=@fixed/5 changelog=@d")
	c.same(a.join(), "ok, status 1, tasks 0+0")
	c.same(fmt.Sprint(a.last.HeartbeatIntervalMillis), "5000")
	c.same(c.describe(), "NotReady with 1")
	c.createTopics(4, "@in")
	c.same(a.ack(), "ok, status 1")
	c.same(c.topics("@"), "@in/4")
	c.createTopics(3, "@table")
	c.same(a.ack(), "ok, status 3")
	c.soon(a.running, "ok, running 12")
	c.same(c.topics("@"), "@c/3/cleanup.policy:compact @d/5 @fixed/5 @in/4 @r/3/cleanup.policy:delete/retention.ms:-1 @table/3")
	c.same(a.ack(), "ok")
	c.same(fmt.Sprint(a.last.HeartbeatIntervalMillis, a.last.TaskOffsetIntervalMillis, a.last.AcceptableRecoveryLag),
		c.pick("the reply sets a quicker pace", "5000 60000 10000", "500 5000 10000"))

	described := c.described()
	counts := map[string]int32{}
	for _, sub := range described.Topology.Subtopologies {
		for _, topic := range slices.Concat(sub.RepartitionSourceTopics, sub.StateChangelogTopics) {
			counts[topic.Topic] = topic.NumPartitions
		}
	}
	c.same(c.abbreviate(fmt.Sprint(described.State, " ", counts, " ", described.Members[0].ClientHost)), "Stable map[@c:3 @d:5 @fixed:5 @r:3 @table:3] /127.0.0.1")
	c.same(*described.AssignorName, c.pick("placement is optimal", "sticky", "optimal"))

	if _, err := c.admin.DeleteTopic(c.t.Context(), c.expand("@in")); err != nil {
		c.t.Fatal(err)
	}
	c.soon(a.running, "ok, status 1, running 0")
}

// once gives the answer to a join, and leaves no group behind.
func (c *conversation) once(topology string) string {
	a := c.member("a", topology)
	answer := a.join()
	if a.last.ErrorCode == 0 {
		c.same(a.beat(atEpoch(-1)), "ok")
		c.same(c.deleteGroup(), "ok")
	}
	return answer
}

func converseTopicProblems(c *conversation) {
	c.createTopics(2, "@two")
	c.createTopics(3, "@three")
	for _, topology := range []string{
		"0: source=@two source=@three changelog=@c join=@two,@three",
		"0: source=@two sink=@r; 1: source=@three repartition=@r/4 join=@three,@r",
		"0: source=@two changelog=@three changelog=@c",
		"0: source=@two source=@three changelog=@two",
		"0: source=@two sink=@three; 1: repartition=@three",
	} {
		c.same(c.once(topology), "ok, status 2, tasks 0+0")
	}
	c.same(c.topics("@"), "@three/3 @two/2")

	// A topic that cannot be created is never an error code.
	a := c.member("a", "0: source=@two changelog=@bad/cleanup.policy:never changelog=@good")
	c.same(a.join(), "ok, status 3, tasks 0+0")
	c.soon(func() string { return c.topics("@") }, "@good/2 @three/3 @two/2")
	c.same(a.ack(), "ok, status 3")
}

func converseResolution(c *conversation) {
	c.createTopics(2, "@two")
	c.createTopics(3, "@three")
	c.same(c.once("0: source=@two repartition=@a1 sink=@a2; 1: source=@three sink=@a1; 2: repartition=@a2"), "ok, status 3, tasks 0+0")
	c.soon(func() string { return c.topics("@a") },
		c.pick("resolution does not depend on subtopology ids", "@a1/3 @a2/2", "@a1/3 @a2/3"))
	c.same(c.once("0: source=@two sink=@b1 sink=@b2 sink=@b3; 1: repartition=@b1 repartition=@b2 join=@b1,@b2; 2: repartition=@b3/7"),
		"ok, status 3, tasks 0+0")
	c.soon(func() string { return c.topics("@b") },
		c.pick("unrelated fixed topics do not size a join", "@b1/7 @b2/7 @b3/7", "@b1/2 @b2/2 @b3/7"))
	c.same(c.once("0: pattern=@t.*"), c.pick("source patterns are expanded", answerInvalid, "ok, tasks 3+0"))
}

func converseSourceGrowth(c *conversation) {
	c.createTopics(1, "@in")
	a := c.member("a", "0: source=@in sink=@r changelog=@c; 1: repartition=@r changelog=@d")
	a.join()
	c.soon(a.running, "ok, running 2")
	if _, err := c.admin.UpdatePartitions(c.t.Context(), 2, c.expand("@in")); err != nil {
		c.t.Fatal(err)
	}
	c.soon(a.running, "ok, status 2, running 0")
	c.same(c.topics("@"), "@c/1 @d/1 @in/2 @r/1")
}

func converseHandOver(c *conversation) {
	c.configure("streams.num.standby.replicas", "1")
	c.createTopics(2, "@in", "@c")
	const topology = "0: source=@in changelog=@c"
	a, b := c.member("a", topology), c.member("b", topology)
	c.same(a.join(), "ok, tasks 2+0")
	c.same(a.ack(), "ok")
	first := a.epoch
	c.same(b.join(), "ok, tasks 0+1")
	c.same(c.describe(), "Reconciling with 2")
	c.same(a.beat(), "ok, tasks 1+1")
	c.same(fmt.Sprint(a.epoch-first), "0")
	c.same(b.ack(), "ok")
	c.same(a.ack(), "ok")
	c.same(fmt.Sprint(a.epoch-first), "1")
	c.same(b.ack(), "ok, tasks 1+1")
	c.same(c.describe(), "Stable with 2")

	kept, moved := a.told.ActiveTasks[0].Partitions[0], b.told.ActiveTasks[0].Partitions[0]
	c.same(c.commit(9, "a", first, "@in", kept), "ok")
	c.same(c.commit(9, "a", first, "@in", moved), "STALE_MEMBER_EPOCH")
	c.same(c.commit(9, "a", a.epoch, "@in", moved), "ok")
	c.same(c.commit(9, "a", a.epoch+1, "@in", kept), "STALE_MEMBER_EPOCH")
	c.same(c.commit(8, "a", a.epoch, "@in", kept), "UNSUPPORTED_VERSION")
	c.same(c.commit(9, "z", a.epoch, "@in", kept), "UNKNOWN_MEMBER_ID")
	c.same(c.commit(9, "", -1, "@in", kept), "UNKNOWN_MEMBER_ID")
	c.same(c.fetch(nil, -1), "1 topics")
	c.same(c.fetch(&a.id, a.epoch), "1 topics")
	c.same(c.fetch(&a.id, first), "STALE_MEMBER_EPOCH")
	c.same(c.fetch(new("z"), first), "UNKNOWN_MEMBER_ID")

	// The reply that takes the standbys away is heard, and the next is lost.
	c.configure("streams.num.standby.replicas", "0")
	c.settle(a, b)
	c.same(b.beat(atEpoch(-1)), "ok")
	before := *a
	c.same(a.beat(), "ok, tasks 2+0")
	c.same(before.beat(), "FENCED_MEMBER_EPOCH")
	c.same(before.ack(), c.pick("an assignment is sent again", "ok", "ok, tasks 2+0"))
	c.same(a.join(), "ok, tasks 2+0")
}

func converseStaticMembers(c *conversation) {
	c.createTopics(2, "@in")
	static := func(id, instance string) *speaker {
		m := c.member(id, "0: source=@in")
		m.instance = &instance
		return m
	}
	a, b := static("a", "i"), static("b", "j")
	c.same(a.join(), "ok, tasks 2+0")
	c.same(b.join(), "ok, tasks 0+0")
	c.settle(a, b)
	epoch := a.epoch
	c.same(a.beat(atEpoch(-2)), "ok")
	c.same(b.ack(), "ok")
	successor := static("a2", "i")
	c.same(successor.join(), "ok, tasks 1+0")
	c.same(fmt.Sprint(successor.epoch-epoch), "0")
	c.same(c.describe(), "Stable with 2")
	c.same(a.beat(atEpoch(epoch)), "FENCED_INSTANCE_ID")
	c.same(static("x", "k").beat(atEpoch(epoch)), "UNKNOWN_MEMBER_ID")
	c.same(static("x", "j").join(), "UNRELEASED_INSTANCE_ID")
	c.same(b.join(), c.pick("a fenced static member may rejoin", "UNRELEASED_INSTANCE_ID", "ok, tasks 1+0"))
	c.same(b.beat(atEpoch(-1)), "ok")
	c.soon(successor.running, "ok, running 2")
}

func converseStatuses(c *conversation) {
	c.configure("streams.rack.aware.assignment.tags", "zone")
	a, b := c.member("a", "0: source=@in"), c.member("b", "0: source=@in")
	c.same(a.join(func(req *streamsHeartbeat) { req.Topology.Epoch = 1 }), "ok, status 1, status 6, tasks 0+0")
	c.same(a.beat(func(req *streamsHeartbeat) { req.Version = 0 }), "ok, status 1")
	c.same(a.beat(func(req *streamsHeartbeat) {
		req.ClientTags = []kmsg.StreamsGroupHeartbeatRequestClientTag{{Key: "zone", Value: "z"}}
	}), "ok, status 1")
	c.same(b.join(), "ok, status 0, status 1, status 6, tasks 0+0")
	c.same(a.beat(atEpoch(-1), func(req *streamsHeartbeat) { req.ShutdownApplication = true }), "ok")
	c.same(b.ack(), "ok, status 0, status 1, status 4, status 6")
	c.same(b.beat(atEpoch(-1)), "ok")
	c.same(b.join(), "ok, status 0, status 1, status 6, tasks 0+0")
}

func converseInitialDelay(c *conversation) {
	c.createTopics(1, "@in")
	c.configure("streams.initial.rebalance.delay.ms", "")
	c.same(c.once("0: source=@in"), c.pick("a new application starts at once", "ok, status 5, tasks 0+0", "ok, tasks 1+0"))
	c.configure("streams.initial.rebalance.delay.ms", "60000")
	a := c.member("a", "0: source=@in changelog=@c")
	c.same(a.join(), "ok, status 5, status 3, tasks 0+0")
	c.same(fmt.Sprint(a.epoch), "1")
	c.soon(a.ack, "ok, status 5")
	c.same(c.describe(), "Assigning with 1")
}

func converseEndpoints(c *conversation) {
	located := func(id, host string) *speaker {
		m := c.member(id, "0: source=@in")
		m.host = host
		return m
	}
	early := located("early", "zero")
	c.same(early.join(), c.pick("a member with an endpoint can wait for its topics", answerServerError, "ok, status 1, tasks 0+0"))
	early.beat(atEpoch(-1))

	c.createTopics(3, "@in")
	a, b, other := located("a", "one"), located("b", "one"), located("c", "two")
	c.same(a.join(), "ok, tasks 3+0")
	c.same(a.routing(), "one*1")
	a.ack()
	c.same(a.routing(), "unchanged")
	b.join()
	c.same(b.routing(), c.pick("the threads of an endpoint make one entry", "one*2", "one*1"))
	b.beat(atEpoch(-1))
	other.join()
	c.settle(a, other)

	// The member that leaves has no tasks, so nobody's assignment changes.
	idle := located("d", "three")
	c.same(idle.join(), "ok, tasks 0+0")
	spare := located("e", "four")
	spare.join()
	c.settle(a, other, idle, spare)
	if countTasks(idle.told.ActiveTasks) > 0 {
		idle = spare
	}
	a.ack()
	idle.beat(atEpoch(-1))
	a.ack()
	c.same(fmt.Sprint(len(a.last.PartitionsByUserEndpoint)), c.pick("a removed member's endpoint is withdrawn", "0", "3"))
}

func converseTopologyChanges(c *conversation) {
	c.createTopics(1, "@a", "@b", "@c")
	const departure = "topologies may change"
	a := c.member("a", "0: source=@a source=@b")
	c.same(a.join(), "ok, tasks 1+0")
	c.same(c.commit(9, "a", a.epoch, "@a", 0), "ok")
	for _, change := range []struct{ topology, millrace string }{
		{"0: source=@b source=@a", "ok, tasks 0+0"},
		{"0: source=@a source=@b; 1: source=@c", "ok, tasks 1+0"},
		{"0: source=@c; 1: source=@a source=@b", answerInvalid},
	} {
		b := c.member("b", change.topology)
		c.same(b.join(), c.pick(departure, answerInvalid, change.millrace))
		b.beat(atEpoch(-1))
		c.same(a.ack(), "ok")
	}
	c.same(a.beat(atEpoch(-1)), "ok")
	c.same(c.member("b", "0: source=@c; 1: source=@a").join(), c.pick(departure, answerInvalid, "ok, tasks 2+0"))
	c.same(c.fetch(nil, -1), "1 topics")
}

func converseAdministration(c *conversation) {
	c.createTopics(1, "@in", "@other")
	list := func(state string) string {
		resp := nodetest.Do[*kmsg.ListGroupsResponse](c.conn, &kmsg.ListGroupsRequest{Version: 5, StatesFilter: []string{state}})
		for _, g := range resp.Groups {
			if g.Group == c.group {
				return fmt.Sprint(g.GroupType, " ", g.ProtocolType, " ", g.GroupState)
			}
		}
		return "unlisted"
	}
	deleteOffset := func(topic string) string {
		resp := nodetest.Do[*kmsg.OffsetDeleteResponse](c.conn, &kmsg.OffsetDeleteRequest{Group: c.group, Topics: []kmsg.OffsetDeleteRequestTopic{
			{Topic: c.expand(topic), Partitions: []kmsg.OffsetDeleteRequestTopicPartition{{}}},
		}})
		return conversationCode(resp.Topics[0].Partitions[0].ErrorCode)
	}
	joinClassic := func() string {
		return conversationCode(nodetest.Do[*kmsg.JoinGroupResponse](c.conn, &kmsg.JoinGroupRequest{
			Version: 9, Group: c.group, SessionTimeoutMillis: 30_000, RebalanceTimeoutMillis: 30_000,
			ProtocolType: "consumer", Protocols: []kmsg.JoinGroupRequestProtocol{{Name: "range"}},
		}).ErrorCode)
	}

	c.same(c.deleteGroup(), "GROUP_ID_NOT_FOUND")
	c.same(c.commit(9, "a", 1, "@in", 0), "GROUP_ID_NOT_FOUND")
	c.same(c.commit(9, "", -1, "@in", 0), "ok")
	c.same(c.describe(), "GROUP_ID_NOT_FOUND")

	// A join replaces the group that held only offsets.
	a := c.member("a", "0: source=@in source=@late")
	c.same(a.join(), "ok, status 1, tasks 0+0")
	c.same(c.fetch(nil, -1), "1 topics")
	c.same(list("NotReady"), c.pick("the filter matches the state as clients spell it", "unlisted", "streams streams NotReady"))
	c.same(list("not_ready"), "streams streams NotReady")
	c.createTopics(1, "@late")
	c.soon(a.running, "ok, running 1")
	c.same(list("stable"), "streams streams Stable")
	classic := nodetest.Do[*kmsg.DescribeGroupsResponse](c.conn, &kmsg.DescribeGroupsRequest{Version: 6, Groups: []string{c.group}}).Groups[0]
	c.same(classic.State+" "+conversationCode(classic.ErrorCode), "Dead GROUP_ID_NOT_FOUND")
	c.same(joinClassic(), "INCONSISTENT_GROUP_PROTOCOL")
	c.same(c.deleteGroup(), "NON_EMPTY_GROUP")
	c.same(deleteOffset("@in"), "GROUP_SUBSCRIBED_TO_TOPIC")
	c.same(deleteOffset("@other"), "ok")

	c.same(a.beat(atEpoch(-1)), "ok")
	c.same(conversationCode(nodetest.Do[*kmsg.ConsumerGroupHeartbeatResponse](c.conn, &kmsg.ConsumerGroupHeartbeatRequest{
		Version: 1, Group: c.group, MemberID: "consumer", RebalanceTimeoutMillis: 30_000,
		SubscribedTopicNames: []string{"any"}, Topics: []kmsg.ConsumerGroupHeartbeatRequestTopic{},
	}).ErrorCode), "GROUP_ID_NOT_FOUND")
	c.same(c.describe(), "Empty with 0")
	c.same(fmt.Sprint(c.described().Epoch-c.described().AssignmentEpoch), "0")
	c.same(c.commit(9, "", -1, "@other", 0), "ok")
	c.same(c.deleteGroup(), "ok")
	c.same(c.describe(), "GROUP_ID_NOT_FOUND")
	c.same(c.fetch(nil, -1), "0 topics")
	c.same(c.topics("@"), "@in/1 @late/1 @other/1")
}
