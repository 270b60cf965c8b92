package streams

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/cockroachdb/datadriven"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/group/membership"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// TestTranscripts plays the conversations in testdata; -rewrite updates the
// answers. The commands are the cases of transcript.run.
func TestTranscripts(t *testing.T) {
	datadriven.Walk(t, "testdata/transcripts", func(t *testing.T, path string) {
		s := &transcript{world: newWorld(t), threads: map[string]*talker{}, topologies: map[string]string{}}
		s.start = s.Now
		datadriven.RunTest(t, path, func(t *testing.T, d *datadriven.TestData) string {
			s.t, s.args, s.names = t, map[string]string{}, nil
			s.out.Reset()
			for _, arg := range d.CmdArgs {
				if len(arg.Vals) > 0 {
					s.args[arg.Key] = strings.Join(arg.Vals, ",")
				} else {
					s.names = append(s.names, arg.Key)
				}
			}
			s.run(d.Cmd, d.Input)
			s.runEffects()
			return s.out.String()
		})
	})
}

type transcript struct {
	*world
	t          *testing.T
	start      time.Time
	threads    map[string]*talker
	topologies map[string]string
	out        strings.Builder

	// The command's bare words, and its key=value pairs.
	names []string
	args  map[string]string
}

type talker struct {
	thread
	told roles // The last assignment that reached it.
}

func (s *transcript) printf(format string, args ...any) { fmt.Fprintf(&s.out, format+"\n", args...) }

func (s *transcript) number(text string) int64 {
	n, err := strconv.ParseInt(text, 10, 64)
	if err != nil {
		s.t.Fatal(err)
	}
	return n
}

func (s *transcript) list(key string) []string {
	return slices.DeleteFunc(strings.Split(s.args[key], ","), func(item string) bool { return item == "" || item == "none" })
}

func (s *transcript) task(text string) Task {
	subtopology, partition, _ := strings.Cut(text, "_")
	return Task{Subtopology: subtopology, Partition: int32(s.number(partition))}
}

func (s *transcript) partition(text string) protocol.TopicPartition {
	topic, partition, _ := strings.Cut(text, "-")
	return protocol.TopicPartition{Topic: topic, Partition: int32(s.number(partition))}
}

func (s *transcript) runEffects() {
	if s.args["effects"] != "later" {
		s.RunEffects()
	}
	for _, call := range s.calls {
		s.printf("cluster: %s", call)
	}
	s.calls = nil
}

func (s *transcript) run(command, input string) {
	switch command {
	case "topology": // NAME, with the text below. A join takes v1 by default.
		s.topologies[s.names[0]] = input
	case "topics": // NAME=PARTITIONS; 0 deletes.
		for _, name := range slices.Sorted(maps.Keys(s.args)) {
			if s.Cluster.SetTopic(name, int32(s.number(s.args[name]))); s.args[name] == "0" {
				s.Cluster.DeleteTopic(name)
			}
		}
	case "set":
		for key, value := range s.args {
			s.Cluster.Set("group.streams."+key, value)
		}
	case "log": // PARTITION=END, or PARTITION=(END,COMMITTED).
		for name := range s.args {
			extent := Extent{End: protocol.Offset(s.number(s.list(name)[0]))}
			if offsets := s.list(name); len(offsets) > 1 {
				extent.Committed, extent.CommittedAt = protocol.Offset(s.number(offsets[1])), s.Now
			}
			s.logs[s.partition(name)] = extent
		}
	case "faults": // Each replaces the last.
		s.broken, s.denied, s.unreachable = map[string]bool{}, map[string]bool{}, slices.Contains(s.names, "unreachable")
		for _, topic := range s.list("broken") {
			s.broken[topic] = true
		}
		for _, right := range s.list("deny") {
			s.denied[strings.Replace(right, ":", " ", 1)] = true
		}
	case "join", "beat", "ack", "leave": // An ack reports the last assignment as applied.
		for _, name := range s.names {
			s.printf("%s: %s", name, s.heartbeat(command, name))
			s.runEffects()
		}
	case "settle":
		s.settle()
		s.describe()
	case "advance": // DURATION, while the members in alive= keep heartbeating.
		d, err := time.ParseDuration(s.names[0])
		if err != nil {
			s.t.Fatal(err)
		}
		for ; d > 0; d -= time.Second {
			s.Advance(min(d, time.Second))
			s.RunEffects()
			for _, name := range s.list("alive") {
				s.heartbeat("beat", name)
			}
		}
	case "failover":
		s.failOver(s.t, len(s.Log), true)
	case "delete":
		s.Do((*Group).Delete)
		s.Compact(len(s.Log), true)
		s.printf("exists %t, %d records left", s.Group().Exists(), len(s.Log))
	case "commit": // MEMBER epoch=N partitions=(...).
		commit := membership.Commit{MemberID: s.names[0], Epoch: int32(s.number(s.args["epoch"])), Legacy: s.args["legacy"] != ""}
		for _, name := range s.list("partitions") {
			commit.Partitions = append(commit.Partitions, s.partition(name))
		}
		s.printf("commit: %s; fetch: %s", codeName(s.Group().CheckCommit(nil, commit)), codeName(s.Group().CheckFetch(commit.MemberID, commit.Epoch)))
	case "describe":
		s.describe()
	case "overview":
		s.overview()
	case "timeline":
		s.timeline()
	default:
		s.t.Fatalf("unknown command %q", command)
	}
}

