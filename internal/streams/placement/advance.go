package placement

import (
	"cmp"
	"maps"
	"slices"
	"time"
)

// justCommitted is how long after a commit a task with a source-topic
// changelog may move: its warm-up can then read nearly all that was processed.
const justCommitted = 5 * time.Second

// Advance returns the next step from the members' present tasks toward target.
// Progress is that of the step before, or nil.
//
// The target may be stale. Its departed members and unknown tasks are ignored,
// and a task that it does not place stays where it is.
func Advance(g Group, target Target, progress []Progress, now time.Time) Step {
	m := newModel(g)
	s := stepper{
		model: m, changelogs: g.Changelogs, now: now,
		goal: m.rolesOf(target.Assignment), planned: m.movesByTask(target.Moves), next: m.newRoles(),
		load: make([]int, len(m.members)), earlier: make(map[copyID]Progress, len(progress)),
	}
	for _, p := range progress {
		s.earlier[copyID{p.Task, p.Member}] = p
	}
	for i, who := range m.members {
		s.load[i] = len(who.Tasks.Active)
	}
	for t := range m.tasks {
		s.advance(t)
	}
	s.admitWarmups()
	slices.SortFunc(s.step.Progress, func(a, b Progress) int {
		return cmp.Or(a.Task.Compare(b.Task), cmp.Compare(a.Member, b.Member))
	})
	s.step.Assignment = m.assignment(s.next)
	s.step.Settled = maps.EqualFunc(s.step.Assignment, target.Assignment, Tasks.Equal)
	return s.step
}

type stepper struct {
	*model
	changelogs map[Task]Changelog
	now        time.Time
	goal, next roles
	planned    []Move // By task.
	load       []int  // By member, its active tasks.
	earlier    map[copyID]Progress
	waiting    []warmup
	step       Step
}

// rolesOf indexes what is still possible of an assignment.
func (m *model) rolesOf(a Assignment) roles {
	r := m.newRoles()
	for i, who := range m.members {
		tasks := a[who.ID]
		for _, name := range tasks.Active {
			if t, ok := m.find(name); ok && m.canRun(i, t) {
				r.active[t] = i
			}
		}
		for _, name := range tasks.Standby {
			if t, ok := m.find(name); ok && m.canRun(i, t) && m.tasks[t].stateful {
				r.standbys[t] = append(r.standbys[t], i)
			}
		}
	}
	return r
}

// advance decides who runs t in this step.
func (s *stepper) advance(t int) {
	owner, heir := s.tasks[t].owner, s.goal.active[t]
	move := Move{Task: s.tasks[t].Task, From: s.idOf(owner), Reason: cmp.Or(s.planned[t].Reason, ReasonBalance)}
	active := owner
	switch {
	case owner == nobody:
		move.From = s.planned[t].From
		if active = s.standIn(t, heir); active != nobody {
			move.Reason = ReasonFreshestCopy
		} else {
			active = heir
		}
	case heir == nobody || heir == owner:
	case s.processOf(heir) == s.processOf(owner) || s.ready(t, heir) && s.timely(t, heir):
		active = heir
	case s.track(t, heir).stalled(s.now):
		active, move.Reason = heir, ReasonStalled
	}
	s.next.active[t] = active
	if active != owner {
		move.To = s.idOf(active)
		s.step.Moves = append(s.step.Moves, move)
		s.load[active]++
	}
	if active == heir {
		heir = nobody
	}
	s.advanceStandbys(t, heir)
	if heir == nobody {
		return
	}
	if p := s.track(t, heir); slices.Contains(s.next.standbys[t], heir) {
		s.step.Progress = append(s.step.Progress, p.resumed(s.now))
	} else {
		s.waiting = append(s.waiting, warmup{task: t, member: heir, Progress: p})
	}
}

