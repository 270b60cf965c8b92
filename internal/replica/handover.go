package replica

import (
	"context"
	"slices"
	"time"
)

const (
	// handoverWait is how long a write waits at a follower that may have been elected.
	handoverWait = 50 * time.Millisecond
	// justDeposed is how long a former leader takes each write for a late one, and redirects it at once.
	justDeposed = 5 * time.Second
)

// awaitHandover gives this broker's metadata a moment to catch up with a client's. The old
// leader may learn of an election first, and its clients arrive ahead of the news. Refused,
// they would back off for far longer.
func (m *Manager) awaitHandover(ctx context.Context, now time.Time, writes []Write) {
	early := func(w Write) bool {
		if w.Err != nil {
			return false
		}
		r := w.Partition.role.Load()
		return r.source != nil && now.Sub(r.deposed) > justDeposed
	}
	if !slices.ContainsFunc(writes, early) {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, handoverWait)
	defer cancel()
	for applied := *m.applied.Load(); ctx.Err() == nil && slices.ContainsFunc(writes, early); applied = *m.applied.Load() {
		select {
		case <-applied:
		case <-ctx.Done():
		}
	}
}
