package placement

import (
	"cmp"
	"math"
	"slices"
)

// nobody stands for the index of a member or process that is not there.
const nobody = -1

// model is a Group with every name replaced by an index. Indexes follow the
// order of the names, which makes results independent of the input's order.
type model struct {
	Settings
	members   []member
	processes []process
	pools     []pool
	tasks     []task

	memberIndex map[string]int
	spans       map[string]span // By subtopology id.
}

type member struct {
	*Member
	process int
}

type process struct {
	members []int
}

// span is a run of consecutive tasks.
type span struct{ first, count int }

// pool is a run of one subtopology's tasks that the same members can run. It is
// the whole subtopology unless two versions disagree on its task count.
type pool struct {
	span
	stateful bool
	threads  []int // By process, the members that can run these tasks.
	total    int   // The sum of threads.
}

type task struct {
	Task
	pool     int
	stateful bool
	owner    int         // The member that has it active and can run it.
	unfit    int         // The member that has it active and cannot.
	copies   []stateCopy // One per process at most, in order; none for the owner's.
}

// warmth is the class of a task's state on a process. Lower is better.
type warmth int

const (
	warm    warmth = iota // Within the acceptable lag.
	partial               // Some of it.
	cold                  // None of it.
)

// stateCopy is a task's state on a process that does not own the task.
type stateCopy struct {
	process  int
	member   int  // Who keeps it up to date; nobody if it only lies on disk.
	standby  bool // The member runs it as a standby, not as a warm-up.
	reported bool // If not, lag is a guess that serves only to rank copies.
	lag      int64
	warmth   warmth
}

func (c stateCopy) compare(other stateCopy) int {
	return cmp.Or(cmp.Compare(c.warmth, other.warmth), cmp.Compare(c.lag, other.lag))
}

func newModel(g Group) *model {
	m := &model{Settings: g.Settings}
	processIndex := m.addMembers(g.Members)
	m.addTasks(g.Subtopologies)
	m.addOwners()
	m.addHeldCopies()
	for id, lags := range g.Lags {
		if p, ok := processIndex[id]; ok {
			for name, lag := range lags {
				m.addReport(p, name, max(lag, 0), g.Changelogs[name].Size)
			}
		}
	}
	for t := range m.tasks {
		slices.SortFunc(m.tasks[t].copies, func(a, b stateCopy) int { return a.process - b.process })
	}
	return m
}

func (m *model) addMembers(members []Member) (processIndex map[string]int) {
	m.members = make([]member, len(members))
	for i := range members {
		m.members[i].Member = &members[i]
	}
	slices.SortFunc(m.members, func(a, b member) int {
		return cmp.Or(cmp.Compare(a.Process, b.Process), cmp.Compare(a.ID, b.ID))
	})
	m.memberIndex = make(map[string]int, len(members))
	processIndex = make(map[string]int)
	for i := range m.members {
		who := &m.members[i]
		if i == 0 || who.Process != m.members[i-1].Process {
			processIndex[who.Process] = len(m.processes)
			m.processes = append(m.processes, process{})
		}
		who.process = len(m.processes) - 1
		m.processes[who.process].members = append(m.processes[who.process].members, i)
		m.memberIndex[who.ID] = i
	}
	return processIndex
}

func (m *model) addTasks(subtopologies []Subtopology) {
	subtopologies = slices.Clone(subtopologies)
	slices.SortFunc(subtopologies, func(a, b Subtopology) int { return cmp.Compare(a.ID, b.ID) })
	count := 0
	for _, s := range subtopologies {
		count += max(int(s.Tasks), 0)
	}
	m.tasks = make([]task, 0, count)
	m.spans = make(map[string]span, len(subtopologies))

	mixed := slices.ContainsFunc(m.members, func(who member) bool { return who.Runs != nil })
	var threads []int
	var total int
	for _, s := range subtopologies {
		first := len(m.tasks)
		for from := int32(0); from < s.Tasks; {
			to := s.Tasks
			if mixed || threads == nil {
				threads, total, to = m.eligible(s, from)
			}
			if total == 0 {
				break // Nobody can run the rest, so it is left out.
			}
			for p := from; p < to; p++ {
				m.tasks = append(m.tasks, task{
					Task: Task{s.ID, p}, pool: len(m.pools), stateful: s.Stateful, owner: nobody, unfit: nobody,
				})
			}
			m.pools = append(m.pools, pool{span{first + int(from), int(to - from)}, s.Stateful, threads, total})
			from = to
		}
		m.spans[s.ID] = span{first, len(m.tasks) - first}
	}
}

// eligible counts the members that can run partition from of s, and finds the
// next partition that one of them cannot.
func (m *model) eligible(s Subtopology, from int32) (threads []int, total int, to int32) {
	threads, to = make([]int, len(m.processes)), s.Tasks
	for _, who := range m.members {
		limit := s.Tasks
		if who.Runs != nil {
			limit = who.Runs[s.ID]
		}
		if from < limit {
			threads[who.process]++
			total++
			to = min(to, limit)
		}
	}
	return threads, total, to
}

