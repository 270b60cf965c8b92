package config

// The settings that decide how soon a cluster notices a silent node. A node
// whose port refuses connections is noticed at once, whatever they say.
var (
	BrokerHeartbeatInterval = broker("broker.heartbeat.interval.ms", millis(integer(1)), "500",
		"How often a broker renews its lease with the controller.")
	BrokerSessionTimeout = broker("broker.session.timeout.ms", millis(integer(1)), "6000",
		"How long a broker may stay silent before it is fenced and its partitions get new leaders.")
	InitialRegistrationTimeout = broker("initial.broker.registration.timeout.ms", millis(integer(1)), "60000",
		"How long a starting broker waits for the quorum, and then to be registered, before it gives up.")
	ControlledShutdown = broker("controlled.shutdown.enable", boolean(), "true",
		"Whether a stopping broker first hands over the partitions that it leads.")
	LogDirFailureTimeout = broker("log.dir.failure.timeout.ms", millis(long(1)), "30000",
		"How long a broker goes on when it cannot tell the controller that its data directory has failed.")
	QuorumElectionTimeout = broker("controller.quorum.election.timeout.ms", millis(integer(10)), "1000",
		"Voters elect a new controller when the old one has been silent for between one and two of these.")
	MetadataSnapshotBytes = broker("metadata.log.max.record.bytes.between.snapshots", long(1), "4194304",
		"How much the metadata log grows before a snapshot replaces it. It always grows by the size of the last snapshot.")
)
