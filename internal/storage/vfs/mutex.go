package vfs

import (
	"sync"
	"sync/atomic"
	"time"
)

// spins is how often Lock tries before it sleeps. Most holders do no I/O.
const spins = 100

// Mutex is a lock that may be held across a call to the disk. Unlike a sync.Mutex
// it can be waited for with a limit, and a waiter does not stop the clock of a
// testing/synctest bubble, so tests can slow or hang a disk on fake time.
type Mutex struct {
	held    atomic.Bool
	waiters atomic.Int32
	mu      sync.Mutex
	free    sync.Cond
}

// TryLock takes the lock if it is free.
func (m *Mutex) TryLock() bool { return !m.held.Load() && m.held.CompareAndSwap(false, true) }

func (m *Mutex) spin() bool {
	for range spins {
		if m.TryLock() {
			return true
		}
	}
	return false
}

// Lock takes the lock.
func (m *Mutex) Lock() {
	if !m.spin() {
		m.sleep(new(false))
	}
}

// LockWithin reports whether it got the lock before its patience ran out.
func (m *Mutex) LockWithin(patience time.Duration) bool {
	if m.spin() {
		return true
	}
	expired := false
	defer time.AfterFunc(patience, func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		expired = true
		m.free.Broadcast()
	}).Stop()
	return m.sleep(&expired)
}

func (m *Mutex) sleep(expired *bool) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.free.L == nil {
		m.free.L = &m.mu
	}
	m.waiters.Add(1)
	defer m.waiters.Add(-1)
	for !m.TryLock() {
		if *expired {
			return false
		}
		m.free.Wait()
	}
	return true
}

// Unlock releases the lock.
func (m *Mutex) Unlock() {
	if m.held.Store(false); m.waiters.Load() > 0 {
		m.mu.Lock()
		m.free.Signal()
		m.mu.Unlock()
	}
}
