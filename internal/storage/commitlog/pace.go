package commitlog

import "time"

// While any of a node's logs is being appended to, compaction pauses after each step. Flat
// out it would keep a core and the disk from the writers for milliseconds at a time.
const (
	paceStep      = 1 << 20
	pacePause     = time.Millisecond
	recentWriteMs = 100
)

func (f *Files) noteAppend(now int64) {
	if f.appended.Load() != now { // A store each time would bounce the cache line.
		f.appended.Store(now)
	}
}

func (p *compaction) giveWay(read int) {
	if p.unpaused += read; p.unpaused < paceStep {
		return
	}
	if p.unpaused = 0; nowMs()-p.files.appended.Load() < recentWriteMs {
		time.Sleep(pacePause)
	}
}
