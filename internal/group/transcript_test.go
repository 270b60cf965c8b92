package group

import (
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/cockroachdb/datadriven"
	"github.com/google/go-cmp/cmp"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/coordinator"
	"github.com/millrace-io/millrace/internal/coordinator/coordinatortest"
	"github.com/millrace-io/millrace/internal/group/classic"
	"github.com/millrace-io/millrace/internal/group/consumer"
	"github.com/millrace-io/millrace/internal/group/membership"
	"github.com/millrace-io/millrace/internal/group/membership/membershiptest"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// TestTranscripts plays testdata/transcripts to group "g"; -rewrite updates the
// answers. After each command the log must load to the live state, compacted or not.
func TestTranscripts(t *testing.T) {
	datadriven.Walk(t, "testdata/transcripts", func(t *testing.T, path string) {
		s := newScript(t)
		datadriven.RunTest(t, path, func(t *testing.T, d *datadriven.TestData) string {
			s.d, s.out = d, nil
			command := scriptCommands[d.Cmd]
			if command == nil {
				d.Fatalf(t, "unknown command")
			}
			command(s)
			s.parked = slices.DeleteFunc(s.parked, func(answered func() bool) bool { return answered() })
			s.checkLoads()
			return s.alias(strings.Join(s.out, "\n"))
		})
	})
}

var scriptCommands = map[string]func(*script){
	"topic": func(s *script) {
		s.cluster.SetTopic(s.name(), s.number("partitions", 1))
		s.Do(s.Machine.MetadataChanged)
	},
	"delete-topic": func(s *script) {
		if s.cluster.DeleteTopic(s.name()); !s.d.HasArg("unnoticed") {
			s.Do(s.Machine.MetadataChanged)
		}
	},
	"set": func(s *script) {
		s.cluster.Set(s.name(), s.text(s.name(), ""))
		s.config.Settings = s.cluster.Settings
	},
	"advance": func(s *script) { s.Advance(s.duration(s.name())) },
	"restart": func(s *script) {
		s.parked = nil
		s.Compact(len(s.Log), true)
		s.Reload()
	},
	"show":   func(s *script) { s.out = s.show(s.Machine) },
	"marker": func(s *script) { s.EndTransaction(int64(s.number("producer", 0)), s.d.HasArg("commit")) },
	"delete": func(s *script) {
		s.answer(s.run(func(st *state, op *membership.Op) error { _, err := st.delete(op); return err }))
	},
	"join": (*script).join, "sync": (*script).sync, "heartbeat": (*script).heartbeat, "leave": (*script).leave,
	"commit": (*script).commit, "fetch": (*script).fetch, "delete-offsets": (*script).deleteOffsets,
	"beat": (*script).beat,
}

type script struct {
	*coordinatortest.Sim[*state]
	t       testing.TB
	cluster *membershiptest.Cluster
	config  *Config
	d       *datadriven.TestData
	out     []string
	ids     map[string]string // Classic member ids by the script's names.
	parked  []func() (answered bool)
}

func newScript(t testing.TB) *script {
	s := &script{t: t, cluster: &membershiptest.Cluster{}, ids: map[string]string{}}
	s.config = &Config{Metadata: func() membership.Metadata { return s.cluster }, Logger: slog.New(slog.DiscardHandler)}
	s.Sim = coordinatortest.New(t, func() *state { return newState(s.config) })
	return s
}

func (s *script) run(fn operation) (err error) {
	s.Do(func(op *coordinator.Op) { err = s.Machine.run(op, "g", fn) })
	return err
}

func (s *script) checkLoads() {
	live, whole := s.show(s.Machine), s.Log
	for n := range len(whole) + 1 {
		s.Compact(n, n%2 == 0)
		if diff := cmp.Diff(live, s.show(s.Replay())); diff != "" {
			s.d.Fatalf(s.t, "with %d records compacted, the log loads differently:\n%s", n, diff)
		}
		s.Log = whole
	}
}

func (s *script) printf(format string, args ...any) {
	s.out = append(s.out, fmt.Sprintf(format, args...))
}

func codeName(code int16) string {
	if code == 0 {
		return "ok"
	}
	return kerr.TypedErrorForCode(code).Message
}

func (s *script) answer(err error) { s.printf("%s", codeName(protocol.Code(err))) }

func (s *script) alias(text string) string {
	for name, id := range s.ids {
		text = strings.ReplaceAll(text, id, name)
	}
	return text
}

func (s *script) name() string { return s.d.CmdArgs[0].Key }

// list returns nil if the argument is absent, and is empty for "none".
func (s *script) list(key string) []string {
	arg, ok := s.d.Arg(key)
	if ok && slices.Equal(arg.Vals, []string{"none"}) {
		return []string{}
	}
	return arg.Vals
}

func (s *script) optional(key string) *string {
	if values := s.list(key); values != nil {
		return new(strings.Join(values, ","))
	}
	return nil
}

func (s *script) text(key, fallback string) string {
	if text := s.optional(key); text != nil {
		return *text
	}
	return fallback
}

func (s *script) integer(text string) int32 {
	n, err := strconv.ParseInt(text, 10, 32)
	if err != nil {
		s.d.Fatalf(s.t, "%v", err)
	}
	return int32(n)
}

func (s *script) number(key string, fallback int) int32 {
	return s.integer(s.text(key, strconv.Itoa(fallback)))
}

func (s *script) duration(text string) time.Duration {
	d, err := time.ParseDuration(text)
	if err != nil {
		s.d.Fatalf(s.t, "%v", err)
	}
	return d
}

func (s *script) millis(key, fallback string) int32 {
	return int32(s.duration(s.text(key, fallback)).Milliseconds())
}

func (s *script) id(name string) string {
	if id, ok := s.ids[name]; ok {
		return id
	}
	return name
}

// partition reads "topic-0".
func (s *script) partition(text string) (protocol.TopicPartition, protocol.UUID) {
	name, index, _ := strings.Cut(text, "-")
	topic, _ := s.cluster.Topic(name)
	return protocol.TopicPartition{Topic: name, Partition: s.integer(index)}, topic.ID
}

func (s *script) partitions(key string) (list []protocol.TopicPartition) {
	for _, text := range s.list(key) {
		tp, _ := s.partition(text)
		list = append(list, tp)
	}
	return list
}

// join NAME [id=NAME] [version=3] [instance=] [type=] [protocols=()] [topics=()] [session=] [rebalance=]
func (s *script) join() {
	name := s.name()
	req := &kmsg.JoinGroupRequest{
		Version: int16(s.number("version", 3)), MemberID: s.text("id", s.ids[name]), InstanceID: s.optional("instance"),
		ProtocolType: s.text("type", "consumer"), SessionTimeoutMillis: s.millis("session", "10s"), RebalanceTimeoutMillis: s.millis("rebalance", "60s"),
	}
	subscription := kmsg.ConsumerMemberMetadata{Version: 3, Topics: s.list("topics")}
	for p := range strings.SplitSeq(s.text("protocols", "range"), ",") {
		req.Protocols = append(req.Protocols, kmsg.JoinGroupRequestProtocol{Name: p, Metadata: subscription.AppendTo(nil)})
	}
	j := classic.Join{JoinGroupRequest: req, Client: membership.Client{ID: name}}
	copy(j.Nonce[:], name)
	reply := coordinator.NewReply[*kmsg.JoinGroupResponse]()
	if err := s.run(func(st *state, op *membership.Op) error { return st.joinClassic(op, j, reply) }); err != nil {
		s.answer(err)
		return
	}
	if req.MemberID == "" {
		s.ids[name] = fmt.Sprintf("%s-%x-0000-0000-0000-000000000000", s.text("instance", name), j.Nonce[:4])
	}
	s.parked = append(s.parked, func() bool {
		resp, sent := reply.Sent()
		if sent && resp.ErrorCode != 0 {
			s.printf("%s: %s", resp.MemberID, codeName(resp.ErrorCode))
		} else if sent {
			line := fmt.Sprintf("%s: generation %d of %s, led by %s", resp.MemberID, resp.Generation, *resp.Protocol, resp.LeaderID)
			for _, m := range resp.Members {
				line += ", sees " + m.MemberID
			}
			if resp.SkipAssignment {
				line += ", skips the assignment"
			}
			s.printf("%s", line)
		}
		return sent
	})
}

// sync NAME generation= [instance=] [protocol=] [assign=(NAME:BYTES)]
func (s *script) sync() {
	req := &kmsg.SyncGroupRequest{MemberID: s.id(s.name()), InstanceID: s.optional("instance"), Generation: s.number("generation", 0), Protocol: s.optional("protocol")}
	for _, pair := range s.list("assign") {
		name, data, _ := strings.Cut(pair, ":")
		req.GroupAssignment = append(req.GroupAssignment, kmsg.SyncGroupRequestGroupAssignment{MemberID: s.id(name), MemberAssignment: []byte(data)})
	}
	reply := coordinator.NewReply[*kmsg.SyncGroupResponse]()
	if err := s.classic(func(g *classic.Group, op *membership.Op) error { return g.Sync(op, req, reply) }); err != nil {
		s.answer(err)
		return
	}
	s.parked = append(s.parked, func() bool {
		resp, sent := reply.Sent()
		if sent && resp.ErrorCode != 0 {
			s.printf("%s: %s", req.MemberID, codeName(resp.ErrorCode))
		} else if sent {
			s.printf("%s: assigned %q", req.MemberID, resp.MemberAssignment)
		}
		return sent
	})
}

func (s *script) classic(fn func(*classic.Group, *membership.Op) error) error {
	return s.run(func(st *state, op *membership.Op) error {
		return st.withClassic(op, func(g *classic.Group) error { return fn(g, op) })
	})
}

func (s *script) heartbeat() {
	req := &kmsg.HeartbeatRequest{MemberID: s.id(s.name()), InstanceID: s.optional("instance"), Generation: s.number("generation", 0)}
	s.answer(s.classic(func(g *classic.Group, op *membership.Op) error { return g.Heartbeat(op, req) }))
}

func (s *script) leave() {
	members := []kmsg.LeaveGroupRequestMember{{MemberID: s.id(s.text("member", "")), InstanceID: s.optional("instance")}}
	s.answer(s.classic(func(g *classic.Group, op *membership.Op) error { return g.Leave(op, members)[0] }))
}

// commit offsets=(t-0:5) [member=] [instance=] [epoch=-1] [producer=] [metadata=] [retention=] [legacy]
func (s *script) commit() {
	c := &Commit{GroupID: "g", MemberID: s.id(s.text("member", "")), InstanceID: s.optional("instance"), Epoch: s.number("epoch", -1), Legacy: s.d.HasArg("legacy")}
	for _, pair := range s.list("offsets") {
		text, offset, _ := strings.Cut(pair, ":")
		tp, id := s.partition(text)
		c.Offsets = append(c.Offsets, Offset{tp, id, protocol.Offset(s.integer(offset)), protocol.LeaderEpoch(s.number("leader-epoch", -1)), s.text("metadata", "")})
	}
	if s.d.HasArg("retention") {
		c.Retention = new(s.duration(s.text("retention", "")))
	}
	producerID := int64(s.number("producer", -1))
	if producerID >= 0 {
		c.Txn = &protocol.Txn{ProducerID: producerID}
	}
	s.DoAs(producerID, func(op *coordinator.Op) { s.answer(s.Machine.run(op, "g", c.apply)) })
}

// fetch [partitions=(t-0)] [member= epoch=] [stable]
func (s *script) fetch() {
	f := Fetch{GroupID: "g", MemberID: s.optional("member"), Epoch: s.number("epoch", -1), Partitions: s.partitions("partitions"), RequireStable: s.d.HasArg("stable")}
	f.All = f.Partitions == nil
	err := s.run(func(st *state, op *membership.Op) error {
		found, err := st.fetch(op, f)
		for _, o := range found {
			if o.Unstable {
				s.printf("%s: unstable", o.TopicPartition)
			} else {
				s.printf("%s", describeOffset(o.Offset))
			}
		}
		return err
	})
	if len(s.out) == 0 {
		s.answer(err)
	}
}

func describeOffset(o Offset) string {
	text := fmt.Sprintf("%s: %d", o.TopicPartition, o.Offset)
	if o.LeaderEpoch != -1 || o.Metadata != "" {
		text += fmt.Sprintf(" in leader epoch %d, %q", o.LeaderEpoch, o.Metadata)
	}
	return text
}

func (s *script) deleteOffsets() {
	s.answer(s.run(func(st *state, op *membership.Op) error {
		subscribed, err := st.deleteOffsets(op, s.partitions("partitions"))
		for _, topic := range slices.Sorted(maps.Keys(subscribed)) {
			if subscribed[topic] {
				s.printf("%s is subscribed to", topic)
			}
		}
		return err
	}))
}

// beat NAME epoch= [topics=()] [regex=] [owns=(t-0)] [instance=] [assignor=] [rebalance=] [hidden=(t)]
func (s *script) beat() {
	req := &kmsg.ConsumerGroupHeartbeatRequest{
		Version: 1, Group: "g", MemberID: s.name(), MemberEpoch: s.number("epoch", 0), InstanceID: s.optional("instance"), RebalanceTimeoutMillis: -1,
		SubscribedTopicNames: s.list("topics"), SubscribedTopicRegex: s.optional("regex"), ServerAssignor: s.optional("assignor"),
	}
	if req.MemberEpoch == 0 || s.d.HasArg("rebalance") {
		req.RebalanceTimeoutMillis = s.millis("rebalance", "30s")
	}
	if req.MemberEpoch == 0 || s.d.HasArg("owns") {
		req.Topics = []kmsg.ConsumerGroupHeartbeatRequestTopic{}
	}
	for _, text := range s.list("owns") {
		tp, id := s.partition(text)
		req.Topics = append(req.Topics, kmsg.ConsumerGroupHeartbeatRequestTopic{TopicID: id, Partitions: []int32{tp.Partition}})
	}
	h := consumer.Heartbeat{ConsumerGroupHeartbeatRequest: req, Describable: func(topic string) bool { return !slices.Contains(s.list("hidden"), topic) }}
	var resp *kmsg.ConsumerGroupHeartbeatResponse
	err := h.Check(s.cluster.Settings)
	if written := len(s.Log); err == nil {
		err = s.run(func(st *state, op *membership.Op) (err error) { resp, err = st.consumerHeartbeat(op, h); return err })
		if err != nil && len(s.Log) > written {
			s.d.Fatalf(s.t, "a refused heartbeat wrote records")
		}
	}
	switch {
	case err != nil:
		s.answer(err)
	case resp.Assignment == nil:
		s.printf("epoch %d", resp.MemberEpoch)
	default:
		var a kmsg.Assignment
		for _, t := range resp.Assignment.Topics {
			topic, _ := s.cluster.TopicByID(t.TopicID)
			a.TopicPartitions = append(a.TopicPartitions, kmsg.AssignmentTopicPartition{Topic: topic.Name, Partitions: t.Partitions})
		}
		s.printf("epoch %d, assigned %s", resp.MemberEpoch, describeAssignment(a))
	}
}

func describeAssignment(a kmsg.Assignment) string {
	var names []string
	for _, t := range a.TopicPartitions {
		for _, p := range t.Partitions {
			names = append(names, fmt.Sprintf("%s-%d", t.Topic, p))
		}
	}
	slices.Sort(names)
	return fmt.Sprint(names)
}

func (s *script) show(st *state) (lines []string) {
	e := st.groups["g"]
	if e == nil {
		return []string{"absent"}
	}
	lines = append(lines, fmt.Sprintf("%s, %s", e.summary().Kind, e.summary().State))
	switch g := e.members.(type) {
	case *classic.Group:
		lines[0] += fmt.Sprintf(", generation %d", g.Generation)
		for _, m := range g.Describe().Members {
			lines = append(lines, fmt.Sprintf("member %s %q", m.MemberID, m.MemberAssignment))
		}
	case *consumer.Group:
		d := g.Describe(membership.NewOp(nil, st, "g"))
		lines[0] += fmt.Sprintf(", epoch %d, %s assignment of epoch %d", d.Epoch, d.AssignorName, d.AssignmentEpoch)
		for _, m := range d.Members {
			lines = append(lines, fmt.Sprintf("member %s at epoch %d has %s, is due %s", m.MemberID, m.MemberEpoch, describeAssignment(m.Assignment), describeAssignment(m.TargetAssignment)))
		}
	}
	for _, tp := range e.offsets.partitions() {
		lines = append(lines, "offset "+describeOffset(e.offsets[tp].Offset))
	}
	for _, producerID := range slices.Sorted(maps.Keys(e.pending)) {
		for _, tp := range e.pending[producerID].partitions() {
			lines = append(lines, fmt.Sprintf("producer %d has pending %s", producerID, describeOffset(e.pending[producerID][tp].Offset)))
		}
	}
	return lines
}
