package commitlog

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math"
	"strings"
	"syscall"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/millrace-io/millrace/internal/storage/journal"
	"github.com/millrace-io/millrace/internal/storage/vfs"
	"github.com/millrace-io/millrace/internal/wire/batch"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// twin returns another log with the same batches.
func (f *fixture) twin() *fixture {
	other := newFixture(f.t, func(c *Config) { *c = f.settings })
	must(f.t, f.Scan(0, math.MaxInt64, func(b batch.Batch) error { return other.AppendReplicated(b) }))
	other.SetHighWatermark(f.Offsets().HighWatermark)
	return other
}

func (f *fixture) source(wanted Span) ([]byte, protocol.Offset, bool, error) {
	for _, h := range f.Holes() {
		if h.From <= wanted.From && wanted.From < h.To {
			return nil, h.To, false, nil
		}
	}
	r, err := f.Read(ReadOptions{From: wanted.From, Before: wanted.To, MaxBytes: 1 << 20, AtLeastOne: true, Verify: true})
	defer r.Release()
	data, _ := r.AppendTo(nil)
	return data, r.Next, true, err
}

func (f *fixture) scrub() {
	f.t.Helper()
	for from, done := protocol.Offset(0), false; !done; {
		var err error
		from, _, done, err = f.Scrub(from, 100)
		must(f.t, err)
	}
}

func (f *fixture) repairFrom(other *fixture) {
	f.t.Helper()
	for _, h := range f.Holes() {
		must(f.t, f.Repair(context.Background(), Patch{Span: h, Source: other.source}))
	}
	must(f.t, f.Rebuild())
}

func (f *fixture) giveUp() {
	f.t.Helper()
	for _, h := range f.Holes() {
		filler, err := f.Filler(h)
		must(f.t, err)
		must(f.t, f.Repair(context.Background(), Patch{Span: h, Source: func(Span) ([]byte, protocol.Offset, bool, error) { return filler, h.To, true, nil }}))
	}
	must(f.t, f.Rebuild())
}

func (f *fixture) wantHoles(want string) {
	f.t.Helper()
	equal(f.t, "the holes", fmt.Sprint(f.Holes()), want)
}

func (f *fixture) contents() []byte {
	var all []byte
	must(f.t, f.Scan(f.Offsets().Start, math.MaxInt64, func(b batch.Batch) error {
		all = append(all, b...)
		return nil
	}))
	return all
}

// stops are the ways in which a log comes to be opened again: with its records under a
// checkpoint, or only under the mark.
var stops = map[string]func(*fixture){
	"checkpointed": func(f *fixture) { f.stale = true; must(f.t, f.Close()) },
	"synced":       func(f *fixture) { must(f.t, f.Sync(math.MaxInt64)); f.mem = f.mem.Kill() },
}

func TestAnyDamagedByteCostsOneBatchAndIsRepaired(t *testing.T) {
	for name, stop := range stops {
		for position := range int64(8 * 72) {
			t := labelled{t, fmt.Sprintf("%s, byte %d", name, position)}
			f := newFixture(t, smallSegments)
			f.fill(8)
			good := f.twin()
			stop(f)
			f.flip(f.names(segmentSuffix)[position/(4*72)], position%(4*72))
			f.reopen(f.mem)
			f.scrub()
			if offset := position / 72; isLeaderEpoch(position) {
				f.wantHoles("[]")
			} else {
				f.wantHoles(fmt.Sprintf("[{%d %d}]", offset, offset+1))
				before, err := consume(f.Log, 0, ToEnd, 1000)
				wantCode(t, err, kerr.KafkaStorageError)
				after, err := consume(f.Log, protocol.Offset(offset+1), ToEnd, 1000)
				must(t, err)
				equal(t, "the records around the hole", len(before)+len(after), 7)
			}
			f.repairFrom(good)
			f.reopen(f.mem.Crash(0))
			equal(t, "equality with the good copy", bytes.Equal(f.contents(), good.contents()), true)
		}
	}
}

