package commitlog

import (
	"errors"
	"fmt"
	"math"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/millrace-io/millrace/internal/storage/vfs"
	"github.com/millrace-io/millrace/internal/wire/batch"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

func TestUnwrittenLogTouchesNoFile(t *testing.T) {
	f := newFixture(t, compacted)
	calls := f.countCalls()
	f.BeginEpoch(3)
	f.want("")
	_, compactErr := f.Compact(t.Context(), 1<<20, math.MaxInt64)
	must(t, errors.Join(compactErr, f.Sync(1), f.Maintain(), f.DeleteBefore(0), f.Truncate(0), f.Close()))
	equal(t, "the number of calls", len(calls), 0)
}

func TestIdleLogHoldsAndTouchesNoFile(t *testing.T) {
	f := newFixture(t, smallSegments)
	f.fill(10)
	must(t, f.Maintain())
	f.files.CloseIdle()
	f.files.CloseIdle()
	equal(t, "the number of open files", f.mem.OpenFiles(), 0)
	calls := f.countCalls()
	must(t, f.Maintain())
	equal(t, "the number of calls", len(calls), 0)
}

func TestAppendIsOneWriteAndTailReadIsFree(t *testing.T) {
	f := newFixture(t, nil)
	f.fill(3)
	f.want("0:k=000 1:k=001 2:k=002")
	calls := f.countCalls()
	f.fill(1)
	r, err := f.Read(ReadOptions{From: 3, Limit: ToStable, MaxBytes: 1000})
	must(t, err)
	defer r.Release()
	equal(t, "the range's size", r.Size, 72)
	equal(t, "the calls", fmt.Sprint(calls), "map[write:1]")
}

func TestReadBounds(t *testing.T) {
	f := newFixture(t, nil)
	f.fill(4)
	_, err := f.try(plain("k=004"))
	must(t, errors.Join(err, f.DeleteBefore(1)))
	for _, c := range []struct {
		ReadOptions
		batches int
		more    bool
	}{
		{ReadOptions{From: 1, MaxBytes: 1000}, 4, false},
		{ReadOptions{From: 1, MaxBytes: 1000, Limit: ToHighWatermark}, 3, false},
		{ReadOptions{From: 1, MaxBytes: 144}, 2, true},
		{ReadOptions{From: 1, MaxBytes: 143}, 1, true},
		{ReadOptions{From: 1, MaxBytes: 71}, 0, true},
		{ReadOptions{From: 1, MaxBytes: -5, AtLeastOne: true}, 1, true},
		{ReadOptions{From: 5, MaxBytes: 1000, Limit: ToHighWatermark}, 0, false},
	} {
		r, err := f.Read(c.ReadOptions)
		r.Release()
		if err != nil || r.Size != 72*c.batches || r.More != c.more || r.Next != c.From+protocol.Offset(c.batches) {
			t.Errorf("%+v gave %+v, %v", c, r, err)
		}
	}
	for _, from := range []protocol.Offset{-1, 0, 6} {
		_, err := f.Read(ReadOptions{From: from, MaxBytes: 1000})
		wantCode(t, err, kerr.OffsetOutOfRange)
	}
	wantCode(t, f.DeleteBefore(5), kerr.OffsetOutOfRange)
}

func TestRangeOutlivesItsSegment(t *testing.T) {
	f := newFixture(t, smallSegments)
	f.fill(10)
	r, err := f.Read(ReadOptions{MaxBytes: 72})
	must(t, errors.Join(err, f.Remove()))
	data, err := r.AppendTo(nil)
	must(t, errors.Join(err, batch.Batch(data).Check()))
	r.Release()
	equal(t, "the number of open files", f.mem.OpenFiles(), 0)
	names, err := f.mem.Crash(0).List("/")
	if err != nil || strings.Join(names, "") == testDir {
		t.Errorf("the disk still has %v, %v", names, err)
	}
	_, err = f.try(plain("a=1"))
	equal(t, "an append's error", err, ErrClosed)
}

func TestLogsShareTheBudgetOfOpenFiles(t *testing.T) {
	const budget = 10
	mem := vfs.NewMem()
	files := NewFiles(mem, budget)
	var ranges []Range
	for i := range 100 {
		l, err := Open(files, fmt.Sprint(i), DefaultConfig(), nil, Evidence{})
		must(t, err)
		_, err = l.Append(plain("k=000"), AppendOptions{})
		must(t, errors.Join(err, l.Sync(1)))
		r, err := l.Read(ReadOptions{MaxBytes: 1000})
		must(t, err)
		if ranges = append(ranges, r); mem.OpenFiles() > budget {
			t.Fatalf("%d files are open", mem.OpenFiles())
		}
	}
	for i, r := range ranges {
		file, _ := r.File()
		equal(t, "whether the range has a file", file != nil, i < budget/2)
		data, err := r.AppendTo(nil)
		must(t, errors.Join(err, batch.Batch(data).Check()))
		r.Release()
	}
}

func TestConcurrentWritersShareASync(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, nil)
		var syncs atomic.Int32
		disk := make(chan struct{})
		f.mem.Inject(func(op vfs.Op, _ string) error {
			if op == vfs.OpSync {
				syncs.Add(1)
				<-disk
			}
			return nil
		})
		var writers sync.WaitGroup
		for range 16 {
			f.fill(1) // Not held up by the sync that is under way.
			end := f.Offsets().End
			writers.Go(func() {
				if err := f.Sync(end); err != nil {
					t.Error(err)
				}
			})
			synctest.Wait()
		}
		close(disk)
		writers.Wait()
		equal(t, "the number of syncs", syncs.Load(), 2)
		f.reopen(f.mem.Crash(0))
		equal(t, "the end", f.Offsets().End, 16)
	})
}

