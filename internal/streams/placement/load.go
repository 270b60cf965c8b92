package placement

import (
	"cmp"
	"fmt"
	"iter"
	"math"
	"slices"
)

// Loads are compared as multiples of an instance's share.
const (
	// band is how far over its share an instance may be before anything moves. A mend
	// aims a little lower, so that a slight drift does not call for the next.
	band, aim = 1.10, 1.08
	// starved is how far under its share an instance is left after a join.
	starved = 0.9
	// doubt is the standard errors by which an excess or a gain must stand out.
	doubt = 3
	// stateToll is the gain that it takes to move as much state as an instance has.
	stateToll = 0.05
	// returnToll is the gain that it takes to undo a recent move.
	returnToll = 0.25

	// Bounds on the search: the instances and tasks tried for one step, and all the tries.
	triedInstances = 4
	triedTasks     = 48
	maxTries       = 4_000_000
	// maxRefill is the most tasks that the search is trusted to bring to new instances.
	maxRefill = 400
)

// Load is a task's measured work.
type Load struct {
	// Part is its part of the group's work, and Error the standard error of that.
	Part, Error float64
	Rate        float64 // Records a second.
	// Left is the process that load has lately moved it from, if any.
	Left string
}

// Overloaded reports whether some instance is beyond doubt over the band. It is a
// quick test of whether Relieve could do anything.
func Overloaded(members []Member, loads map[Task]Load) bool {
	type sums struct{ threads, part, variance float64 }
	var total float64
	processes := map[string]sums{}
	for _, who := range members {
		s := processes[who.Process]
		s.threads++
		for _, task := range who.Tasks.Active {
			l := loads[task]
			s.part, s.variance, total = s.part+l.Part, s.variance+l.Error*l.Error, total+l.Part
		}
		processes[who.Process] = s
	}
	for _, s := range processes {
		if s.part-doubt*math.Sqrt(s.variance) > band*total*s.threads/float64(len(members)) {
			return true
		}
	}
	return false
}

// Relieve returns a target that takes work off a settled group's overloaded instances,
// or false if none is overloaded or no move is worth its state.
func Relieve(g Group) (Target, bool) {
	if !Overloaded(g.Members, g.Loads) {
		return Target{}, false
	}
	m := newModel(g)
	s := m.newScales(g)
	if s == nil || slices.ContainsFunc(m.tasks, func(t task) bool { return t.owner == nobody }) {
		return Target{}, false
	}
	for t := range m.tasks {
		s.put(t, m.processOf(m.tasks[t].owner))
	}
	before := slices.Clone(s.homes)
	if s.mend(); slices.Equal(before, s.homes) {
		return Target{}, false
	}
	return s.target(Target{}), true
}

// placeByLoad follows a join or leave in a group whose target was shaped by load, which
// counting would undo. Tasks stay where that target has them as far as they can.
func (s *scales) placeByLoad(previous Target) Target {
	goal := s.rolesOf(previous.Assignment).active
	var homeless []int
	for t := range s.tasks {
		if p := s.processOf(goal[t]); p != nobody {
			s.put(t, p)
		} else {
			homeless = append(homeless, t)
		}
	}
	slices.SortStableFunc(homeless, func(a, b int) int { return cmp.Compare(s.loads[b].Part, s.loads[a].Part) })
	for _, t := range homeless {
		s.put(t, s.refuge(t))
	}
	var unfilled int
	for p, tasks := range s.held {
		if len(tasks) == 0 {
			unfilled += len(s.processes[p].members)
		}
	}
	if unfilled*len(s.tasks) > maxRefill*len(s.members) {
		for t, p := range s.placeActives() {
			s.move(t, p)
		}
	}
	s.mend()
	if slices.ContainsFunc(s.members, func(who member) bool { _, known := previous.Assignment[who.ID]; return !known }) {
		s.search(1, func(int) bool { return s.ratio(s.byRatio()[0]) < starved })
	}
	return s.target(previous)
}

// refuge is where a task goes that the last target has no place for.
func (s *scales) refuge(t int) int {
	task := &s.tasks[t]
	if task.owner != nobody {
		return s.processOf(task.owner)
	}
	if len(task.copies) > 0 {
		return slices.MinFunc(task.copies, stateCopy.compare).process
	}
	fullness := s.ratio
	if s.loads[t].Part == 0 {
		fullness = func(p int) float64 { return float64(len(s.held[p])) / s.shareOf[p] }
	}
	best := nobody
	for p := range s.processes {
		if s.canHost(p, t) && (best == nobody || fullness(p) < fullness(best)) {
			best = p
		}
	}
	return best
}

