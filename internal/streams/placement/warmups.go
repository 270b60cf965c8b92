package placement

import (
	"cmp"
	"slices"
	"time"
)

const (
	// yieldAfter is how long a warm-up that gains nothing keeps others waiting.
	yieldAfter = 20 * time.Second
	// stallLimit is how long a move waits for a copy that gains nothing. It is
	// well above the client's 30 s between commits, which is how often a
	// source-topic changelog advances.
	stallLimit = 2 * time.Minute
)

type copyID struct {
	task   Task
	member string
}

// track brings the progress of the member's copy of t up to date.
func (s *stepper) track(t, member int) Progress {
	id := copyID{s.tasks[t].Task, s.idOf(member)}
	p, ok := s.earlier[id]
	if !ok {
		p = Progress{Task: id.task, Member: id.member, StartLag: -1, Started: s.now, advanced: s.now}
	}
	p.Standby, p.Lag = false, -1
	if c := s.copyOn(t, s.processOf(member)); c != nil && c.reported {
		p.Lag = c.lag
	} else if changelog, known := s.changelogs[id.task]; known {
		p.Lag = changelog.Size
	}
	switch {
	case p.Lag < 0:
	case p.StartLag < 0:
		p.StartLag, p.lowestLag = p.Lag, p.Lag
	case p.Lag < p.lowestLag:
		p.lowestLag, p.advanced = p.Lag, s.now
	}
	return p
}

func (p Progress) stalled(now time.Time) bool { return !p.Queued && now.Sub(p.advanced) >= stallLimit }

// resumed restarts the clocks of a copy whose wait for a turn is over.
func (p Progress) resumed(now time.Time) Progress {
	if p.Queued {
		p.Queued, p.Started, p.advanced, p.StartLag, p.lowestLag = false, now, now, p.Lag, p.Lag
	}
	return p
}

// warmup is a move that needs one of the group's turns to warm up.
type warmup struct {
	Progress
	task, member int
	claim        claim
	place        int // Among the warm-ups of its process.
}

// claim orders the warm-ups that compete for turns.
type claim int

const (
	running claim = iota
	fresh
	stuck   // Running, but gaining nothing.
	yielded // It was stuck, and will run again once the rest are done.
)

// admitWarmups shares num.warmup.replicas among the waiting moves. A stuck
// warm-up gives way only once, so that it too comes to an end.
func (s *stepper) admitWarmups() {
	for i := range s.waiting {
		w := &s.waiting[i]
		switch started := s.holder(w.task, s.processOf(w.member)) != nobody; {
		case !started && w.yielded:
			w.claim = yielded
		case !started:
			w.claim = fresh
		case !w.yielded && s.now.Sub(w.advanced) >= yieldAfter && !s.caughtUp(w.task, w.member):
			w.claim = stuck
		}
	}
	// Short warm-ups go first, and on different processes, which restore side by side.
	slices.SortFunc(s.waiting, func(a, b warmup) int {
		return cmp.Or(cmp.Compare(a.claim, b.claim), cmp.Compare(uint64(a.Lag), uint64(b.Lag)), a.task-b.task)
	})
	places := make([]int, len(s.processes))
	for i := range s.waiting {
		p := s.processOf(s.waiting[i].member)
		s.waiting[i].place = places[p]
		places[p]++
	}
	slices.SortStableFunc(s.waiting, func(a, b warmup) int {
		return cmp.Or(cmp.Compare(a.claim, b.claim), a.place-b.place)
	})
	for i, w := range s.waiting {
		if i < s.Warmups {
			s.next.warmup[w.task] = w.member
			w.Progress = w.resumed(s.now)
		} else {
			w.Queued, w.yielded = true, w.yielded || w.claim == stuck
		}
		s.step.Progress = append(s.step.Progress, w.Progress)
	}
}
