package harness

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"runtime"
	"sync"
)

// Do lends the harness to a program that is not a test. It runs work, then the
// cleanups, and returns what work passed to Fatalf or Skipf.
func Do(ctx context.Context, work func(T)) error {
	s := &scope{}
	var cancel context.CancelFunc
	s.ctx, cancel = context.WithCancel(ctx)
	s.call(func() { work(s) })
	cancel()
	for cleanup := s.pop(); cleanup != nil; cleanup = s.pop() {
		s.call(cleanup)
	}
	return s.err
}

// scope is a T outside the testing package.
type scope struct {
	ctx context.Context

	mu       sync.Mutex
	err      error
	cleanups []func()
}

// call gives f a goroutine of its own, for Fatalf to end.
func (s *scope) call(f func()) {
	var wg sync.WaitGroup
	wg.Go(f)
	wg.Wait()
}

func (s *scope) pop() func() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.cleanups) == 0 {
		return nil
	}
	last := s.cleanups[len(s.cleanups)-1]
	s.cleanups = s.cleanups[:len(s.cleanups)-1]
	return last
}

func (s *scope) Helper()                          {}
func (s *scope) Context() context.Context         { return s.ctx }
func (s *scope) Logf(format string, args ...any)  { log.Printf(format, args...) }
func (s *scope) Skipf(format string, args ...any) { s.Fatalf(format, args...) }

func (s *scope) Fatalf(format string, args ...any) {
	s.mu.Lock()
	s.err = errors.Join(s.err, fmt.Errorf(format, args...))
	s.mu.Unlock()
	runtime.Goexit()
}

func (s *scope) Failed() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.err != nil
}

func (s *scope) Cleanup(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.cleanups = append(s.cleanups, f)
}

func (s *scope) TempDir() string {
	dir, err := os.MkdirTemp("", "millrace-")
	check(s, err)
	s.Cleanup(func() { check(s, os.RemoveAll(dir)) })
	return dir
}
