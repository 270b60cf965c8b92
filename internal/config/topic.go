package config

import (
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	unlimited = "9223372036854775807"
	maxInt32  = "2147483647"
	minute    = 60_000
	hour      = 60 * minute
)

func topic[T any](name string, f format[T], fallback, doc string, options ...option) Key[T] {
	return declare(Topic, name, f, fallback, doc, options...)
}

// Topic settings. Times stay in milliseconds, the unit of record timestamps.
var (
	CleanupPolicy = topic("cleanup.policy", listOf("compact", "delete"), "delete",
		"Whether old records are deleted, compacted, both or neither.", from("log.cleanup.policy"))
	CompressionType = topic("compression.type", oneOf("producer", "uncompressed", "gzip", "snappy", "lz4", "zstd"), "producer",
		"The codec that batches are stored in; `producer` keeps the one they came in.", from("compression.type"))
	GzipLevel = topic("compression.gzip.level", gzipLevel(), "-1",
		"The level used when the broker compresses with gzip.", from("compression.gzip.level"))
	LZ4Level = topic("compression.lz4.level", between(1, 17), "9",
		"The level used when the broker compresses with lz4.", from("compression.lz4.level"))
	ZstdLevel = topic("compression.zstd.level", between(-131072, 22), "3",
		"The level used when the broker compresses with zstd.", from("compression.zstd.level"))
	DeleteRetentionMs = topic("delete.retention.ms", long(0), "86400000",
		"How long compaction keeps a tombstone.", from("log.cleaner.delete.retention.ms"))
	FileDeleteDelayMs = topic("file.delete.delay.ms", long(0), "60000",
		"Always met: a deleted segment's file goes as soon as no fetch is reading it.", from("log.segment.delete.delay.ms"))
	FlushMessages = topic("flush.messages", long(1), "1",
		"Sync the log after this many records. With 1 every write is on disk before it is acknowledged or read; any more opts out of that. If only `flush.ms` is set, above 0, there is no such count.", from("log.flush.interval.messages"))
	FlushMs = topic("flush.ms", long(0), unlimited,
		"Sync the log once a record has been unsynced this long. Setting it opts out of syncing every write, unless `flush.messages` is set to 1.",
		fromUnit("log.flush.interval.ms", 1, null), from("log.flush.scheduler.interval.ms"))
	IndexIntervalBytes = topic("index.interval.bytes", integer(0), "4096",
		"Bytes of log between index entries.", from("log.index.interval.bytes"))
	MaxCompactionLagMs = topic("max.compaction.lag.ms", long(1), unlimited,
		"The longest that a record stays uncompacted.", from("log.cleaner.max.compaction.lag.ms"))
	MinCompactionLagMs = topic("min.compaction.lag.ms", long(0), "0",
		"The least time that a record stays uncompacted.", from("log.cleaner.min.compaction.lag.ms"))
	MaxMessageBytes = topic("max.message.bytes", integer(0), "1048588",
		"The largest batch, as sent or stored.", from("message.max.bytes"))
	MaxDecompressedBytes = topic("max.decompressed.message.bytes", between(1, math.MaxInt32-8), "268435456",
		"The largest record that a compressed batch may hold. A whole batch may inflate to 256 MiB.", from("max.decompressed.message.bytes"))
	TimestampType = topic("message.timestamp.type", oneOf("CreateTime", "LogAppendTime"), "CreateTime",
		"Whether the producer's or the broker's clock stamps records.", from("log.message.timestamp.type"))
	TimestampBeforeMaxMs = topic("message.timestamp.before.max.ms", long(0), unlimited,
		"How far a record's timestamp may lie in the past.", from("log.message.timestamp.before.max.ms"))
	TimestampAfterMaxMs = topic("message.timestamp.after.max.ms", long(0), "3600000",
		"How far a record's timestamp may lie in the future.", from("log.message.timestamp.after.max.ms"))
	MinCleanableDirtyRatio = topic("min.cleanable.dirty.ratio", double(0, 1), "0.5",
		"The uncompacted share of a log at which compaction starts.", from("log.cleaner.min.cleanable.ratio"))
	MinInsyncReplicas = topic("min.insync.replicas", integer(1), "1",
		"The fewest in-sync replicas that can commit a write. Unless set, it is 2 for a topic of three replicas or more.", shared, from("min.insync.replicas"))
	RetentionBytes = topic("retention.bytes", long(math.MinInt64), "-1",
		"The size above which a partition's oldest segments are deleted; -1 for no limit.", from("log.retention.bytes"))
	RetentionMs = topic("retention.ms", long(-1), "604800000",
		"The age at which segments are deleted; -1 for no limit.", fromUnit("log.retention.ms", 1, null),
		fromUnit("log.retention.minutes", minute, null), fromUnit("log.retention.hours", hour, "168"))
	SegmentBytes = topic("segment.bytes", integer(1<<20), "1073741824",
		"The size at which a new segment starts.", from("log.segment.bytes"))
	InternalSegmentBytes = topic("internal.segment.bytes", integer(1), null,
		"Overrides `segment.bytes` without its lower limit, for tests.", hidden)
	SegmentMs = topic("segment.ms", long(1), "604800000",
		"The span of timestamps after which a new segment starts.",
		fromUnit("log.roll.ms", 1, null), fromUnit("log.roll.hours", hour, "168"))
	UncleanLeaderElection = topic("unclean.leader.election.enable", boolean(), "false",
		"Whether a replica that may lack committed records can become leader.", shared, from("unclean.leader.election.enable"))
	LeaderThrottledReplicas = topic("leader.replication.throttled.replicas", replicaList(), "",
		"The `partition:broker` pairs, or `*`, whose catch-up is throttled at the leader.")
	FollowerThrottledReplicas = topic("follower.replication.throttled.replicas", replicaList(), "",
		"The `partition:broker` pairs, or `*`, whose catch-up is throttled at the follower.")

	remoteStorageEnable = topic("remote.storage.enable", boolean(), "false", "Only `false`: there is no tiered storage.")
)

