package interop

import (
	"fmt"
	"net"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/node/nodetest"
	"github.com/millrace-io/millrace/interop/harness"
)

// groupWire sends requests in chosen versions, which real clients cannot. Its
// expectations hold for Apache Kafka too: run it with INTEROP_BROKER=kafka.
type groupWire struct {
	*nodetest.Conn
	t       *testing.T
	topicID [16]byte
}

func TestGroupRequestsInEveryVersion(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{Settings: map[string]string{"group.initial.rebalance.delay.ms": "0", "offsets.topic.num.partitions": "1"}})
	c.CreateTopics(2, nil, "t")
	topics, err := c.Admin().ListTopics(t.Context(), "t")
	if err != nil {
		t.Fatal(err)
	}
	harness.Eventually(t, func() error { _, err := c.Admin().FetchOffsets(t.Context(), "g"); return err })
	for name, test := range map[string]func(groupWire){
		"find": groupWire.find, "offsets": groupWire.offsets, "classic": groupWire.classic, "absent": groupWire.absent,
		"consumer": groupWire.consumer, "transactional": groupWire.transactional,
	} {
		t.Run(name, func(t *testing.T) {
			socket, err := net.Dial("tcp", c.Bootstrap())
			if err != nil {
				t.Fatal(err)
			}
			test(groupWire{nodetest.NewConn(t, socket), t, topics["t"].ID})
		})
	}
}

func (w groupWire) expect(what string, version, code int16, want *kerr.Error) {
	w.t.Helper()
	if got := kerr.TypedErrorForCode(code); got != want {
		w.t.Errorf("%s, v%d: got %v, want %v", what, version, got, want)
	}
}

// groupCodeFrom is the code that a version gets, where it changed at some version.
func groupCodeFrom(version, changed int16, before, after *kerr.Error) *kerr.Error {
	if version < changed {
		return before
	}
	return after
}

func (w groupWire) find() {
	for v := range int16(7) {
		resp := nodetest.Do[*kmsg.FindCoordinatorResponse](w.Conn, &kmsg.FindCoordinatorRequest{Version: v, CoordinatorKey: "g", CoordinatorKeys: []string{"g", "h"}})
		address := fmt.Sprint(resp.Host, ":", resp.Port)
		if v >= 4 {
			address = fmt.Sprint(resp.Coordinators[1].Host, ":", resp.Coordinators[1].Port)
		}
		if address != w.RemoteAddr().String() {
			w.t.Errorf("v%d: %+v", v, resp)
		}
	}
}

func (w groupWire) commit(v int16, group, member string, generation int32, topic string, partition int32, metadata string) int16 {
	id := w.topicID
	if topic != "t" {
		id[0]++
	}
	return nodetest.Do[*kmsg.OffsetCommitResponse](w.Conn, &kmsg.OffsetCommitRequest{
		Version: v, Group: group, MemberID: member, Generation: generation, RetentionTimeMillis: -1,
		Topics: []kmsg.OffsetCommitRequestTopic{{Topic: topic, TopicID: id, Partitions: []kmsg.OffsetCommitRequestTopicPartition{
			{Partition: partition, Offset: int64(v), LeaderEpoch: 4, Metadata: &metadata},
		}}},
	}).Topics[0].Partitions[0].ErrorCode
}

// fetch returns a line for each partition of topic t, or for all that have offsets.
func (w groupWire) fetch(v int16, group string, partitions ...int32) (lines string) {
	req := &kmsg.OffsetFetchRequest{Version: v, Group: group, RequireStable: true, Groups: []kmsg.OffsetFetchRequestGroup{{Group: group, MemberEpoch: -1}}}
	if partitions != nil {
		req.Topics = []kmsg.OffsetFetchRequestTopic{{Topic: "t", Partitions: partitions}}
		req.Groups[0].Topics = []kmsg.OffsetFetchRequestGroupTopic{{Topic: "t", TopicID: w.topicID, Partitions: partitions}}
	}
	resp := nodetest.Do[*kmsg.OffsetFetchResponse](w.Conn, req)
	show := func(topic string, id [16]byte, p kmsg.OffsetFetchResponseTopicPartition) {
		if topic != "t" && id != w.topicID {
			w.t.Errorf("v%d names topic %q, %x", v, topic, id)
		}
		lines += fmt.Sprintf("%d: %d %q, error %d\n", p.Partition, p.Offset, *p.Metadata, p.ErrorCode)
	}
	for _, t := range resp.Topics {
		for _, p := range t.Partitions {
			show(t.Topic, [16]byte{}, p)
		}
	}
	for _, g := range resp.Groups {
		for _, t := range g.Topics {
			for _, p := range t.Partitions {
				show(t.Topic, t.TopicID, kmsg.OffsetFetchResponseTopicPartition(p))
			}
		}
	}
	return lines
}