func TestFailedSyncIsNeverRetried(t *testing.T) {
	f := newFixture(t, nil)
	f.fill(1)
	f.mem.Inject(func(op vfs.Op, _ string) error { return map[vfs.Op]error{vfs.OpSync: errInjected}[op] })
	wantCode(t, f.Sync(1), kerr.KafkaStorageError)
	f.mem.Inject(nil)
	wantCode(t, f.Sync(1), kerr.KafkaStorageError)
	_, err := f.Read(ReadOptions{MaxBytes: 1000})
	wantCode(t, err, kerr.KafkaStorageError)
	wantCode(t, f.Close(), kerr.KafkaStorageError)
	equal(t, "the number of open files", f.mem.OpenFiles(), 0)
}

// fillDisk leaves room for so many more bytes.
func (f *fixture) fillDisk(room int64) {
	space, err := f.mem.Space("/")
	must(f.t, err)
	f.mem.SetCapacity(space.Total - space.Free + room)
}

func TestFullDiskFailsWritesUntilThereIsSpace(t *testing.T) {
	f := newFixture(t, nil)
	f.add(sequenced(1, 0, 0, false, "a=1"))
	f.fillDisk(30)
	_, err := f.try(sequenced(1, 0, 1, false, "b=2"))
	if wantCode(t, err, kerr.KafkaStorageError); !strings.Contains(err.Error(), "free some space") {
		t.Errorf("%q names no remedy", err)
	}
	f.want("0:a=1")
	f.fillDisk(1 << 20)
	f.add(sequenced(1, 0, 1, false, "b=2"))
	f.restart()
	f.want("0:a=1 1:b=2")
}

func TestRetentionFreesAFullDisk(t *testing.T) {
	for _, room := range []int{1, 30} { // Too little for a checkpoint, then enough.
		f := newFixture(t, smallSegments)
		f.fill(4*room + 40)
		must(t, f.Checkpoint())
		f.fillDisk(0)
		f.settings.RetentionBytes = 40 * 72
		f.SetConfig(f.settings)
		if err := f.Maintain(); (err == nil) != (room > 1) {
			t.Errorf("freeing %d segments: %v", room, err)
		}
		f.fill(1)
		must(t, f.Sync(f.Offsets().End))
		before := f.Offsets()
		equal(t, "the start", int(before.Start), 4*room)
		f.reopen(f.mem.Crash(0))
		equal(t, "the start after a crash", f.Offsets().Start, before.Start)
		equal(t, "the end after a crash", f.Offsets().End, before.End)
	}
}

func TestTruncatedFileIsNeverAppendedTo(t *testing.T) {
	for _, to := range []protocol.Offset{0, 2} {
		f := newFixture(t, nil)
		f.fill(4)
		r, err := f.Read(ReadOptions{From: to, MaxBytes: 1000})
		must(t, errors.Join(err, f.Truncate(to)))
		f.add(plain("n=new"), plain("n=new"), plain("n=new"), plain("n=new"))
		if data, _ := r.AppendTo(nil); strings.Contains(string(data), "new") {
			t.Errorf("after truncating to %d, an old range shows new records", to)
		}
		r.Release()
	}
}

func at(offset protocol.Offset, epoch protocol.LeaderEpoch, b batch.Batch) batch.Batch {
	b.SetBaseOffset(offset)
	b.SetLeaderEpoch(epoch)
	return b
}