func codeName(err error) string {
	if coded, ok := errors.AsType[*kerr.Error](err); ok {
		return coded.Message
	}
	return "ok"
}

func (s *transcript) heartbeat(command, name string) string {
	if command == "join" {
		s.threads[name] = &talker{thread: thread{
			id: name, process: cmp.Or(s.args["process"], name), instance: s.args["instance"],
			topology: s.topologies[cmp.Or(s.args["topology"], "v1")],
		}}
	}
	c := s.threads[name]
	if c == nil {
		c = &talker{thread: thread{id: name, instance: s.args["instance"], epoch: 1}}
	}
	req := c.request()
	switch command {
	case "ack":
		c.owned = c.told
		report(req, c.owned)
	case "leave":
		req = (&thread{id: c.id, instance: c.instance, epoch: leaveEpoch}).request()
	}
	s.amend(req)

	resp, err := s.send(req)
	if err != nil {
		return fmt.Sprintf("%s: %v", codeName(err), err)
	}
	if s.args["reply"] == "lost" {
		return "(lost) " + showResponse(resp)
	}
	c.epoch, c.endpointEpoch = resp.MemberEpoch, resp.EndpointInformationEpoch
	if resp.ActiveTasks != nil {
		c.told = assignedBy(resp)
	}
	return showResponse(resp)
}

func (s *transcript) amend(req *request) {
	for key, value := range s.args {
		switch key {
		case "epoch":
			req.MemberEpoch = int32(s.number(value))
		case "version":
			req.Version = int16(s.number(value))
		case "topology-epoch":
			req.Topology.Epoch = int32(s.number(value))
		case "rack":
			req.RackID = &value
		case "endpoint":
			req.UserEndpoint = &kmsg.StreamsGroupHeartbeatRequestUserEndpoint{Host: value, Port: 80}
		case "shutdown":
			req.ShutdownApplication = true
		case "tags":
			for _, tag := range s.list(key) {
				req.ClientTags = append(req.ClientTags, kmsg.StreamsGroupHeartbeatRequestClientTag{Key: tag, Value: "x"})
			}
		case "active":
			var tasks []Task
			for _, name := range s.list(key) {
				tasks = append(tasks, s.task(name))
			}
			report(req, roles{Active: newTaskSet(tasks)})
		case "offsets":
			positions := map[Task]int64{}
			for _, item := range s.list(key) {
				task, position, _ := strings.Cut(item, ":")
				positions[s.task(task)] = s.number(position)
			}
			reportOffsets(req, positions)
		}
	}
}

