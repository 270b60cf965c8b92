package journal

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/millrace-io/millrace/internal/storage/vfs"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

var orders = protocol.PartitionID{TopicID: protocol.UUID{1}}

func open(t *testing.T, disk vfs.FS) *Journal {
	t.Helper()
	j, err := Open(disk, "/", 2*(firstRound+1000), func() {})
	if err != nil {
		t.Fatal(err)
	}
	return j
}

func entry(n int) *Entry {
	return &Entry{Partition: orders, From: protocol.Offset(n), Batches: bytes.Repeat([]byte{byte(n)}, 100)}
}

func offsets(t *testing.T, j *Journal) (found []int) {
	t.Helper()
	entries, err := j.Entries(orders)
	for _, e := range entries {
		if found = append(found, int(e.From)); !bytes.Equal(e.Batches, entry(int(e.From)).Batches) {
			t.Fatalf("entry %d has %v", e.From, e.Batches)
		}
	}
	if err != nil {
		t.Fatal(err)
	}
	return found
}

func commit(t *testing.T, j *Journal, numbers ...int) {
	t.Helper()
	for _, n := range numbers {
		if err := j.Wait(j.Add(entry(n))); err != nil {
			t.Fatal(err)
		}
	}
}

func secured(map[protocol.PartitionID]bool) error { return nil }

func TestWhatArrivesDuringASyncSharesTheNext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk, gate, syncs := vfs.NewMem(), make(chan struct{}), 0
		j := open(t, disk)
		commit(t, j, 0)
		disk.Inject(func(op vfs.Op, _ string) error {
			if op == vfs.OpSync {
				syncs++
				<-gate
			}
			return nil
		})
		var writers sync.WaitGroup
		for n := 1; n < 5; n++ {
			writers.Go(func() { commit(t, j, n) })
			synctest.Wait()
		}
		close(gate)
		if writers.Wait(); syncs != 2 {
			t.Errorf("four writers took %d syncs", syncs)
		}
	})
}

func TestAPowerCutAtAnyCallKeepsAllThatWasNotDrained(t *testing.T) {
	for call, reached := 0, true; reached; call++ {
		for seed := range uint64(4) {
			disk, left := vfs.NewMem(), call
			j := open(t, disk)
			var next *vfs.Mem
			disk.Inject(func(vfs.Op, string) error {
				if left--; left == -1 {
					next = disk.Crash(seed)
				}
				return nil
			})
			// Entries from drained up to acked are owed. A file holds six.
			drained, acked := 0, 0
			for ; acked < 30 && j.Wait(j.Add(entry(acked))) == nil; acked++ {
				if acked%6 == 2 && j.Drain(func(map[protocol.PartitionID]bool) error { drained = acked - 2; return nil }) != nil {
					acked++
					break
				}
			}
			if reached = next != nil; !reached {
				break
			}
			got := fmt.Sprint(offsets(t, open(t, next)))
			var owed []int
			for n := drained; n < acked; n++ {
				owed = append(owed, n)
			}
			if !strings.Contains(got, strings.Trim(fmt.Sprint(owed), "[]")) {
				t.Fatalf("call %d, seed %d: the journal has %s, and owes %v", call, seed, got, owed)
			}
		}
	}
}

func TestARoundVoidsTheRestOfItsPageAndNoMore(t *testing.T) {
	disk := vfs.NewMem()
	j, err := Open(disk, "/", 2*(firstRound+2*pageBytes), func() {})
	if err != nil {
		t.Fatal(err)
	}
	commit(t, j, 0)
	old := bytes.Repeat([]byte{0xff}, 2)
	if _, err := j.files[0].handle.WriteAt(old, firstRound+pageBytes-1); err != nil {
		t.Fatal(err)
	}
	commit(t, j, 1)
	if _, err := j.files[0].handle.ReadAt(old, firstRound+pageBytes-1); err != nil || old[0] != 0 || old[1] != 0xff {
		t.Errorf("around the page's end the file has %x (%v)", old, err)
	}
	if got := fmt.Sprint(offsets(t, j)); got != "[0 1]" {
		t.Errorf("the journal holds %s", got)
	}
}

func TestAFullJournalRefusesUntilItIsDrained(t *testing.T) {
	disk := vfs.NewMem()
	j := open(t, disk)
	commit(t, j, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11)
	failure := errors.New("a log cannot be synced")
	if j.Add(entry(12)) != nil || !errors.Is(j.Drain(func(map[protocol.PartitionID]bool) error { return failure }), failure) || !j.Holds(orders) {
		t.Fatal("the journal made room before its logs were safe")
	}
	if err := j.Drain(secured); err != nil || j.Holds(orders) {
		t.Fatalf("it still holds the log: %v", err)
	}
	commit(t, j, 12)
	if got := offsets(t, open(t, disk.Crash(0))); fmt.Sprint(got) != "[12]" {
		t.Errorf("a replay gives %v", got)
	}
}

func TestAFileWhoseSyncFailedTakesNoMore(t *testing.T) {
	disk := vfs.NewMem()
	j := open(t, disk)
	commit(t, j, 0)
	disk.Inject(func(op vfs.Op, name string) error {
		if op == vfs.OpSync && name == "/journal-0" {
			return errors.New("input/output error")
		}
		return nil
	})
	if j.Wait(j.Add(entry(1))) == nil {
		t.Fatal("the round was acknowledged")
	}
	commit(t, j, 2)
	if got := offsets(t, open(t, disk.Crash(0))); fmt.Sprint(got) != "[0 2]" {
		t.Errorf("a replay gives %v", got)
	}
}

func TestDamageBeforeTheLastRoundIsReported(t *testing.T) {
	const round = roundHeaderSize + entryHeaderSize + 100
	for _, position := range []int{0, 15, firstRound, firstRound + 9, firstRound + round - 1, firstRound + round + 20} {
		disk := vfs.NewMem()
		commit(t, open(t, disk), 0, 1, 2)
		data, _ := vfs.ReadFile(disk, "/journal-0")
		data[position] ^= 1
		if err := vfs.WriteFile(disk, "/journal-0", data); err != nil || !open(t, disk).Damaged() {
			t.Errorf("damage at byte %d went unnoticed (%v)", position, err)
		}
	}
}

func FuzzParse(f *testing.F) {
	round := appendEntry(make([]byte, roundHeaderSize), entry(1))
	sealRound(round, salt{1})
	f.Add(round)
	f.Fuzz(func(t *testing.T, rounds []byte) {
		if len(rounds) > roundHeaderSize && rand.New(rand.NewPCG(uint64(len(rounds)), 0)).IntN(2) == 0 {
			rounds = bytes.Clone(rounds)
			sealRound(rounds, salt{1})
		}
		header := encodeHeader(1, salt{1})
		size := 0
		for _, e := range parse(append(append(header, make([]byte, firstRound-headerSize)...), rounds...)).entries {
			size += entryHeaderSize + len(e.Batches)
		}
		if size > len(rounds) {
			t.Fatalf("%d bytes gave entries of %d", len(rounds), size)
		}
	})
}
