package description

import (
	"maps"
	"time"
)

// The back-off between requests for one group's description.
const (
	firstWindow   = 30 * time.Second
	longestWindow = time.Hour
)

// backoff is a run of windows in which nobody is asked, each longer than the last.
type backoff struct {
	epoch   int32
	windows int
	until   time.Time
}

func (b *backoff) isOpen(now time.Time, epoch int32) bool {
	return b.epoch == epoch && now.Before(b.until)
}

// advance opens the next window. Random is from 0 to 1.
func (b *backoff) advance(now time.Time, epoch int32, random float64) {
	if b.epoch != epoch {
		*b = backoff{epoch: epoch}
	}
	length := min(firstWindow<<min(b.windows, 10), longestWindow)
	b.until = now.Add(min(time.Duration(float64(length)*(0.8+0.4*random)), longestWindow))
	b.windows++
}

// gate is the part of a ledger that a new coordinator does without.
type gate struct {
	asking  backoff
	purging backoff
	// asked names, for each process, the member that has spoken for it. Once that
	// member is gone the process may be running another build under the same id.
	asked   map[string]string
	pruneAt int
	// awaited is the process that was last asked, until a push is settled.
	awaited *string
	// pusher is the member whose description a supplied store has.
	pusher string
}

// Heartbeat is a successful one that could carry a request for the description.
type Heartbeat struct {
	Member, Process string
	Version         int16
	Leaves, Stale   bool
}

// Solicit reports whether the reply asks for the description. A nil Service
// never does, and keeps nothing.
func (s *Service) Solicit(g Group, h Heartbeat) (ask bool) {
	if s == nil || h.Version < 1 || h.Leaves || h.Stale || g.asking.isOpen(g.Now, g.TopologyEpoch) {
		return false
	}
	// The heartbeat has succeeded by now, and must not fail for a picture.
	defer func() {
		if fault := recover(); fault != nil {
			s.Logger.Error("Cannot decide whether to ask for a topology description", "cause", fault)
		}
	}()
	if g.awaited != nil {
		// The request or the push was lost, and what is stored may be an older build's.
		delete(g.asked, *g.awaited)
		g.awaited = nil
	}
	if g.pusher != "" && !g.HasMember(g.pusher) {
		// A supplied store has one description, which may have been a canary's.
		delete(g.asked, h.Process)
		g.pusher = ""
	}
	// Processors can change while topics do not, so each new process is asked.
	speaker, known := g.asked[h.Process]
	m := g.current()
	if (m.Stored == g.TopologyEpoch || m.Failed == g.TopologyEpoch) && known && g.HasMember(speaker) {
		return false
	}
	g.asking.advance(g.Now, g.TopologyEpoch, s.Random())
	if len(g.asked) >= g.pruneAt {
		maps.DeleteFunc(g.asked, func(_, member string) bool { return !g.HasMember(member) })
		g.pruneAt = 2*len(g.asked) + 8
	}
	g.Presume(h.Process, h.Member)
	g.awaited = new(h.Process)
	return true
}

// Presume takes a process to have been asked, as those found by a load are.
func (l *Ledger) Presume(process, member string) {
	if l.asked == nil {
		l.asked = map[string]string{}
	}
	l.asked[process] = member
}