// scales is a placement of active tasks, with the load that it gives each process.
type scales struct {
	*model
	loads []Load    // By task.
	state []float64 // By task, in multiples of what an instance has.
	homes []int

	// By process.
	held                    [][]int // Its tasks, the lightest first.
	shareOf, part, variance []float64

	tries int
}

// newScales returns nil unless every task's load is known.
func (m *model) newScales(g Group) *scales {
	n := len(m.processes)
	s := &scales{
		model: m, loads: make([]Load, len(m.tasks)), state: make([]float64, len(m.tasks)), homes: make([]int, len(m.tasks)),
		held: make([][]int, n), shareOf: make([]float64, n), part: make([]float64, n), variance: make([]float64, n),
	}
	var work, state float64
	for t := range m.tasks {
		var known bool
		if s.loads[t], known = g.Loads[m.tasks[t].Task]; !known {
			return nil
		}
		if work += s.loads[t].Part; m.tasks[t].stateful {
			s.state[t] = float64(g.Changelogs[m.tasks[t].Task].Size + 1)
			state += s.state[t]
		}
	}
	if work == 0 {
		return nil
	}
	for t := range m.tasks {
		s.state[t] *= float64(n) / max(state, 1)
	}
	for p := range m.processes {
		s.shareOf[p] = work * float64(len(m.processes[p].members)) / float64(len(m.members))
	}
	return s
}

func (s *scales) ratio(p int) float64 { return s.part[p] / s.shareOf[p] }

func (s *scales) lighter(a, b int) int {
	return cmp.Or(cmp.Compare(s.loads[a].Part, s.loads[b].Part), a-b)
}

func (s *scales) put(t, p int) {
	i, _ := slices.BinarySearchFunc(s.held[p], t, s.lighter)
	s.homes[t], s.held[p] = p, slices.Insert(s.held[p], i, t)
	s.part[p] += s.loads[t].Part
	s.variance[p] += s.loads[t].Error * s.loads[t].Error
}

func (s *scales) move(t, to int) {
	from := s.homes[t]
	i, _ := slices.BinarySearchFunc(s.held[from], t, s.lighter)
	s.held[from] = slices.Delete(s.held[from], i, i+1)
	s.part[from] -= s.loads[t].Part
	s.variance[from] = max(s.variance[from]-s.loads[t].Error*s.loads[t].Error, 0)
	s.put(t, to)
}

// byRatio returns the processes, the least loaded first.
func (s *scales) byRatio() []int {
	order := make([]int, len(s.processes))
	for p := range order {
		order[p] = p
	}
	s.tries += 4 * len(order)
	slices.SortFunc(order, func(p, q int) int { return cmp.Or(cmp.Compare(s.ratio(p), s.ratio(q)), p-q) })
	return order
}

// mend brings down the instances that are beyond doubt over the band, and any that
// have to take so much from those that they are over it in turn.
func (s *scales) mend() {
	over := make([]bool, len(s.processes))
	s.search(aim, func(p int) bool {
		over[p] = over[p] || s.part[p]-doubt*math.Sqrt(s.variance[p]) > band*s.shareOf[p]
		return over[p]
	})
}

// search takes steps from the busiest process that is above level and needs one. Each
// lowers the busier of the two processes that it touches, so none is ever undone.
func (s *scales) search(level float64, needs func(p int) bool) {
	stuck := make([]bool, len(s.processes))
	for moved := true; moved && s.tries < maxTries; {
		moved = false
		order := s.byRatio()
		for _, p := range slices.Backward(order) {
			if s.ratio(p) <= level {
				break
			}
			if !stuck[p] && needs(p) {
				if moved = s.stepFrom(p, level, order); moved {
					break
				}
				stuck[p] = true
			}
		}
	}
}

// exchange moves one task to a process, and perhaps another back.
type exchange struct {
	task, to, back int
	worth          float64
}