func TestAppendReplicated(t *testing.T) {
	f := newFixture(t, smallSegments)
	must(t, f.Reset(11)) // The leader's start is inside a batch.
	must(t, f.AppendReplicated(append(at(10, 1, plain("a=1", "b=2")), at(500, 2, plain("c=3"))...)))

	damaged := at(502, 2, plain("e=5"))
	damaged[len(damaged)-2]++
	wantCode(t, f.AppendReplicated(append(at(501, 2, plain("d=4")), damaged...)), kerr.CorruptMessage)
	wantCode(t, f.AppendReplicated(at(501, 2, plain("d=4"))[:65]), kerr.CorruptMessage)
	wantCode(t, f.AppendReplicated(append(at(502, 2, plain("d=4")), at(501, 2, plain("e=5"))...)), kerr.CorruptMessage)
	wantCode(t, f.AppendReplicated(at(500, 2, plain("d=4"))), kerr.OffsetOutOfRange)

	for offset := protocol.Offset(600); offset < 1000; offset += 100 { // Gaps at a roll, too.
		must(t, f.AppendReplicated(at(offset, 2, plain("g=0"))))
	}
	f.reopen(f.mem.Kill())
	f.SetHighWatermark(1000)
	f.want("10:a=1 11:b=2 500:c=3 600:g=0 700:g=0 800:g=0 900:g=0")
	must(t, f.Truncate(650))
	equal(t, "the end", f.Offsets().End, 601)
}

func TestAppendRefusals(t *testing.T) {
	f := newFixture(t, smallSegments)
	_, err := f.try(plain("k=" + strings.Repeat("x", 300)))
	wantCode(t, err, kerr.RecordListTooLarge)
	_, err = f.try(plain())
	wantCode(t, err, kerr.InvalidRecord)
	f.BeginEpoch(2)
	_, err = f.Append(plain("a=1"), AppendOptions{Epoch: 1})
	wantCode(t, err, kerr.NotLeaderForPartition)
}

func TestEpochEnd(t *testing.T) {
	f := newFixture(t, nil)
	ends := func() (all string) {
		for asked := range protocol.LeaderEpoch(9) {
			epoch, end := f.EpochEnd(asked)
			all += fmt.Sprintf("%d@%d ", epoch, end)
		}
		return all
	}
	for _, epoch := range []protocol.LeaderEpoch{2, 4, 5} {
		f.BeginEpoch(epoch)
		f.fill(10)
	}
	f.BeginEpoch(6) // Writes nothing.
	equal(t, "where epoch 7 begins", f.BeginEpoch(7), 30)
	equal(t, "the ends", ends(), "0@0 1@0 2@10 2@10 4@20 5@30 5@30 7@30 -1@-1 ")
	must(t, f.Truncate(30))
	equal(t, "the last epoch, once the empty one is cut", f.LastEpoch(), 5)
	must(t, errors.Join(f.Truncate(20), f.DeleteBefore(12)))
	f.restart()
	equal(t, "the ends", ends(), "0@12 1@12 2@12 3@12 4@20 -1@-1 -1@-1 -1@-1 -1@-1 ")
}

// Everything runs at once, on real files, for the race detector's benefit too.
func TestAppendReadAndCompactConcurrently(t *testing.T) {
	const records = 1500
	config := DefaultConfig()
	config.SegmentBytes, config.Compact = 8<<10, true
	dir, files := filepath.Join(t.TempDir(), testDir), NewFiles(vfs.OS{}, 4)
	l, err := Open(files, dir, config, nil, Evidence{})
	must(t, err)
	var done atomic.Bool
	var others sync.WaitGroup
	for _, work := range []func() error{
		func() error { _, err := l.Compact(t.Context(), 1<<20, math.MaxInt64); return err },
		func() error { files.CloseIdle(); return l.Maintain() },
		func() error { return l.Sync(l.Offsets().End) },
		func() error {
			end := l.Offsets().Stable
			got, err := consume(l, 0, ToStable, 2000)
			if keys := len(fold(got)); err == nil && keys < min(int(end), 50) {
				err = fmt.Errorf("a reader found only %d keys", keys)
			}
			return err
		},
	} {
		others.Go(func() {
			for last := false; !last; {
				last = done.Load()
				if err := work(); err != nil {
					t.Error(err)
					return
				}
			}
		})
	}
	for i := range records {
		at, err := l.Append(plain(fmt.Sprintf("%d=%d", i%50, i)), AppendOptions{})
		if l.SetHighWatermark(at.Next); i%100 == 0 {
			err = errors.Join(err, l.Sync(at.Next))
		}
		if err != nil {
			t.Error(err)
		}
	}
	done.Store(true)
	others.Wait()
	must(t, l.Close())

	l, err = Open(files, dir, config, nil, Evidence{})
	must(t, err)
	defer l.Close()
	got, err := consume(l, 0, ToStable, 1<<20)
	must(t, err)
	if store := fold(got); len(store) != 50 || store["49"] != fmt.Sprint(records-1) || len(got) > records/4 {
		t.Errorf("%d records restore to %v", len(got), store)
	}
}
