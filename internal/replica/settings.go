package replica

import (
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/millrace-io/millrace/internal/cluster/metadata"
	"github.com/millrace-io/millrace/internal/config"
	"github.com/millrace-io/millrace/internal/storage/commitlog"
	"github.com/millrace-io/millrace/internal/wire/batch"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// brokerSettings holds the broker's settings, parsed once rather than by each request.
type brokerSettings struct {
	values        *config.Values
	fetchMaxBytes int
	sessionSlots  int
	rackAware     bool
	maxLag        time.Duration
	leaderRate    int64
	followerRate  int64
	arrivalRate   int64
	balancing     bool
	replaced      chan struct{} // Closed when newer settings are in force.
}

func newBrokerSettings(v *config.Values) *brokerSettings {
	return &brokerSettings{
		values:        v,
		fetchMaxBytes: int(config.FetchMaxBytes.Get(v)),
		sessionSlots:  int(config.FetchSessionSlots.Get(v)),
		rackAware:     config.ReplicaSelector.Get(v) == config.RackAwareSelector,
		maxLag:        config.ReplicaLagTimeMax.Get(v),
		leaderRate:    config.LeaderThrottledRate.Get(v),
		followerRate:  config.FollowerThrottledRate.Get(v),
		arrivalRate:   config.BalanceRate.Get(v),
		balancing:     config.BalanceEnable.Get(v),
		replaced:      make(chan struct{}),
	}
}

// topicSettings is what a topic's settings mean for its partitions.
type topicSettings struct {
	rules         batch.Rules
	log           commitlog.Config
	minISR        int
	durable       bool // Every write is synced.
	flushMessages protocol.Offset
	flushAfter    time.Duration

	leaderThrottled, followerThrottled replicaList
}

// lazySettings parses a topic's settings on first use, which most topics of a
// node that has just started have yet to see.
type lazySettings struct {
	once   sync.Once
	values *config.Values
	copy   metadata.Copy
	parsed *topicSettings
}

func (s *lazySettings) get() *topicSettings {
	s.once.Do(func() {
		s.parsed = newTopicSettings(s.values)
		s.parsed.log.FirstOwnEpoch = s.copy.FirstOwnEpoch()
		// A copy starts where its source does, and keeps all that it has if that is lost.
		if s.copy.Phase == metadata.Copying {
			s.parsed.log.RetentionMs, s.parsed.log.RetentionBytes = -1, -1
		}
	})
	return s.parsed
}

func newTopicSettings(v *config.Values) *topicSettings {
	policy := config.CleanupPolicy.Get(v)
	s := &topicSettings{
		rules:             batch.DefaultRules(),
		log:               commitlog.DefaultConfig(),
		minISR:            int(config.MinInsyncReplicas.Get(v)),
		flushMessages:     protocol.Offset(config.FlushMessages.Get(v)),
		flushAfter:        protocol.Millis(config.FlushMs.Get(v)),
		leaderThrottled:   config.LeaderThrottledReplicas.Get(v),
		followerThrottled: config.FollowerThrottledReplicas.Get(v),
	}

	s.durable = s.flushMessages == 1

	s.log.SegmentBytes = int64(config.SegmentBytes.Get(v))
	if config.InternalSegmentBytes.IsSet(v) {
		s.log.SegmentBytes = int64(config.InternalSegmentBytes.Get(v))
	}
	s.log.SegmentMs = config.SegmentMs.Get(v)
	s.log.IndexIntervalBytes = int64(config.IndexIntervalBytes.Get(v))
	s.log.Delete = slices.Contains(policy, "delete")
	s.log.Compact = slices.Contains(policy, "compact")
	s.log.RetentionMs = config.RetentionMs.Get(v)
	s.log.RetentionBytes = config.RetentionBytes.Get(v)
	s.log.DeleteRetentionMs = config.DeleteRetentionMs.Get(v)
	s.log.MinCompactionLagMs = config.MinCompactionLagMs.Get(v)
	s.log.MaxCompactionLagMs = config.MaxCompactionLagMs.Get(v)
	s.log.MinCleanableDirtyRatio = config.MinCleanableDirtyRatio.Get(v)
	s.log.ProducerExpirationMs = int64(config.ProducerIDExpirationMs.Get(v))

	s.rules.MaxBytes = int(config.MaxMessageBytes.Get(v))
	s.rules.RequireKeys = s.log.Compact
	s.rules.LogAppendTime = config.TimestampType.Get(v) == "LogAppendTime"
	s.rules.MaxBeforeMs = config.TimestampBeforeMaxMs.Get(v)
	s.rules.MaxAfterMs = config.TimestampAfterMaxMs.Get(v)
	s.rules.Codec, s.rules.Recompress = batch.ParseCodec(config.CompressionType.Get(v))
	switch s.rules.Codec {
	case batch.Gzip:
		s.rules.Level = int(config.GzipLevel.Get(v))
	case batch.LZ4:
		s.rules.Level = int(config.LZ4Level.Get(v))
	case batch.Zstd:
		s.rules.Level = int(config.ZstdLevel.Get(v))
	}
	s.rules.MaxDecompressedBytes = int(config.MaxDecompressedBytes.Get(v))
	return s
}

// replicaList holds partition:broker pairs, or a lone "*".
type replicaList []string

func (l replicaList) has(partition, broker int32) bool {
	return len(l) > 0 && (l[0] == "*" || slices.Contains(l, strconv.Itoa(int(partition))+":"+strconv.Itoa(int(broker))))
}
