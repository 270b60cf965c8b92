package replica

import (
	"math"
	"sync"
	"time"
)

// throttle holds replicas that are catching up to a rate in bytes a second. A
// transfer goes whole and is paid for afterwards.
type throttle struct {
	burst time.Duration // How much unused allowance it keeps.

	mu     sync.Mutex
	paidAt time.Time // When what was moved so far has been paid for.
}

// delay returns how long until the next transfer may start.
func (t *throttle) delay(now time.Time) time.Duration {
	t.mu.Lock()
	defer t.mu.Unlock()
	return max(t.paidAt.Sub(now), 0)
}

func (t *throttle) charge(now time.Time, bytes int, rate int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if earliest := now.Add(-t.burst); t.paidAt.Before(earliest) {
		t.paidAt = earliest
	}
	t.paidAt = t.paidAt.Add(time.Duration(int64(bytes) * int64(time.Second) / max(rate, 1)))
}

// forgive drops the debt, so that a new rate applies at once.
func (t *throttle) forgive() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.paidAt = time.Time{}
}

// throttledStep returns the most that one fetch brings a throttled replica, so that a low
// rate does not come in bursts of replica.fetch.max.bytes.
func throttledStep(rate int64) int32 { return int32(min(max(1<<20, rate/10), math.MaxInt32)) }