func TestAMissingOrShortSegmentIsAHole(t *testing.T) {
	for name, stop := range stops {
		for i := range 3 {
			for _, remove := range []bool{false, true} {
				t := labelled{t, fmt.Sprintf("%s, segment %d, removed %v", name, i, remove)}
				f := newFixture(t, smallSegments)
				f.fill(12)
				good := f.twin()
				stop(f)
				file := f.names(segmentSuffix)[i]
				if must(t, vfs.WriteFile(f.mem, file, nil)); remove {
					must(t, f.mem.Remove(file))
				}
				f.reopen(f.mem)
				f.scrub()
				f.wantHoles(fmt.Sprintf("[{%d %d}]", 4*i, 4*i+4))
				f.fill(1)
				good.fill(1)
				f.restart()
				f.repairFrom(good)
				got, err := consume(f.Log, 0, ToStable, 1000)
				must(t, err)
				equal(t, "the records", len(got), 13)
			}
		}
	}
}

func TestLogsWithOverlappingHolesGiveEachOtherWhatTheyHave(t *testing.T) {
	a := newFixture(t, nil)
	a.fill(6)
	b := a.twin()
	for f, damaged := range map[*fixture][]int64{a: {1, 2}, b: {2, 3}} {
		must(t, f.Close())
		for _, offset := range damaged {
			f.flip(f.names(segmentSuffix)[0], 72*offset+70)
		}
		f.reopen(f.mem)
	}
	a.repairFrom(b)
	b.repairFrom(a)
	a.wantHoles("[{2 3}]")
	b.wantHoles("[{2 3}]")
	a.giveUp()
	b.repairFrom(a)
	b.want("0:k=000 1:k=001 3:k=003 4:k=004 5:k=005")
}

func TestABatchInsideARecordIsNotTakenForTheNext(t *testing.T) {
	f := newFixture(t, nil)
	inner := plain("forged=1")
	inner.SetBaseOffset(1)
	var w batch.Builder
	w.Add(nowMs(), nil, inner)
	w.Add(nowMs(), nil, nil)
	f.add(w.Build(), plain("a=1"))
	must(t, f.Close())
	f.flip(f.names(segmentSuffix)[0], 11) // The length.
	f.reopen(f.mem)
	f.wantHoles("[{0 2}]")
}

func TestABadSectorIsAHoleAndADeadDiskIsNot(t *testing.T) {
	f := newFixture(t, nil)
	f.fill(3)
	f.mem.Inject(func(vfs.Op, string) error { return syscall.EIO })
	_, _, _, err := f.Scrub(0, 1000)
	wantCode(t, err, kerr.KafkaStorageError)
	f.wantHoles("[]")

	// Reads of the contents fail. Every other one here only asks for the size.
	reads := 0
	f.mem.Inject(func(op vfs.Op, _ string) error {
		if op != vfs.OpRead {
			return nil
		}
		if reads++; reads == 1 || reads == 2 || reads == 4 {
			return syscall.EIO
		}
		return nil
	})
	f.scrub()
	equal(t, "whether there is a hole", len(f.Holes()) > 0, true)
	must(t, f.Resurvey())
	f.wantHoles("[]")
}

func transactionsAcrossAHole(t *testing.T, stop func(*fixture), commit bool) (f, good *fixture) {
	f = newFixture(t, nil)
	first := sequenced(7, 0, 0, true, "a=1")
	f.add(first, marker(7, 1, commit), sequenced(7, 1, 0, true, "b=1"), marker(7, 2, true))
	good = f.twin()
	stop(f)
	f.flip(f.names(segmentSuffix)[0], int64(len(first))+70)
	f.reopen(f.mem)
	f.scrub()
	f.wantHoles("[{1 2}]")
	return f, good
}

func TestADamagedAbortMarkerNeverShowsItsRecords(t *testing.T) {
	for name, stop := range stops {
		t.Run(name, func(t *testing.T) {
			f, good := transactionsAcrossAHole(t, stop, false)
			got, _ := consume(f.Log, 0, ToStable, 1000)
			equal(t, "what is read meanwhile", strings.Join(got, " "), "")
			f.repairFrom(good)
			f.want("2:b=1")

			f, _ = transactionsAcrossAHole(t, stop, false)
			f.giveUp()
			f.restart()
			f.want("2:b=1")
			f.twin().want("2:b=1")
		})
	}
}

func TestACommitThatTheCheckpointKnowsOutlivesItsMarker(t *testing.T) {
	f, _ := transactionsAcrossAHole(t, stops["checkpointed"], true)
	f.giveUp()
	f.twin().want("0:a=1 2:b=1")
}