func (w groupWire) expectOffsets(got, want string) {
	w.t.Helper()
	if got != want {
		w.t.Errorf("the offsets are:\n%swant:\n%s", got, want)
	}
}

func (w groupWire) offsets() {
	for v := int16(2); v <= 10; v++ {
		group := fmt.Sprint("offsets", v)
		w.expect("a generation without a group", v, w.commit(v, group, "m", 1, "t", 0, ""), groupCodeFrom(v, 9, kerr.IllegalGeneration, kerr.GroupIDNotFound))
		w.expect("a commit", v, w.commit(v, group, "", -1, "t", 0, "note"), nil)
		w.expect("the empty group id", v, w.commit(v, "", "", -1, "t", 0, ""), nil)
		w.expect("a generation without members", v, w.commit(v, group, "m", 1, "t", 0, ""), kerr.UnknownMemberID)
		w.expect("an unknown topic", v, w.commit(v, group, "", -1, "u", 0, ""), groupCodeFrom(v, 10, kerr.UnknownTopicOrPartition, kerr.UnknownTopicID))
		w.expect("an unknown partition", v, w.commit(v, group, "", -1, "t", 2, ""), kerr.UnknownTopicOrPartition)
		w.expect("long metadata", v, w.commit(v, group, "", -1, "t", 0, strings.Repeat("x", 4097)), kerr.OffsetMetadataTooLarge)
		stored := fmt.Sprintf("0: %d \"note\", error 0\n", v)
		w.expectOffsets(w.fetch(v-1, group, 0, 1), stored+"1: -1 \"\", error 0\n")
		w.expectOffsets(w.fetch(v, group), stored)
	}
}

func (w groupWire) join(v int16, group, member string) *kmsg.JoinGroupResponse {
	subscription := kmsg.ConsumerMemberMetadata{Topics: []string{"t"}}
	return nodetest.Do[*kmsg.JoinGroupResponse](w.Conn, &kmsg.JoinGroupRequest{
		Version: v, Group: group, MemberID: member, SessionTimeoutMillis: 60_000, RebalanceTimeoutMillis: 60_000,
		ProtocolType: "consumer", Protocols: []kmsg.JoinGroupRequestProtocol{{Name: "range", Metadata: subscription.AppendTo(nil)}},
	})
}

func (w groupWire) leave(v int16, group, member string) (top, own int16) {
	resp := nodetest.Do[*kmsg.LeaveGroupResponse](w.Conn, &kmsg.LeaveGroupRequest{
		Version: v, Group: group, MemberID: member, Members: []kmsg.LeaveGroupRequestMember{{MemberID: member}},
	})
	for _, m := range resp.Members {
		own = m.ErrorCode
	}
	return resp.ErrorCode, own
}

func (w groupWire) describe(v int16, group string) kmsg.DescribeGroupsResponseGroup {
	return nodetest.Do[*kmsg.DescribeGroupsResponse](w.Conn, &kmsg.DescribeGroupsRequest{Version: v, Groups: []string{group}}).Groups[0]
}

func (w groupWire) delete(v int16, group string) int16 {
	return nodetest.Do[*kmsg.DeleteGroupsResponse](w.Conn, &kmsg.DeleteGroupsRequest{Version: v, Groups: []string{group}}).Groups[0].ErrorCode
}

