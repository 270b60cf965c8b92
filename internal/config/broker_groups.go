package config

// maxMembers is far above real use. Kafka's default is no limit, which lets one
// looping client fill the coordinator's memory.
const maxMembers = "100000"

// The settings of the group coordinator.
var (
	GroupProtocols = broker("group.coordinator.rebalance.protocols", listOf("classic", "consumer", "streams", "share"),
		"classic,consumer,streams", "The membership protocols that are served. `classic` always is, and `share` never.")

	GroupInitialRebalanceDelay = broker("group.initial.rebalance.delay.ms", millis(integer(0)), "3000",
		"How long an empty classic group waits for more members before its first rebalance.")
	GroupMinSessionTimeout = broker("group.min.session.timeout.ms", millis(integer(0)), "6000",
		"The shortest session that a member of a classic group may ask for.")
	GroupMaxSessionTimeout = broker("group.max.session.timeout.ms", millis(integer(0)), "1800000",
		"The longest session that a member of a classic group may ask for.")
	GroupMaxSize = broker("group.max.size", integer(1), maxMembers, "The most members in a classic group.")

	ConsumerMaxSize   = broker("group.consumer.max.size", integer(1), maxMembers, "The most members in a consumer group.")
	ConsumerAssignors = broker("group.consumer.assignors", listOf("uniform", "range"), "uniform,range",
		"The assignors that consumers may ask for. The first is the default.")

	OffsetMetadataMaxBytes = broker("offset.metadata.max.bytes", integer(0), "4096",
		"The longest text that may be committed with an offset.")
	OffsetsCommitTimeout = broker("offsets.commit.timeout.ms", millis(integer(1)), "5000",
		"How long a request waits for a group's records to be replicated.")
	OffsetsRetentionMinutes = broker("offsets.retention.minutes", integer(1), "10080",
		"How long offsets are kept once nobody reads their topic.")
	OffsetsRetentionCheckInterval = broker("offsets.retention.check.interval.ms", millis(long(1)), "600000",
		"How often expired offsets and groups are removed.")
)