func TestAPowerCutAtAnyStepOfARepairLosesNothingMore(t *testing.T) {
	for call, reached := 0, true; reached; call++ {
		f, good := transactionsAcrossAHole(t, stops["synced"], false)
		var next *vfs.Mem
		left := call
		f.mem.Inject(func(op vfs.Op, _ string) error {
			if left--; left == -1 {
				next = f.mem.Crash(uint64(call))
			}
			return nil
		})
		_ = errors.Join(f.Repair(context.Background(), Patch{Span: Span{1, 2}, Source: good.source}), f.Rebuild())
		if reached = next != nil; reached {
			f.t = labelled{t, fmt.Sprint("call ", call)}
			f.evidence.Reach.End = 4
			f.reopen(next)
			if _, short := f.Short(); short {
				continue // The mark, which is never synced, was lost as well.
			}
			f.SetHighWatermark(4)
			f.repairFrom(good)
			f.want("2:b=1")
		}
	}
}

func TestADamagedCheckpointIsRebuiltAndRestoresNothingDeleted(t *testing.T) {
	f := newFixture(t, smallSegments)
	f.fill(9)
	must(t, errors.Join(f.Truncate(8), f.DeleteBefore(6), f.Close()))
	f.evidence.Reach = f.Reach()
	f.flip(f.names(checkpointName)[0], 20)
	f.reopen(f.mem)
	f.want("6:k=006 7:k=007")

	f.stale = true
	must(t, f.Checkpoint())
	f.flip(f.names(checkpointName)[0], 20)
	f.scrub()
	must(t, f.Checkpoint())
	f.version1 = true // Which refuses a damaged one.
	f.reopen(f.mem.Kill())
}

func TestALostDirectoryIsShortUntilTheLossIsAccepted(t *testing.T) {
	for remedy, want := range map[Remedy]string{KeepTheRest: "2 []", KeepOffsets: "5 [{2 5}]", KeepNothing: "2 []"} {
		f := newFixture(t, nil)
		f.fill(5)
		must(t, errors.Join(f.DeleteBefore(2), f.Close(), f.mem.RemoveAll(testDir)))
		f.evidence.Reach = f.Reach()
		for range 2 { // The evidence outlives a restart.
			f.reopen(f.mem)
			lost, short := f.Short()
			equal(t, "what is lost", fmt.Sprint(lost, short), "{2 5} true")
			_, err := f.try(plain("a=1"))
			wantCode(t, err, kerr.KafkaStorageError)
		}
		must(t, f.AcceptLoss(remedy))
		f.reopen(f.mem.Crash(0))
		at, err := f.try(plain("a=1"))
		must(t, err)
		equal(t, "the next offset and the holes", fmt.Sprint(at.First, f.Holes()), want)
	}
}

func (f *fixture) addJournaled(records ...string) {
	b, before := plain(records...), f.Offsets().End
	f.add(b)
	f.evidence.Journal = append(f.evidence.Journal, journal.Entry{Truncations: f.Reach().Truncations, From: before, Durable: before, Batches: b})
}

func TestTheJournalRestoresWhatAPowerCutTookAndUndoesNoTruncation(t *testing.T) {
	for seed := range uint64(50) {
		f := newFixture(labelled{t, fmt.Sprint("seed ", seed)}, smallSegments)
		for i := range 6 {
			f.addJournaled(fmt.Sprint("old=", i))
		}
		must(t, f.Truncate(2))
		f.addJournaled("new=2")
		f.reopen(f.mem.Crash(seed))
		f.SetHighWatermark(math.MaxInt64)
		f.want("0:old=0 1:old=1 2:new=2")
	}
}

func TestTombstonesAndMarkersStayAboveTheFloor(t *testing.T) {
	f := newFixture(t, func(c *Config) { compacted(c); c.DeleteRetentionMs = 0 })
	f.add(plain("a"), plain("b"), plain("c=1"))
	f.seal()
	for floor, want := range []string{"0:a 1:b 2:c=1", "1:b 2:c=1", "2:c=1"} {
		for range 2 {
			_, err := f.Compact(context.Background(), 1<<20, protocol.Offset(floor))
			must(t, err)
		}
		f.want(want)
	}
}

