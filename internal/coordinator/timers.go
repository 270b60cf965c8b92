package coordinator

import (
	"cmp"
	"container/heap"
	"time"
)

// TimerKey names a timer, such as {"orders", "session", "member-1"}.
type TimerKey struct {
	Owner, Kind, Name string
}

type timer struct {
	key   TimerKey
	at    time.Time
	fire  func(*Op)
	index int
}

type timers struct {
	byKey map[TimerKey]*timer
	queue timerQueue
}

func (ts *timers) set(key TimerKey, at time.Time, fire func(*Op)) {
	if t := ts.byKey[key]; t != nil {
		t.at, t.fire = at, fire
		heap.Fix(&ts.queue, t.index)
		return
	}
	if ts.byKey == nil {
		ts.byKey = map[TimerKey]*timer{}
	}
	t := &timer{key: key, at: at, fire: fire}
	ts.byKey[key] = t
	heap.Push(&ts.queue, t)
}

func (ts *timers) cancel(key TimerKey) {
	if t := ts.byKey[key]; t != nil {
		delete(ts.byKey, key)
		heap.Remove(&ts.queue, t.index)
	}
}

// timerQueue breaks ties by key, so that the order in which a machine walked a
// map to set its timers never shapes a record.
type timerQueue []*timer

func (q timerQueue) Len() int { return len(q) }

func (q timerQueue) Less(i, j int) bool {
	if order := q[i].at.Compare(q[j].at); order != 0 {
		return order < 0
	}
	a, b := q[i].key, q[j].key
	return cmp.Or(cmp.Compare(a.Owner, b.Owner), cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Name, b.Name)) < 0
}

func (q timerQueue) Swap(i, j int) {
	q[i], q[j] = q[j], q[i]
	q[i].index, q[j].index = i, j
}

func (q *timerQueue) Push(x any) {
	t := x.(*timer)
	t.index = len(*q)
	*q = append(*q, t)
}

func (q *timerQueue) Pop() any {
	last := len(*q) - 1
	t := (*q)[last]
	(*q)[last] = nil
	*q = (*q)[:last]
	return t
}
