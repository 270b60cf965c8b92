package config

import (
	"fmt"
	"time"
)

// group declares a group setting and the broker setting that is its default.
func group[T any](name string, f format[T], fallback, doc string, options ...option) Key[T] {
	return declare(Group, name, f, fallback, doc, append(options, from("group."+name))...)
}

// Group settings. Each has a broker setting of the same name after "group.".
var (
	StreamsSessionTimeout = group("streams.session.timeout.ms", millis(integer(1)), "45000",
		"How long a silent member stays in its group.")
	StreamsTakeoverGrace = group("streams.takeover.grace.ms", millis(integer(0)), "1500",
		"How long an instance whose connections have closed keeps its tasks; 0 waits for the session timeout.", hidden)
	StreamsHeartbeatInterval = group("streams.heartbeat.interval.ms", millis(integer(1)), "500",
		"The pace of heartbeats, and so of each step of a rebalance.")
	StreamsStandbyReplicas = group("streams.num.standby.replicas", integer(0), "0",
		"Standby copies of each stateful task.")
	StreamsInitialRebalanceDelay = group("streams.initial.rebalance.delay.ms", millis(integer(0)), "3000",
		"The longest wait before a first assignment. Unless set, it ends once the processes known to hold state are back.")
	StreamsAssignmentInterval = group("streams.assignment.interval.ms", millis(integer(0)), "0",
		"The least time between assignments.")
	StreamsRackAwareTags = group("streams.rack.aware.assignment.tags", listOf(), "",
		"The client tags over whose values standbys are spread.")
	StreamsTaskOffsetInterval = group("streams.task.offset.interval.ms", millis(integer(1)), "5000",
		"How often members report task offsets. Unless set, it is 1 s during a move.", hidden)
	StreamsWarmupReplicas = group("streams.num.warmup.replicas", integer(0), "2",
		"How many tasks warm up at once; 0 moves tasks without warming them.", hidden)
	StreamsAcceptableRecoveryLag = group("streams.acceptable.recovery.lag", long(0), "10000",
		"The lag, in changelog records, within which a copy of a task counts as warm.", hidden)
	StreamsLoadWindow = group("streams.load.window.ms", millis(integer(0)), "300000",
		"How long tasks' input is measured before they are placed by it; 0 only counts them, and gives no advice on size.", hidden)
	StreamsAssignorName = declare(Group, "streams.assignor.name", oneOf("optimal", "sticky"), null,
		"The group's assignor. Unless set, it is the first of `group.streams.assignors`.")

	ConsumerSessionTimeout = group("consumer.session.timeout.ms", millis(integer(1)), "45000",
		"How long a silent member stays in its group.")
	ConsumerHeartbeatInterval = group("consumer.heartbeat.interval.ms", millis(integer(1)), "500",
		"The pace of heartbeats, and so of each step of a rebalance.")
	ConsumerAssignmentInterval = group("consumer.assignment.interval.ms", millis(integer(0)), "0",
		"The least time between assignments.")

	_ = group("streams.assignor.offload.enable", boolean(), "true", "", hidden, inert)
	_ = group("consumer.assignor.offload.enable", boolean(), "true", "", hidden, inert)
)

// limit holds a group setting between two broker settings; one may be absent.
type limit func(v *Values) error

func limited[N int32 | time.Duration](key Key[N], f format[N], lowName, low, highName, high string) limit {
	var lowest, highest Key[N]
	if lowName != "" {
		lowest = broker(lowName, f, low, fmt.Sprintf("The lowest `%s` that a group may set.", key.Name()))
	}
	if highName != "" {
		highest = broker(highName, f, high, fmt.Sprintf("The highest `%s` that a group may set.", key.Name()))
	}
	return func(v *Values) error {
		// The operator's own default needs no leave from the operator's limits.
		text, source := v.resolve(key.def)
		if source != GroupOverride {
			return nil
		}
		side, bound := "", lowest
		if lowName != "" && key.Get(v) < lowest.Get(v) {
			side = "below"
		} else if highName != "" && key.Get(v) > highest.Get(v) {
			side, bound = "above", highest
		} else {
			return nil
		}
		boundText, _ := v.resolve(bound.def)
		return fmt.Errorf("%s=%s is %s the broker's %s=%s; change one of them", key.Name(), text, side, bound.Name(), boundText)
	}
}

var groupLimits = []limit{
	limited(StreamsSessionTimeout, millis(integer(1)), "group.streams.min.session.timeout.ms", "45000", "group.streams.max.session.timeout.ms", "60000"),
	limited(StreamsHeartbeatInterval, millis(integer(1)), "group.streams.min.heartbeat.interval.ms", "500", "group.streams.max.heartbeat.interval.ms", "15000"),
	limited(StreamsAssignmentInterval, millis(integer(0)), "group.streams.min.assignment.interval.ms", "0", "group.streams.max.assignment.interval.ms", "15000"),
	limited(StreamsTaskOffsetInterval, millis(integer(1)), "group.streams.min.task.offset.interval.ms", "1000", "", ""),
	limited(StreamsStandbyReplicas, integer(0), "", "", "group.streams.max.standby.replicas", "2"),
	limited(StreamsWarmupReplicas, integer(0), "", "", "group.streams.max.warmup.replicas", "20"),
	limited(ConsumerSessionTimeout, millis(integer(1)), "group.consumer.min.session.timeout.ms", "45000", "group.consumer.max.session.timeout.ms", "60000"),
	limited(ConsumerHeartbeatInterval, millis(integer(1)), "group.consumer.min.heartbeat.interval.ms", "500", "group.consumer.max.heartbeat.interval.ms", "15000"),
	limited(ConsumerAssignmentInterval, millis(integer(0)), "group.consumer.min.assignment.interval.ms", "0", "group.consumer.max.assignment.interval.ms", "15000"),
}

// checkGroup applies the rules that span group settings.
func checkGroup(v *Values) error {
	for _, check := range groupLimits {
		if err := check(v); err != nil {
			return err
		}
	}
	if StreamsHeartbeatInterval.IsSet(v) {
		if err := checkPace(v, StreamsHeartbeatInterval, StreamsSessionTimeout); err != nil {
			return err
		}
	}
	return checkPace(v, ConsumerHeartbeatInterval, ConsumerSessionTimeout)
}

func checkPace(v *Values, heartbeat, session Key[time.Duration]) error {
	if heartbeat.Get(v) < session.Get(v) {
		return nil
	}
	return fmt.Errorf("%s (%v) is not below %s (%v), so every member would expire; lower it",
		heartbeat.Name(), heartbeat.Get(v), session.Name(), session.Get(v))
}