func TestRecordsThatAFailedSyncLeftInTheCacheAreWrittenAgain(t *testing.T) {
	f := newFixture(t, nil)
	f.add(plain("a=0"))
	must(t, f.Sync(1))
	f.add(plain("a=1"))
	f.mem.KeepPages(true)
	f.mem.Inject(func(op vfs.Op, _ string) error { return map[vfs.Op]error{vfs.OpSync: syscall.EIO}[op] })
	wantCode(t, f.Sync(2), kerr.KafkaStorageError)
	f.reopen(f.mem.Kill())
	must(t, f.Sync(2))
	f.reopen(f.mem.Crash(0))
	f.SetHighWatermark(2)
	f.want("0:a=0 1:a=1")
}

func TestARepairKeepsTheRecordsOfABatchThatTheLogStartsIn(t *testing.T) {
	f := newFixture(t, nil)
	f.add(plain("a=0", "a=1", "a=2"), plain("a=3"))
	good := f.twin()
	f.AdvanceStart(1)
	stops["checkpointed"](f)
	f.flip(f.names(segmentSuffix)[0], 70)
	f.reopen(f.mem)
	f.scrub()
	f.wantHoles("[{1 3}]")
	f.repairFrom(good)
	f.wantHoles("[]")
	equal(t, "equality with the good copy", bytes.Equal(f.contents(), good.contents()), true)
}

func TestASkippedJournalEntryNeverReplacesALaterRecord(t *testing.T) {
	f := newFixture(t, nil)
	f.addJournaled("a=0")
	must(t, f.Sync(1))
	f.add(plain("lost=1"))
	f.addJournaled("stale=2")
	f.evidence.Journal[1].Durable = 1
	f.reopen(f.mem.Crash(0))
	f.add(plain("new=1"))
	must(t, f.Sync(2))
	f.addJournaled("new=2")
	f.reopen(f.mem.Crash(0))
	f.SetHighWatermark(3)
	f.want("0:a=0 1:new=1 2:new=2")
}

// badSector fails reads of segments by a pattern, which spares the calls that ask for the size.
func (f *fixture) badSector(sizesFirst int, pattern ...bool) {
	reads := -sizesFirst - 1
	f.mem.Inject(func(op vfs.Op, name string) error {
		if op == vfs.OpRead && strings.HasSuffix(name, segmentSuffix) {
			if reads++; reads >= 0 && reads < len(pattern) && pattern[reads] {
				return syscall.EIO
			}
		}
		return nil
	})
}

func TestAReadOrARecoveryThatMeetsABadSectorMakesAHole(t *testing.T) {
	f := newFixture(t, nil)
	f.fill(3)
	f.badSector(0, true, true, false, true)
	wantCode(t, f.Scan(0, 3, func(batch.Batch) error { return nil }), kerr.KafkaStorageError)
	f.wantHoles("[{0 3}]")

	f = newFixture(t, nil)
	f.fill(3)
	stops["synced"](f)
	f.badSector(1, true, false, true)
	f.reopen(f.mem)
	f.wantHoles("[{0 3}]")
}

// No checksum covers a base offset, and a follower's log may have gaps.
func TestADamagedOffsetBeyondTheSyncedPartIsNotTakenForAGap(t *testing.T) {
	for name, c := range map[string]struct {
		journaled bool
		damaged   int
		want      string
	}{
		"in the middle":                 {true, 1, "0:a=0 1:a=1 2:a=2"},
		"at the end":                    {true, 2, "0:a=0 1:a=1 2:a=2"},
		"without a journal":             {false, 1, "0:a=0"},
		"at the end, without a journal": {false, 2, "0:a=0 1:a=1"},
	} {
		f := newFixture(labelled{t, name}, nil)
		for i := range 3 {
			f.addJournaled(fmt.Sprint("a=", i))
		}
		size, killed := len(f.evidence.Journal[0].Batches), f.mem.Kill()
		if !c.journaled {
			f.evidence.Journal = nil
		}
		file, err := killed.Open(f.path(fileName(0, segmentSuffix)))
		must(t, err)
		_, err = file.WriteAt([]byte{byte(c.damaged) ^ 4}, int64(c.damaged*size+7))
		must(t, errors.Join(err, file.Close()))
		f.reopen(killed)
		f.SetHighWatermark(math.MaxInt64)
		f.want(c.want)
	}
}
