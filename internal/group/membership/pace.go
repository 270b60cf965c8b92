package membership

import (
	"time"

	"github.com/millrace-io/millrace/internal/config"
)

// HeartbeatInterval returns a group's pace. A default gives way to a session that
// is too short for it.
func HeartbeatInterval(settings *config.Values, interval, session config.Key[time.Duration]) time.Duration {
	if interval.IsSet(settings) {
		return interval.Get(settings)
	}
	return max(time.Millisecond, min(interval.Get(settings), session.Get(settings)/3))
}

const (
	// A group of up to this many members gets a new target at each change.
	smallGroup = 64
	// A larger one waits this long after its last target, or until changes have
	// reached this share of its members.
	gatherFor   = 250 * time.Millisecond
	gatherShare = 8
)

// GatherUntil returns the time before which a group that has had some changes since
// its last target computes no other. A target costs as much as the group is large,
// so one for each join of a wave would cost the square of that.
func GatherUntil(lastTarget time.Time, members int, changes int32) time.Time {
	if members <= smallGroup || int(changes) >= members/gatherShare {
		return time.Time{}
	}
	return lastTarget.Add(gatherFor)
}