func (w groupWire) deleteOffset(group string) int16 {
	resp := nodetest.Do[*kmsg.OffsetDeleteResponse](w.Conn, &kmsg.OffsetDeleteRequest{
		Group: group, Topics: []kmsg.OffsetDeleteRequestTopic{{Topic: "t", Partitions: []kmsg.OffsetDeleteRequestTopicPartition{{}}}},
	})
	if resp.ErrorCode != 0 {
		return resp.ErrorCode
	}
	return resp.Topics[0].Partitions[0].ErrorCode
}

func (w groupWire) listed(v int16, group string, states, types []string) string {
	for _, g := range nodetest.Do[*kmsg.ListGroupsResponse](w.Conn, &kmsg.ListGroupsRequest{Version: v, StatesFilter: states, TypesFilter: types}).Groups {
		if g.Group == group {
			return strings.TrimSpace(g.ProtocolType + " " + g.GroupState + " " + g.GroupType)
		}
	}
	return ""
}

func (w groupWire) classic() {
	for v := range int16(10) {
		group := fmt.Sprint("classic", v)
		joined := w.join(v, group, "")
		w.expect("a first join", v, joined.ErrorCode, groupCodeFrom(v, 4, nil, kerr.MemberIDRequired))
		id := joined.MemberID
		if v >= 4 {
			joined = w.join(v, group, id)
		}
		if joined.Generation != 1 || joined.LeaderID != id || *joined.Protocol != "range" || len(joined.Members) != 1 {
			w.t.Errorf("v%d: %+v", v, joined)
		}
		w.expect("a commit before the sync", v, w.commit(8, group, id, 1, "t", 0, ""), kerr.RebalanceInProgress)
		synced := nodetest.Do[*kmsg.SyncGroupResponse](w.Conn, &kmsg.SyncGroupRequest{
			Version: min(v, 5), Group: group, MemberID: id, Generation: 1, ProtocolType: new("consumer"), Protocol: new("range"),
			GroupAssignment: []kmsg.SyncGroupRequestGroupAssignment{{MemberID: id, MemberAssignment: []byte("all")}},
		})
		d := w.describe(min(v, 6), group)
		if string(synced.MemberAssignment) != "all" || d.State != "Stable" || string(d.Members[0].MemberAssignment) != "all" {
			w.t.Errorf("v%d: %+v, %+v", v, synced, d)
		}
		want := []string{"consumer", "consumer Stable", "consumer Stable classic"}[min(max(v-3, 0), 2)]
		if got := w.listed(min(v, 5), group, []string{"stable"}, []string{"Classic"}); got != want {
			w.t.Errorf("v%d lists %q, want %q", v, got, want)
		}
		beat := &kmsg.HeartbeatRequest{Version: min(v, 4), Group: group, MemberID: id, Generation: 2}
		w.expect("a wrong generation", v, nodetest.Do[*kmsg.HeartbeatResponse](w.Conn, beat).ErrorCode, kerr.IllegalGeneration)
		w.expect("deleting a subscribed offset", v, w.deleteOffset(group), kerr.GroupSubscribedToTopic)
		w.expect("deleting a live group", v, w.delete(min(v, 3), group), kerr.NonEmptyGroup)
		for _, want := range []*kerr.Error{nil, kerr.UnknownMemberID} {
			top, own := w.leave(min(v, 5), group, id)
			w.expect("a leave", v, top, groupCodeFrom(v, 3, want, nil))
			w.expect("a leave's member", v, own, groupCodeFrom(v, 3, nil, want))
		}
		w.expect("deleting an empty group", v, w.delete(min(v, 3), group), nil)
	}
}