// Kafka's other topic settings, which tools copy between clusters.
var (
	_ = topic("errors.deadletterqueue.group.enable", boolean(), "false", "", inert)
	_ = topic("local.retention.bytes", long(-2), "-2", "", inert, from("log.local.retention.bytes"))
	_ = topic("local.retention.ms", long(-2), "-2", "", inert, from("log.local.retention.ms"))
	_ = topic("preallocate", boolean(), "false", "", inert, from("log.preallocate"))
	_ = topic("remote.copy.lag.bytes", long(-1), "-1", "", inert, from("log.remote.copy.lag.bytes"))
	_ = topic("remote.copy.lag.ms", long(-1), "0", "", inert, from("log.remote.copy.lag.ms"))
	_ = topic("remote.log.copy.disable", boolean(), "false", "", inert)
	_ = topic("remote.log.delete.on.disable", boolean(), "false", "", inert)
	_ = topic("segment.index.bytes", integer(4), "10485760", "", inert, from("log.index.size.max.bytes"))
	_ = topic("segment.jitter.ms", long(0), "0", "", inert,
		fromUnit("log.roll.jitter.ms", 1, null), fromUnit("log.roll.jitter.hours", hour, "0"))
)

func gzipLevel() format[int32] {
	level := between(-1, 9)
	return format[int32]{level.kind, func(text string) (int32, error) {
		n, err := level.parse(text)
		if err != nil || n == 0 {
			return 0, errors.New("expected a level from 1 to 9, or -1")
		}
		return n, nil
	}}
}

func replicaList() format[[]string] {
	return format[[]string]{kmsg.ConfigTypeList, func(text string) ([]string, error) {
		items := splitList(text)
		if len(items) == 1 && items[0] == "*" {
			return items, nil
		}
		for _, item := range items {
			partition, node, _ := strings.Cut(item, ":")
			_, badPartition := strconv.ParseUint(partition, 10, 31)
			_, badNode := strconv.ParseUint(node, 10, 31)
			if badPartition != nil || badNode != nil {
				return nil, errors.New("expected partition:broker pairs, or * alone")
			}
		}
		return items, nil
	}}
}

// checkTopic applies the rules that span topic settings.
func checkTopic(v *Values) error {
	if remoteStorageEnable.Get(v) {
		return errors.New("remote.storage.enable is true, but Millrace has no tiered storage; leave it false")
	}
	if least, most := MinCompactionLagMs.Get(v), MaxCompactionLagMs.Get(v); least > most {
		return fmt.Errorf("min.compaction.lag.ms (%d) is above max.compaction.lag.ms (%d); lower it", least, most)
	}
	return nil
}

// SyncSetting is the broker setting that says whether topics sync every write.
const SyncSetting = "log.flush.interval.messages"

// SyncValue returns the value of SyncSetting that turns syncing on or off.
func SyncValue(sync bool) string {
	if sync {
		return "1"
	}
	return unlimited
}