// stepFrom makes the move or swap that sheds most load above level for the state that
// it has to restore. It tries the lightest processes, and those that have a copy.
func (s *scales) stepFrom(p int, level float64, order []int) bool {
	best := exchange{task: nobody}
	try := func(t, q int) {
		if q == p || !s.canHost(q, t) || s.ratio(q) >= s.ratio(p) {
			return
		}
		s.consider(&best, exchange{task: t, to: q, back: nobody}, level)
		for u := range spread(s.held[q]) {
			if s.canHost(p, u) {
				s.consider(&best, exchange{task: t, to: q, back: u}, level)
			}
		}
	}
	for t := range spread(s.held[p]) {
		for _, q := range order[:min(triedInstances, len(order))] {
			try(t, q)
		}
		for _, c := range s.tasks[t].copies {
			try(t, c.process)
		}
	}
	if best.task == nobody {
		return false
	}
	if s.move(best.task, best.to); best.back != nobody {
		s.move(best.back, p)
	}
	return true
}

// spread yields the tasks, or an even sample of many that has the heaviest.
func spread(tasks []int) iter.Seq[int] {
	return func(yield func(int) bool) {
		for i := len(tasks) - 1; i >= 0 && yield(tasks[i]); i -= 1 + len(tasks)/triedTasks {
		}
	}
}

func (s *scales) consider(best *exchange, e exchange, level float64) {
	s.tries++
	p, q := s.homes[e.task], e.to
	var back Load
	if e.back != nobody {
		back = s.loads[e.back]
	}
	shed := s.loads[e.task].Part - back.Part
	if shed <= 0 {
		return
	}
	left, taken := s.part[p]-shed, s.part[q]+shed
	gain := s.ratio(p) - max(left/s.shareOf[p], taken/s.shareOf[q])
	excess := func(part float64, p int) float64 { return max(part-level*s.shareOf[p], 0) }
	relief := excess(s.part[p], p) + excess(s.part[q], q) - excess(left, p) - excess(taken, q)
	if gain <= 0 || relief <= 0 {
		return
	}
	state, tasks := s.toRestore(e.task, q), 1.0
	if e.back != nobody {
		state, tasks = state+s.toRestore(e.back, p), 2
	}
	// Even a task with nothing to restore pauses. Among equals, the evener result wins.
	const pause, evenness = 0.25, 1e-3
	usual := float64(len(s.processes)) / float64(len(s.tasks))
	e.worth = (relief + evenness*gain*s.shareOf[p]) / (state + tasks*pause*usual)
	if e.worth <= best.worth {
		return
	}
	noise := s.loads[e.task].Error*s.loads[e.task].Error + back.Error*back.Error
	if taken/s.shareOf[q] > left/s.shareOf[p] {
		// The gain then rests on all the other tasks of the two.
		noise = max(s.variance[p]+s.variance[q]-noise, 0)
	}
	toll := stateToll * (state + tasks*pause*usual)
	if s.undoes(s.loads[e.task], q) || s.undoes(back, p) {
		toll = max(toll, returnToll)
	}
	if gain > toll+doubt*math.Sqrt(noise)/s.shareOf[p] {
		*best = e
	}
}

func (s *scales) undoes(l Load, to int) bool {
	return l.Left != "" && l.Left == s.members[s.processes[to].members[0]].Process
}

// toRestore is the state of t that process p lacks.
func (s *scales) toRestore(t, p int) float64 {
	if s.processOf(s.tasks[t].owner) == p {
		return 0
	}
	if c := s.copyOn(t, p); c != nil {
		return s.state[t] * float64(c.warmth) / float64(cold)
	}
	return s.state[t]
}

// target completes the placement, and gives each move between instances its figures.
func (s *scales) target(previous Target) Target {
	had := make([]float64, len(s.processes))
	for t := range s.tasks {
		if p := s.processOf(s.tasks[t].owner); p != nobody {
			had[p] += s.loads[t].Part / s.shareOf[p]
		}
	}
	target := s.complete(s.homes, previous)
	target.Weighed = true
	for i, move := range target.Moves {
		if t, _ := s.find(move.Task); move.Reason == ReasonBalance {
			from, to := s.processOf(s.tasks[t].owner), s.homes[t]
			target.Moves[i].Reason = ReasonLoad
			target.Moves[i].Figures = fmt.Sprintf("it has %.0f records/s; its old instance goes from %.0f%% of its share to %.0f%%, and its new one from %.0f%% to %.0f%%",
				s.loads[t].Rate, 100*had[from], 100*s.ratio(from), 100*had[to], 100*s.ratio(to))
		}
	}
	return target
}