func (w groupWire) absent() {
	for v := range int16(7) {
		d := w.describe(v, "absent")
		if w.expect("describing", v, d.ErrorCode, groupCodeFrom(v, 6, nil, kerr.GroupIDNotFound)); d.State != "Dead" {
			w.t.Errorf("v%d: the state is %q", v, d.State)
		}
		w.expect("joining with an id", v, w.join(v, "absent", "m").ErrorCode, kerr.UnknownMemberID)
		w.expect("joining no group", v, w.join(v, "", "").ErrorCode, kerr.InvalidGroupID)
		top, own := w.leave(min(v, 5), "absent", "m")
		w.expect("a leave", v, top, groupCodeFrom(v, 3, kerr.UnknownMemberID, nil))
		w.expect("a leave's member", v, own, groupCodeFrom(v, 3, nil, kerr.UnknownMemberID))
		w.expect("deleting", v, w.delete(min(v, 3), "absent"), kerr.GroupIDNotFound)
	}
	w.expect("deleting offsets", 0, w.deleteOffset("absent"), kerr.GroupIDNotFound)
	w.expect("deleting no group's offsets", 0, w.deleteOffset(""), kerr.InvalidGroupID)
	w.expect("a heartbeat", 0, nodetest.Do[*kmsg.HeartbeatResponse](w.Conn, &kmsg.HeartbeatRequest{Group: "absent", MemberID: "m"}).ErrorCode, kerr.UnknownMemberID)
	w.expect("a sync", 0, nodetest.Do[*kmsg.SyncGroupResponse](w.Conn, &kmsg.SyncGroupRequest{Group: "absent", MemberID: "m"}).ErrorCode, kerr.UnknownMemberID)
}

func (w groupWire) consumer() {
	for v := range int16(2) {
		group := fmt.Sprint("consumer", v)
		beat := func(member string, epoch int32, change func(*kmsg.ConsumerGroupHeartbeatRequest)) *kmsg.ConsumerGroupHeartbeatResponse {
			req := &kmsg.ConsumerGroupHeartbeatRequest{
				Version: v, Group: group, MemberID: member, MemberEpoch: epoch, RebalanceTimeoutMillis: 60_000,
				SubscribedTopicNames: []string{"t"}, Topics: []kmsg.ConsumerGroupHeartbeatRequestTopic{},
			}
			if change != nil {
				change(req)
			}
			return nodetest.Do[*kmsg.ConsumerGroupHeartbeatResponse](w.Conn, req)
		}
		w.expect("an absent group", v, beat("m", 1, nil).ErrorCode, kerr.GroupIDNotFound)
		w.expect("a join with null partitions", v, beat("m", 0, func(r *kmsg.ConsumerGroupHeartbeatRequest) { r.Topics = nil }).ErrorCode, kerr.InvalidRequest)
		w.expect("an unknown assignor", v, beat("m", 0, func(r *kmsg.ConsumerGroupHeartbeatRequest) { r.ServerAssignor = new("x") }).ErrorCode, kerr.UnsupportedAssignor)
		joined := beat("", 0, nil)
		if w.expect("a join without an id", v, joined.ErrorCode, groupCodeFrom(v, 1, nil, kerr.InvalidRequest)); v == 1 {
			w.expect("a bad regex", v, beat("m", 0, func(r *kmsg.ConsumerGroupHeartbeatRequest) { r.SubscribedTopicRegex = new("[") }).ErrorCode, kerr.InvalidRegularExpression)
			joined = beat("m", 0, nil)
		}
		id := *joined.MemberID
		harness.Eventually(w.t, func() error {
			if joined = beat(id, joined.MemberEpoch, nil); joined.MemberEpoch != 2 || len(joined.Assignment.Topics) != 1 {
				return fmt.Errorf("%+v", joined)
			}
			return nil
		})
		w.expect("a later epoch", v, beat(id, 3, nil).ErrorCode, kerr.FencedMemberEpoch)
		w.expect("a stranger", v, beat("stranger", 2, nil).ErrorCode, kerr.UnknownMemberID)
		w.expect("an old commit", v, w.commit(8, group, id, 2, "t", 0, ""), kerr.UnsupportedVersion)
		w.expect("a commit", v, w.commit(9, group, id, 2, "t", 0, ""), nil)
		w.expect("a commit from before the grant", v, w.commit(9, group, id, 1, "t", 0, ""), kerr.StaleMemberEpoch)
		w.expect("the classic description", v, w.describe(6, group).ErrorCode, kerr.GroupIDNotFound)
		d := nodetest.Do[*kmsg.ConsumerGroupDescribeResponse](w.Conn, &kmsg.ConsumerGroupDescribeRequest{Version: v, Groups: []string{group, "absent"}}).Groups
		if d[0].State != "Stable" || d[0].AssignorName != "uniform" || d[0].Members[0].Assignment.TopicPartitions[0].Topic != "t" {
			w.t.Errorf("v%d: %+v", v, d[0])
		}
		w.expect("describing an absent group", v, d[1].ErrorCode, kerr.GroupIDNotFound)
		if got := w.listed(5, group, nil, nil) + w.listed(5, group, nil, []string{"classic"}); got != "consumer Stable consumer" {
			w.t.Errorf("it is listed as %q", got)
		}
		w.expect("a leave", v, beat(id, -1, nil).ErrorCode, nil)
	}
}