// skipsWarmup reports whether t may start on a member without its state.
func (s *stepper) skipsWarmup(t, member int) bool {
	if !s.tasks[t].stateful || s.Warmups <= 0 || !s.members[member].CanWarmUp {
		return true
	}
	changelog, known := s.changelogs[s.tasks[t].Task]
	size := changelog.Size + changelog.Uncommitted
	if s.Standbys > 0 && s.planned[t].Reason == ReasonOwnerLeft {
		// Standbys promise that a failure restores nothing, however small.
		return known && size == 0
	}
	return known && size <= s.AcceptableLag
}

func (s *stepper) caughtUp(t, member int) bool {
	c := s.copyOn(t, s.processOf(member))
	return c != nil && c.warmth == warm
}

// ready reports whether the member has no more of t to restore than is acceptable.
func (s *stepper) ready(t, member int) bool {
	return s.skipsWarmup(t, member) || s.caughtUp(t, member)
}

// timely reports whether this is a good moment to hand t to a ready member.
// The old owner commits as it lets go, which lengthens a source-topic changelog
// by all that it has processed since its last commit.
func (s *stepper) timely(t, member int) bool {
	if s.skipsWarmup(t, member) {
		return true
	}
	changelog := s.changelogs[s.tasks[t].Task]
	return changelog.Uncommitted <= s.AcceptableLag-s.copyOn(t, s.processOf(member)).lag ||
		s.now.Sub(changelog.CommittedAt) <= justCommitted
}

// standIn is the member with the freshest copy of the ownerless task t, if
// that is a better start than heir has.
func (s *stepper) standIn(t, heir int) int {
	if heir != nobody && s.ready(t, heir) {
		return nobody
	}
	best, bestCopy := nobody, s.copyOn(t, s.processOf(heir))
	for _, c := range s.tasks[t].copies {
		member := c.member
		if member == nobody {
			member = s.lightest(t, c.process, s.load)
		}
		if bestCopy == nil || c.compare(*bestCopy) < 0 ||
			c.compare(*bestCopy) == 0 && best != nobody && s.load[member] < s.load[best] {
			best, bestCopy = member, &c
		}
	}
	return best
}

// advanceStandbys gives t the target's standbys, and keeps old ones until
// those have caught up. Heir is the member that t is waiting to move to, if any.
func (s *stepper) advanceStandbys(t, heir int) {
	active, wanted := s.next.active[t], len(s.goal.standbys[t])
	var hosts, behind []int
	hosted := func(p int) bool {
		return p == s.processOf(active) || slices.ContainsFunc(hosts, func(i int) bool { return s.processOf(i) == p })
	}
	for _, i := range s.goal.standbys[t] {
		if hosted(s.processOf(i)) {
			continue
		}
		hosts = append(hosts, i)
		if s.processOf(i) != s.processOf(s.tasks[t].owner) && !s.ready(t, i) && !s.track(t, i).stalled(s.now) {
			behind = append(behind, i)
		}
	}
	if c := s.copyOn(t, s.processOf(heir)); c != nil && c.standby && !hosted(c.process) {
		hosts = append(hosts, heir) // It is catching up already, and needs no turn as a warm-up.
	}

	before := len(hosts)
	keep := func(member int) {
		p := s.processOf(member)
		if member != nobody && len(hosts)-len(behind) < wanted && !hosted(p) && p != s.processOf(heir) {
			hosts = append(hosts, member)
		}
	}
	for _, c := range s.tasks[t].copies {
		if c.standby && (c.warmth == warm || !c.reported) {
			keep(c.member)
		}
	}
	keep(s.tasks[t].owner)
	if len(hosts) > before {
		for _, i := range behind {
			p := s.track(t, i).resumed(s.now)
			p.Standby = true
			s.step.Progress = append(s.step.Progress, p)
		}
	}

	if heir != nobody && len(hosts) < wanted && !hosted(s.processOf(heir)) {
		hosts = append(hosts, heir) // The owner is to be a standby, so for now the two swap roles.
	}
	s.next.standbys[t] = hosts
}
