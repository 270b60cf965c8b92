package follow

import (
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/wire/protocol"
)

const (
	// patience is how long the other replicas wait for one whose disk is slow. It then
	// sits out the fetches until its visit is over.
	patience = 250 * time.Millisecond
	// maxVisits bounds the visits that are waited for at once.
	maxVisits = 512
)

// A visit gives a replica its answer, if it has one, and learns where it then stands.
// Each has a goroutine, so that their syncs share a round of the journal.
type visit struct {
	asked
	answer *kmsg.FetchResponseTopicPartition

	unmoved, following bool
	err                error

	// Guarded by Fetcher.mu.
	copied, late bool
}

func (f *Fetcher) run(v *visit) {
	if v.answer != nil {
		moved, err := v.replica.Copy(f, v.Position, v.answer)
		v.unmoved, v.following, v.err = !moved && err == nil, true, err
		f.mu.Lock()
		v.copied = true
		f.mu.Unlock()
	}
	if !v.unmoved && v.err == nil {
		v.Position, v.following, v.err = v.replica.Position(f)
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.finished = append(f.finished, v)
	if signal(f.progress); v.late {
		f.hurry()
	}
}

// locateChanged visits the replicas that have news, or whose pause is over.
func (f *Fetcher) locateChanged() {
	for id, paused := range f.paused {
		if !time.Now().Before(paused.until) {
			delete(f.paused, id)
			f.restate(paused.replica)
		}
	}
	select {
	case <-f.news:
	default:
	}
	f.collect()
	var visits []*visit
	f.mu.Lock()
	changed := f.changed
	f.changed = map[protocol.PartitionID]Replica{}
	for id, r := range changed {
		if f.visiting[id] != nil {
			f.changed[id] = r
		} else {
			delete(f.paused, id)
			visits = append(visits, &visit{asked: asked{replica: r}})
		}
	}
	f.mu.Unlock()
	f.visitAll(visits)
}

func (f *Fetcher) visitAll(visits []*visit) {
	for wave := range slices.Chunk(visits, maxVisits) {
		for _, v := range wave {
			f.visiting[v.replica.ID()] = v
			f.running.Go(func() { f.run(v) })
		}
		timer := time.NewTimer(patience)
		for waiting := len(wave); waiting > 0; {
			select {
			case <-f.progress:
				waiting -= f.collect()
			case <-timer.C:
				f.leaveBehind(wave)
				waiting = 0
			}
		}
		timer.Stop()
	}
}

// leaveBehind goes on without the visits that have not ended.
func (f *Fetcher) leaveBehind(wave []*visit) {
	copying := false
	f.mu.Lock()
	for _, v := range wave {
		if id := v.replica.ID(); f.visiting[id] == v {
			v.late, copying = true, copying || v.answer != nil && !v.copied
			f.forget(id)
		}
	}
	f.mu.Unlock()
	if f.collect(); copying {
		f.disconnect() // The next response on it would overwrite those records.
	}
}

// collect takes in the visits that have ended, and counts those that were in time.
func (f *Fetcher) collect() (punctual int) {
	f.mu.Lock()
	finished := f.finished
	f.finished = nil
	f.mu.Unlock()
	for _, v := range finished {
		id := v.replica.ID()
		if delete(f.visiting, id); !v.late {
			punctual++
		}
		var delay time.Duration
		if v.err != nil {
			delay = f.backoff
		} else if v.Wait > 0 && !v.unmoved {
			delay = min(v.Wait, f.wait)
		} else if v.Throttled && !v.unmoved {
			delay = min(f.cfg.Delay(), f.wait)
		}
		switch {
		case !v.following:
			f.forget(id)
		case delay > 0:
			f.forget(id)
			f.paused[id] = pause{v.replica, time.Now().Add(delay)}
		case !v.unmoved || v.late:
			f.asked[id], f.unstated[id] = v.asked, true
		}
	}
	return punctual
}

func (f *Fetcher) forget(id protocol.PartitionID) {
	if _, had := f.asked[id]; had {
		delete(f.asked, id)
		f.unstated[id] = true
	}
}