func (m *model) addOwners() {
	for i, who := range m.members {
		for _, name := range who.Tasks.Active {
			switch t, ok := m.find(name); {
			case !ok:
			case !m.canRun(i, t):
				m.tasks[t].unfit = i
			case m.tasks[t].owner == nobody:
				m.tasks[t].owner = i
			}
		}
	}
}

func (m *model) addHeldCopies() {
	for i, who := range m.members {
		// A standby that has not reported ranks first among the partial copies.
		// One that never will is trusted, and ranks last among the warm ones.
		standby := stateCopy{process: who.process, member: i, standby: true, lag: m.AcceptableLag, warmth: partial}
		if !who.CanWarmUp {
			standby.warmth = warm
		}
		m.addHeld(who.Tasks.Standby, standby)
		m.addHeld(who.Tasks.Warmup, stateCopy{process: who.process, member: i, lag: math.MaxInt64, warmth: partial})
	}
}

func (m *model) addHeld(names []Task, c stateCopy) {
	for _, name := range names {
		if t, ok := m.find(name); ok && m.canRun(c.member, t) && m.mayCopy(t, c.process) && m.copyOn(t, c.process) == nil {
			m.tasks[t].copies = append(m.tasks[t].copies, c)
		}
	}
}

func (m *model) addReport(p int, name Task, lag, size int64) {
	t, ok := m.find(name)
	if !ok || !m.mayCopy(t, p) {
		return
	}
	empty := size > 0 && lag >= size
	c := m.copyOn(t, p)
	if c == nil {
		if empty {
			return
		}
		m.tasks[t].copies = append(m.tasks[t].copies, stateCopy{process: p, member: nobody})
		c = m.copyOn(t, p)
	}
	c.reported, c.lag, c.warmth = true, lag, partial
	if lag <= m.AcceptableLag && !empty {
		c.warmth = warm
	}
}

func (m *model) find(name Task) (int, bool) {
	s := m.spans[name.Subtopology]
	return s.first + int(name.Partition), name.Partition >= 0 && int(name.Partition) < s.count
}

func (m *model) canRun(member, t int) bool {
	runs := m.members[member].Runs
	return runs == nil || m.tasks[t].Partition < runs[m.tasks[t].Subtopology]
}

func (m *model) canHost(p, t int) bool { return m.pools[m.tasks[t].pool].threads[p] > 0 }

// mayCopy reports whether state of t on process p counts as a copy.
func (m *model) mayCopy(t, p int) bool {
	return m.tasks[t].stateful && m.canHost(p, t) && m.processOf(m.tasks[t].owner) != p
}

func (m *model) processOf(member int) int {
	if member == nobody {
		return nobody
	}
	return m.members[member].process
}

func (m *model) idOf(member int) string {
	if member == nobody {
		return ""
	}
	return m.members[member].ID
}

func (m *model) copyOn(t, p int) *stateCopy {
	copies := m.tasks[t].copies
	for i := range copies {
		if copies[i].process == p {
			return &copies[i]
		}
	}
	return nil
}

// holder is the member of process p that runs t now, in any role.
func (m *model) holder(t, p int) int {
	if owner := m.tasks[t].owner; m.processOf(owner) == p {
		return owner
	}
	if c := m.copyOn(t, p); c != nil {
		return c.member
	}
	return nobody
}

// lightest is the member of process p with the least load that can run t.
func (m *model) lightest(t, p int, load []int) int {
	best := nobody
	for _, i := range m.processes[p].members {
		if (best == nobody || load[i] < load[best]) && m.canRun(i, t) {
			best = i
		}
	}
	return best
}

// roles says, by task, which members run it.
type roles struct {
	active, warmup []int
	standbys       [][]int
}

func (m *model) newRoles() roles {
	return roles{
		active:   slices.Repeat([]int{nobody}, len(m.tasks)),
		warmup:   slices.Repeat([]int{nobody}, len(m.tasks)),
		standbys: make([][]int, len(m.tasks)),
	}
}

func (m *model) assignment(r roles) Assignment {
	lists := make([]Tasks, len(m.members))
	for t := range m.tasks {
		name := m.tasks[t].Task
		if i := r.active[t]; i != nobody {
			lists[i].Active = append(lists[i].Active, name)
		}
		if i := r.warmup[t]; i != nobody {
			lists[i].Warmup = append(lists[i].Warmup, name)
		}
		for _, i := range r.standbys[t] {
			lists[i].Standby = append(lists[i].Standby, name)
		}
	}
	a := make(Assignment, len(lists))
	for i, tasks := range lists {
		a[m.members[i].ID] = tasks
	}
	return a
}
