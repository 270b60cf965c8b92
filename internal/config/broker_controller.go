package config

// The settings of new topics and their leaders. All but auto.create.topics.enable
// are read by the active controller.
var (
	NumPartitions = broker("num.partitions", integer(1), "1",
		"The partitions of a topic created without a count.")
	DefaultReplicationFactor = broker("default.replication.factor", between(1, 32767), "1",
		"The replicas of a topic created without a factor. Unless set, it is the number of registered brokers, at most 3.")
	AutoCreateTopics = broker("auto.create.topics.enable", boolean(), "true",
		"Whether asking for a missing topic's metadata creates it.")
	DeleteTopicEnable = broker("delete.topic.enable", boolean(), "true",
		"Whether topics can be deleted.")
	MaxPartitions = broker("max.partitions", integer(1), "500000",
		"The most partitions in all topics together.", dynamic, shared)
	MaxDescribedPartitions = broker("max.request.partition.size.limit", integer(1), "2000",
		"The most partitions on one page of DescribeTopicPartitions.")
	AutoLeaderRebalance = broker("auto.leader.rebalance.enable", boolean(), "true",
		"Whether leadership returns to preferred replicas by itself.")
	LeaderImbalanceCheckSeconds = broker("leader.imbalance.check.interval.seconds", integer(1), "300",
		"How often leadership returns to preferred replicas.")

	OffsetsTopicPartitions = broker("offsets.topic.num.partitions", integer(1), "50",
		"The partitions that `__consumer_offsets` is created with.")
	OffsetsTopicReplicationFactor = broker("offsets.topic.replication.factor", short(1), "3",
		"The replicas of `__consumer_offsets`. Unless set, they grow with the cluster up to 3.")
	OffsetsTopicSegmentBytes = broker("offsets.topic.segment.bytes", integer(1<<20), "104857600",
		"The `segment.bytes` that `__consumer_offsets` is created with.")
	TransactionTopicPartitions = broker("transaction.state.log.num.partitions", integer(1), "50",
		"The partitions that `__transaction_state` is created with.")
	TransactionTopicReplicationFactor = broker("transaction.state.log.replication.factor", short(1), "3",
		"The replicas of `__transaction_state`. Unless set, they grow with the cluster up to 3.")
	TransactionTopicMinISR = broker("transaction.state.log.min.isr", integer(1), "2",
		"The `min.insync.replicas` of `__transaction_state`. Unless set, it is 1 until there are three replicas.")
	TransactionTopicSegmentBytes = broker("transaction.state.log.segment.bytes", integer(1<<20), "104857600",
		"The `segment.bytes` that `__transaction_state` is created with.")
)

// The limits on what else the controller stores.
var (
	MaxACLs        = broker("max.acls", integer(0), "100000", "The most ACLs in the cluster.", dynamic, shared)
	MaxCredentials = broker("max.scram.credentials", integer(0), "100000", "The most SCRAM credentials in the cluster.", dynamic, shared)
)
