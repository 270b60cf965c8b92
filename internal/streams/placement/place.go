package placement

// Place computes where every task of g belongs. Among the placements that give
// each process its share of all active tasks, of the stateful ones and of each
// subtopology, it picks one with the least state to restore and then the fewest
// moves. A task that no member can run is left out.
//
// The previous target, which may be zero, helps to explain the moves. If load has
// shaped it and is still known, it is the starting point and counts do not bind.
func Place(g Group, previous Target) Target {
	m := newModel(g)
	if previous.Weighed {
		if s := m.newScales(g); s != nil {
			return s.placeByLoad(previous)
		}
	}
	homes := m.placeActives()
	m.shedEvenly(homes)
	return m.complete(homes, previous)
}

// complete adds threads and standbys to each task's process.
func (m *model) complete(homes []int, previous Target) Target {
	r := m.newRoles()
	byProcess := make([][]int, len(m.processes))
	for t, p := range homes {
		byProcess[p] = append(byProcess[p], t)
	}
	for p, tasks := range byProcess {
		m.dealActives(p, tasks, r.active)
	}
	r.standbys = m.dealStandbys(m.placeStandbys(homes), r.active)
	return Target{Assignment: m.assignment(r), Moves: m.explain(r.active, previous)}
}

// dealStandbys turns each task's standby processes into members. A standby
// stays on the thread that has its state; a new one goes to the least busy.
// Standbys restore in the background, so evenness is not worth a move.
func (m *model) dealStandbys(processes [][]int, active []int) [][]int {
	load := make([]int, len(m.members))
	for t, hosts := range processes {
		load[active[t]]++
		for _, p := range hosts {
			if i := m.holder(t, p); i != nobody {
				load[i]++
			}
		}
	}
	for t, hosts := range processes {
		for j, p := range hosts {
			i := m.holder(t, p)
			if i == nobody {
				i = m.lightest(t, p, load)
				load[i]++
			}
			hosts[j] = i
		}
	}
	return processes
}

// explain lists the tasks whose owner is not yet the one in active.
func (m *model) explain(active []int, previous Target) []Move {
	earlier := m.movesByTask(previous.Moves)
	lastOwner := make([]string, len(m.tasks))
	for id, tasks := range previous.Assignment {
		for _, name := range tasks.Active {
			if t, ok := m.find(name); ok {
				lastOwner[t] = id
			}
		}
	}
	var moves []Move
	for t, to := range active {
		task := &m.tasks[t]
		if task.owner == to {
			continue
		}
		move := Move{Task: task.Task, From: m.idOf(task.owner), To: m.idOf(to)}
		switch {
		case m.processOf(task.owner) == m.processOf(to):
			move.Reason = ReasonThreadBalance
		case task.owner != nobody && earlier[t].Reason == ReasonOwnerLeft && earlier[t].To != move.From:
			move.Reason = ReasonOwnerLeft // Its owner only stands in for the one that left.
		case task.owner != nobody:
			move.Reason = ReasonBalance
		case task.unfit != nobody:
			move.From, move.Reason = m.idOf(task.unfit), ReasonTopology
		case lastOwner[t] != "":
			move.From, move.Reason = m.departed(lastOwner[t], earlier[t].From), ReasonOwnerLeft
		case m.copyOn(t, m.processOf(to)) != nil:
			move.Reason = ReasonStateOnDisk
		default:
			move.Reason = ReasonNew
		}
		moves = append(moves, move)
	}
	return moves
}

// departed is the first of ids that is no longer a member, if any.
func (m *model) departed(ids ...string) string {
	for _, id := range ids {
		if _, present := m.memberIndex[id]; !present {
			return id
		}
	}
	return ""
}

func (m *model) movesByTask(moves []Move) []Move {
	byTask := make([]Move, len(m.tasks))
	for _, move := range moves {
		if t, ok := m.find(move.Task); ok {
			byTask[t] = move
		}
	}
	return byTask
}
