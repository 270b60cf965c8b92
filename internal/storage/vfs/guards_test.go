package vfs

import (
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

func TestAMutexExcludesAndCanBeGivenUpOn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var mu Mutex
		var holders sync.WaitGroup
		count, began := 0, time.Now()
		for range 10 {
			holders.Go(func() {
				mu.Lock()
				defer mu.Unlock()
				seen := count
				time.Sleep(time.Second)
				count = seen + 1
			})
		}
		if synctest.Wait(); mu.LockWithin(time.Second/2) || time.Since(began) != time.Second/2 {
			t.Errorf("the wait ended after %v", time.Since(began))
		}
		if holders.Wait(); count != 10 || !mu.LockWithin(0) {
			t.Errorf("the count is %d", count)
		}
	})
}

func TestAWatchdogTellsOfACallThatHangsAndOfItsEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		mem, began := NewMem(), time.Now()
		var news []string
		disk := Watch(mem, 10*time.Second, func(name string, stalled bool) {
			news = append(news, fmt.Sprint(name, " ", stalled, " ", time.Since(began)))
		})
		mem.Inject(func(op Op, name string) error {
			if op == OpSync {
				time.Sleep(map[string]time.Duration{"/slow.tmp": 9 * time.Second, "/hung.tmp": time.Minute}[name])
			}
			return nil
		})
		for _, name := range []string{"/slow", "/hung"} {
			if err := ReplaceFile(disk, name, nil); err != nil {
				t.Fatal(err)
			}
		}
		if want := "[/hung.tmp true 19s /hung.tmp false 1m9s]"; fmt.Sprint(news) != want {
			t.Errorf("got %v, want %s", news, want)
		}
	})
}

func TestAReserveIsSpentOnAFullDiskAndTakenAgainLater(t *testing.T) {
	mem := NewMem()
	mem.SetCapacity(1000)
	r := NewReserve(mem, "/", 100)
	if err := r.Restore(); err != nil || WriteFile(mem, "/records", make([]byte, 900)) != nil || !IsFull(WriteFile(mem, "/more", []byte{1})) {
		t.Fatalf("the reserve does not hold its 100 bytes: %v", err)
	}
	if err := WriteFile(r, "/metadata", make([]byte, 50)); err != nil || r.Restore() != nil || !r.Spent() {
		t.Fatalf("the write gave %v, and the reserve is spent: %v", err, r.Spent())
	}
	if err := mem.Remove("/records"); err != nil || r.Restore() != nil || r.Spent() {
		t.Errorf("the reserve is still spent: %v", err)
	}
}
