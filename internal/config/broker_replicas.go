package config

// RackAwareSelector is the value of ReplicaSelector that lets consumers read
// from a follower in their rack.
const RackAwareSelector = "org.apache.kafka.common.replica.RackAwareReplicaSelector"

// The settings of fetches.
var (
	FetchMaxBytes = broker("fetch.max.bytes", integer(1024), "57671680",
		"The most bytes of records in one fetch response, bar a first batch that is larger.")
	FetchSessionSlots = broker("max.incremental.fetch.session.cache.slots", integer(0), "1000",
		"The most fetch sessions that consumers may hold. Followers always get one.")
	ReplicaSelector = broker("replica.selector.class", oneOf("", RackAwareSelector), null,
		"Set to Kafka's `RackAwareReplicaSelector` to send consumers to an in-sync replica in their `client.rack`.")
)

// The settings of replication.
var (
	ReplicaLagTimeMax = broker("replica.lag.time.max.ms", millis(long(2)), "30000",
		"How long a follower may stay behind before it leaves the in-sync set.")
	ReplicaFetchers = broker("num.replica.fetchers", between(1, 16), "1",
		"The connections over which this broker follows each other broker.")
	ReplicaFetchWait = broker("replica.fetch.wait.max.ms", millis(integer(1)), "500",
		"How long a follower's fetch waits for records.")
	ReplicaFetchBackoff = broker("replica.fetch.backoff.ms", millis(integer(0)), "1000",
		"The longest that a follower waits after a failure. A change of leader ends the wait.")
	ReplicaFetchMinBytes = broker("replica.fetch.min.bytes", integer(1), "1",
		"The fewest bytes that a follower's fetch waits for.")
	ReplicaFetchMaxBytes = broker("replica.fetch.max.bytes", integer(0), "10485760",
		"The most bytes that a follower fetches from one partition at a time, bar a first batch that is larger. Kafka's 1 MiB would let round trips set the pace on a slow link.")
	ReplicaFetchResponseMaxBytes = broker("replica.fetch.response.max.bytes", integer(0), "10485760",
		"The most bytes that a follower fetches at a time, bar a first batch that is larger.")
	ReplicaSocketTimeout = broker("replica.socket.timeout.ms", millis(integer(1)), "30000",
		"How long a follower waits for an overdue answer before it reconnects.")
	LeaderThrottledRate = broker("leader.replication.throttled.rate", long(0), unlimited,
		"Bytes a second sent to followers that are catching up on `leader.replication.throttled.replicas`.", dynamic)
	FollowerThrottledRate = broker("follower.replication.throttled.rate", long(0), unlimited,
		"Bytes a second fetched while catching up on `follower.replication.throttled.replicas`.", dynamic)

	// kafka-reassign-partitions sets and clears this one; a node has one directory.
	logDirsThrottle = broker("replica.alter.log.dirs.io.max.bytes.per.second", long(0), unlimited, "", dynamic, inert)
)

// The settings of the data directory.
var (
	JournalBytes = broker("log.journal.bytes", long(64<<10), "33554432",
		"The most disk space for the journal, through which small writes to many partitions share one sync.")
	ReserveBytes = broker("log.dir.reserve.bytes", long(64<<10), "8388608",
		"Disk space that is set aside so that a node with a full disk can still start, and delete topics.")
	LogDirStallTimeout = broker("log.dir.stall.timeout.ms", millis(long(1)), "15000",
		"How long a call to the disk may take before its replica, or the whole broker, gives up leadership.")
	ScrubInterval = broker("log.scrub.interval.ms", millis(long(1)), "86400000",
		"How often every stored record is read and verified.")
	ScrubRate = broker("log.scrub.bytes.per.second", long(1024), "8388608", "The pace of that reading.", dynamic)
)

// The settings of the work done on logs in the background.
var (
	RetentionCheckInterval = broker("log.retention.check.interval.ms", millis(long(1)), "300000",
		"How often old segments are looked for.")
	CleanerEnable  = broker("log.cleaner.enable", boolean(), "true", "Whether logs are compacted at all.")
	CleanerBackoff = broker("log.cleaner.backoff.ms", millis(long(0)), "15000",
		"How long compaction rests when no log needs it.", dynamic)
	CleanerBufferBytes = broker("log.cleaner.dedupe.buffer.size", long(1<<20), "134217728",
		"The most memory that compaction uses for keys.", dynamic)
	ProducerIDExpirationMs = broker("producer.id.expiration.ms", integer(1), "86400000",
		"How long a partition remembers an idle producer.", dynamic)
	ProducerIDExpirationCheckInterval = broker("producer.id.expiration.check.interval.ms", millis(integer(1)), "600000",
		"How often idle producers are looked for, if more often than old segments.")
)