func showResponse(resp *response) string {
	text := fmt.Sprintf("epoch %d, next in %d ms", resp.MemberEpoch, resp.HeartbeatIntervalMillis)
	if resp.ActiveTasks != nil {
		text += fmt.Sprint(", ", assignedBy(resp))
	}
	if resp.TaskOffsetIntervalMillis == 1000 {
		text += ", offsets every second"
	}
	for _, status := range resp.Status {
		text += fmt.Sprintf("\n  status %d: %s", status.StatusCode, status.StatusDetail)
	}
	if resp.PartitionsByUserEndpoint != nil {
		text += fmt.Sprintf("\n  endpoints at %d:", resp.EndpointInformationEpoch)
	}
	for _, entry := range resp.PartitionsByUserEndpoint {
		text += " " + entry.UserEndpoint.Host
		for _, topic := range entry.ActivePartitions {
			text += fmt.Sprintf(" %s%v", topic.Topic, topic.Partitions)
		}
		for _, topic := range entry.StandbyPartitions {
			text += fmt.Sprintf(" (%s%v)", topic.Topic, topic.Partitions)
		}
	}
	return text
}

// settle lets every running member acknowledge until nothing more is written.
func (s *transcript) settle() {
	for quiet := 0; quiet < 3; quiet++ {
		written := len(s.Log)
		for _, m := range s.Group().sortedMembers() {
			if !m.departed() {
				s.heartbeat("ack", m.id)
			}
			s.RunEffects()
		}
		if len(s.Log) != written {
			quiet = 0
		}
	}
}

func (s *transcript) describe() {
	s.Do(func(g *Group, op *membership.Op) {
		d := g.Describe(op)
		s.printf("%s at epochs %d/%d", d.State, d.Epoch, d.AssignmentEpoch)
		for _, m := range d.Members {
			has, due := m.Assignment, m.TargetAssignment
			assigned := roles{tasksFromWire(has.ActiveTasks), tasksFromWire(has.StandbyTasks), tasksFromWire(has.WarmupTasks)}
			target := roles{tasksFromWire(due.ActiveTasks), tasksFromWire(due.StandbyTasks), tasksFromWire(due.WarmupTasks)}
			if assigned.equal(target) {
				s.printf("  %s at %d: %v", m.MemberID, m.MemberEpoch, assigned)
			} else {
				s.printf("  %s at %d: %v, due %v", m.MemberID, m.MemberEpoch, assigned, target)
			}
		}
	})
}

func (s *transcript) takeOverview() (app *Overview) {
	s.Do(func(g *Group, op *membership.Op) {
		app = g.Overview(op, s.MeasureLogs(s.t.Context(), "", g.Changelogs()))
	})
	return app
}

func (s *transcript) overview() {
	app := s.takeOverview()
	s.printf("%s, moving %t, refused %t, left behind %v", app.State, app.Moving, app.Refusal != nil, app.LeftBehind)
	for _, p := range app.Problems {
		s.printf("problem %s %v", p.Kind, p.Topics)
	}
	for _, v := range app.Versions {
		tasks := map[string]int32{}
		for _, sub := range v.Subtopologies {
			if sub.Tasks > 0 {
				tasks[sub.ID] = sub.Tasks
			}
		}
		s.printf("version %.8s: current %t, %d members, tasks %v, %d changes", v.Version, v.Current, v.Members, tasks, len(v.Changes))
	}
	for _, instance := range app.Instances {
		for _, m := range instance.Members {
			for _, t := range m.Tasks {
				line := fmt.Sprintf("%s %s %s_%d, lag %d of %d", m.ID, t.Role, t.Subtopology, t.Partition, t.StateLag, t.StateSize)
				if t.MovingTo != "" {
					line += ", moving to " + t.MovingTo
				}
				if p := t.Progress; p != nil {
					line += fmt.Sprintf(", queued %t, %v left", p.Queued, (time.Duration(p.RemainingMs) * time.Millisecond).Round(time.Second))
				}
				s.printf("%s (%s)", line, t.Reason)
			}
		}
	}
}

func (s *transcript) timeline() {
	for _, r := range s.takeOverview().Rebalances {
		end := "now"
		if !r.Ended.IsZero() {
			end = r.Ended.Sub(s.start).String()
		}
		s.printf("%v to %s: %s", r.Started.Sub(s.start), end, strings.Join(r.Causes, "; "))
		for _, move := range r.Moves {
			s.printf("  %s from %q to %q: %s", move.Task, move.From, move.To, move.Reason)
		}
	}
}