func (w groupWire) transactional() {
	// settle repeats a request while the transaction coordinator is starting or busy.
	settle := func(request func() int16) {
		harness.Eventually(w.t, func() error { return kerr.ErrorForCode(request()) })
	}
	for v := range int16(7) {
		name := fmt.Sprint("transactional", v)
		var producer *kmsg.InitProducerIDResponse
		settle(func() int16 {
			nodetest.Do[*kmsg.FindCoordinatorResponse](w.Conn, &kmsg.FindCoordinatorRequest{Version: 1, CoordinatorType: 1, CoordinatorKey: name})
			producer = nodetest.Do[*kmsg.InitProducerIDResponse](w.Conn, &kmsg.InitProducerIDRequest{TransactionalID: &name, TransactionTimeoutMillis: 60_000})
			return producer.ErrorCode
		})
		commit := func(producerEpoch int16, member string, generation int32) int16 {
			return nodetest.Do[*kmsg.TxnOffsetCommitResponse](w.Conn, &kmsg.TxnOffsetCommitRequest{
				Version: v, TransactionalID: name, Group: name, ProducerID: producer.ProducerID, ProducerEpoch: producerEpoch, MemberID: member, Generation: generation,
				Topics: []kmsg.TxnOffsetCommitRequestTopic{{Topic: "t", TopicID: w.topicID, Partitions: []kmsg.TxnOffsetCommitRequestTopicPartition{{Offset: 7}}}},
			}).Topics[0].Partitions[0].ErrorCode
		}
		if v < 5 {
			w.expect("a group that is not enrolled", v, commit(0, "", -1), groupCodeFrom(v, 4, kerr.InvalidTxnState, kerr.TransactionAbortable))
			settle(func() int16 {
				return nodetest.Do[*kmsg.AddOffsetsToTxnResponse](w.Conn, &kmsg.AddOffsetsToTxnRequest{TransactionalID: name, ProducerID: producer.ProducerID, Group: name}).ErrorCode
			})
		}
		w.expect("a wrong producer epoch", v, commit(9, "", -1), kerr.InvalidProducerEpoch)
		if v >= 3 {
			w.expect("a generation without a group", v, commit(0, "m", 1), groupCodeFrom(v, 6, kerr.IllegalGeneration, kerr.GroupIDNotFound))
		}
		w.expect("a commit", v, commit(0, "", -1), nil)
		w.expectOffsets(w.fetch(6, name, 0), "0: -1 \"\", error 0\n")
		w.expectOffsets(w.fetch(7, name, 0), fmt.Sprintf("0: -1 \"\", error %d\n", kerr.UnstableOffsetCommit.Code))
		settle(func() int16 {
			return nodetest.Do[*kmsg.EndTxnResponse](w.Conn, &kmsg.EndTxnRequest{Version: min(v, 5), TransactionalID: name, ProducerID: producer.ProducerID, Commit: true}).ErrorCode
		})
		harness.Eventually(w.t, func() error {
			if got := w.fetch(7, name, 0); got != "0: 7 \"\", error 0\n" {
				return fmt.Errorf("v%d: the offset is %s", v, got)
			}
			return nil
		})
	}
}
