package streams

import (
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/auth"
	"github.com/millrace-io/millrace/internal/streams/topology"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// The member epochs that ask for something.
const (
	joinEpoch        = 0
	leaveEpoch       = -1
	staticLeaveEpoch = -2
)

// maxMemberBytes bounds the ids, endpoint and tags that are stored for a member.
const maxMemberBytes = 16 << 10

// Caller is the origin of a heartbeat.
type Caller struct {
	auth.Caller
	ClientID   string
	Connection Connection
	// Allowed is called only while the heartbeat is being handled.
	Allowed func(auth.Operation, auth.Resource) bool
}

// Heartbeat is a request that has passed the checks that need no state.
type Heartbeat struct {
	*kmsg.StreamsGroupHeartbeatRequest
	caller Caller
	// Resumes is set if the group has committed offsets.
	Resumes bool
	// Describable is set if the member can send its processor graph, and it would be kept.
	Describable bool
	// Holding answers an Inquiry: whether each topic holds state or unread records.
	// A topic that could not be read is absent.
	Holding map[string]bool

	topology *topology.Topology // Set on a join.
	version  topology.Version
	// Each of these is nil if the request does not report it.
	owned           *roles
	tags            map[string]string
	positions, ends map[Task]int64
}

// Joins reports whether the heartbeat may create its group.
func (h *Heartbeat) Joins() bool { return h.MemberEpoch == joinEpoch }

func invalid(format string, args ...any) error {
	return protocol.Errorf(kerr.InvalidRequest, format, args...)
}

// ParseHeartbeat checks a request and does the work that need not hold up the
// coordinator.
func ParseHeartbeat(req *kmsg.StreamsGroupHeartbeatRequest, caller Caller) (*Heartbeat, error) {
	if err := checkNames(req); err != nil {
		return nil, err
	}
	h := &Heartbeat{StreamsGroupHeartbeatRequest: req, caller: caller}
	lists := 0
	for _, list := range [...][]kmsg.TaskIDs{req.ActiveTasks, req.StandbyTasks, req.WarmupTasks} {
		if list != nil {
			lists++
		}
	}
	var err error
	switch {
	case h.Joins() && req.RebalanceTimeoutMillis == -1:
		return nil, invalid("a join needs RebalanceTimeoutMs")
	case h.Joins() && (lists < 3 || len(req.ActiveTasks)+len(req.StandbyTasks)+len(req.WarmupTasks) > 0):
		return nil, invalid("a join needs empty ActiveTasks, StandbyTasks and WarmupTasks")
	case h.Joins() && req.Topology == nil:
		return nil, invalid("a join needs Topology")
	case h.Joins():
		if h.topology, err = topology.FromWire(req.Topology); err != nil {
			return nil, err
		}
		h.version = h.topology.Version()
	case req.MemberEpoch == staticLeaveEpoch && req.InstanceID == nil:
		return nil, invalid("member epoch -2 is for static members; send InstanceId, or leave with -1")
	case req.MemberEpoch < staticLeaveEpoch:
		return nil, invalid("member epoch %d means nothing; send -2 or more", req.MemberEpoch)
	case lists%3 != 0:
		return nil, invalid("some task lists are null; send ActiveTasks, StandbyTasks and WarmupTasks together")
	case req.Topology != nil:
		return nil, invalid("only a join may carry Topology; send it with member epoch 0")
	}

	if lists > 0 {
		h.owned = &roles{tasksFromWire(req.ActiveTasks), tasksFromWire(req.StandbyTasks), tasksFromWire(req.WarmupTasks)}
	}
	if h.tags, err = parseTags(req.ClientTags); err != nil {
		return nil, err
	}
	if h.positions, err = parseOffsets("TaskOffsets", req.TaskOffsets); err != nil {
		return nil, err
	}
	if h.ends, err = parseOffsets("TaskEndOffsets", req.TaskEndOffsets); err != nil {
		return nil, err
	}
	return h, nil
}

func checkNames(req *kmsg.StreamsGroupHeartbeatRequest) error {
	bytes := len(req.MemberID)
	for _, field := range [...]struct {
		name  string
		value *string
	}{{"MemberId", &req.MemberID}, {"GroupId", &req.Group}, {"InstanceId", req.InstanceID}, {"RackId", req.RackID}} {
		if field.value != nil && strings.TrimSpace(*field.value) == "" {
			return invalid("%s is blank; send a value", field.name)
		}
	}
	for _, value := range [...]*string{req.InstanceID, req.RackID, req.ProcessID} {
		if value != nil {
			bytes += len(*value)
		}
	}
	if req.UserEndpoint != nil {
		bytes += len(req.UserEndpoint.Host)
	}
	for _, tag := range req.ClientTags {
		bytes += len(tag.Key) + len(tag.Value)
	}
	if bytes > maxMemberBytes {
		return invalid("the member's ids, endpoint and tags take %d bytes and the limit is %d; shorten them", bytes, maxMemberBytes)
	}
	return nil
}

func parseTags(wire []kmsg.StreamsGroupHeartbeatRequestClientTag) (map[string]string, error) {
	if wire == nil {
		return nil, nil
	}
	tags := make(map[string]string)
	for _, tag := range wire {
		if _, repeated := tags[tag.Key]; repeated {
			return nil, invalid("client tag %q is given twice; give it once", tag.Key)
		}
		tags[tag.Key] = tag.Value
	}
	return tags, nil
}

// parseOffsets does not check the ids against the topology: a build that was
// rolled back reports the state that its successor left on disk.
func parseOffsets(field string, wire []kmsg.TaskOffset) (map[Task]int64, error) {
	if wire == nil {
		return nil, nil
	}
	if len(wire) > topology.MaxTasks {
		return nil, invalid("%s has %d tasks and the limit is %d; clean the state directory", field, len(wire), topology.MaxTasks)
	}
	offsets := make(map[Task]int64, len(wire))
	for _, entry := range wire {
		task := Task{Subtopology: entry.SubtopologyID, Partition: entry.Partition}
		if _, repeated := offsets[task]; repeated {
			return nil, invalid("%s has task %q twice; report it once", field, task.String())
		}
		offsets[task] = entry.Offset
	}
	return offsets, nil
}
