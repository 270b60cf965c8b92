package commitlog

import (
	"bytes"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"go.uber.org/goleak"

	"github.com/millrace-io/millrace/internal/storage/vfs"
	"github.com/millrace-io/millrace/internal/wire/batch"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const testDir = "orders-0"

// reporter is what testing.T and rapid.T share.
type reporter interface {
	Helper()
	Fatalf(format string, args ...any)
}

func must(t reporter, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

func wantCode(t reporter, err error, code *kerr.Error) {
	t.Helper()
	if !errors.Is(err, code) {
		t.Fatalf("got %v, want %s", err, code.Message)
	}
}

func equal[T comparable](t reporter, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s is %+v, want %+v", what, got, want)
	}
}

// fixture is a log on a disk in memory.
type fixture struct {
	*Log
	t        reporter
	mem      *vfs.Mem
	settings Config
	evidence Evidence
	version1 bool
}

func newFixture(t reporter, adjust func(*Config)) *fixture {
	f := &fixture{t: t, mem: vfs.NewMem(), settings: DefaultConfig()}
	if adjust != nil {
		adjust(&f.settings)
	}
	f.reopen(f.mem)
	return f
}

func smallSegments(c *Config) { c.SegmentBytes, c.IndexIntervalBytes = 300, 100 }

func compacted(c *Config) { smallSegments(c); c.Compact, c.Delete = true, false }

func (f *fixture) tryOpen(mem *vfs.Mem) (err error) {
	f.mem = mem
	files := NewFiles(mem, 8)
	if !f.version1 {
		files.UseVersion2()
	}
	f.Log, err = Open(files, testDir, f.settings, nil, f.evidence)
	return err
}

func (f *fixture) reopen(mem *vfs.Mem) {
	f.t.Helper()
	must(f.t, f.tryOpen(mem))
}

func (f *fixture) restart() {
	f.t.Helper()
	committed := f.Offsets().HighWatermark
	must(f.t, f.Close())
	f.reopen(f.mem.Crash(0))
	f.SetHighWatermark(committed)
}

// build makes a batch from records written as "key=value"; "key" is a tombstone.
func build(w batch.Builder, timestamp int64, records ...string) batch.Batch {
	for _, r := range records {
		key, value, _ := bytes.Cut([]byte(r), []byte("="))
		w.Add(timestamp, key, value)
	}
	return w.Build()
}

func plain(records ...string) batch.Batch { return build(batch.Builder{}, nowMs(), records...) }

func sequenced(id int64, epoch int16, sequence int32, transactional bool, records ...string) batch.Batch {
	var w batch.Builder
	w.Producer(id, epoch, sequence, transactional)
	return build(w, nowMs(), records...)
}

func marker(id int64, epoch int16, commit bool) batch.Batch {
	return batch.Marker{ProducerID: id, ProducerEpoch: epoch, Commit: commit}.Build(nowMs())
}

func (f *fixture) try(b batch.Batch) (Appended, error) {
	return f.Append(b, AppendOptions{Epoch: max(0, f.LastEpoch())})
}

// add appends batches and raises the high watermark past them.
func (f *fixture) add(batches ...batch.Batch) {
	f.t.Helper()
	for _, b := range batches {
		at, err := f.try(b)
		must(f.t, err)
		f.SetHighWatermark(at.Next)
	}
}

// fill appends n batches of 72 bytes, each of one record.
func (f *fixture) fill(n int) {
	f.t.Helper()
	for range n {
		f.add(plain(fmt.Sprintf("k=%03d", f.Offsets().End)))
	}
}

func (f *fixture) seal() {
	f.t.Helper()
	f.mu.Lock()
	defer f.mu.Unlock()
	must(f.t, f.roll())
}

func describe(r batch.Record) string {
	if r.Value == nil {
		return fmt.Sprintf("%d:%s", r.Offset, r.Key)
	}
	return fmt.Sprintf("%d:%s=%s", r.Offset, r.Key, r.Value)
}

// consume reads as a Kafka consumer does, filtering aborted records by the same
// means, and returns what it got before any error.
func consume(l *Log, from protocol.Offset, limit Limit, maxBytes int) (records []string, err error) {
	for {
		r, err := l.Read(ReadOptions{From: from, Limit: limit, MaxBytes: maxBytes, AtLeastOne: true})
		if err != nil || r.Size == 0 {
			return records, err
		}
		data, err := r.AppendTo(nil)
		if r.Release(); err != nil {
			return records, err
		}
		skipping, pending := map[int64]bool{}, map[protocol.Offset]int64{}
		for _, txn := range r.Aborted {
			pending[txn.First] = txn.ProducerID
		}
		for first := true; len(data) > 0; first = false {
			var b batch.Batch
			if b, data, err = batch.Cut(data); err != nil || b.Check() != nil || b.LastOffset() < from || (!first && r.Size > maxBytes) {
				return records, fmt.Errorf("a read from %d served a bad or surplus batch", from)
			}
			for start, id := range pending {
				if start <= b.LastOffset() {
					skipping[id] = true
					delete(pending, start)
				}
			}
			if m, ok := b.Marker(); ok && !m.Commit {
				delete(skipping, m.ProducerID)
			} else if !b.IsControl() && (!b.IsTransactional() || !skipping[b.ProducerID()]) {
				err = b.Each(func(r batch.Record) error {
					if r.Offset >= from {
						records = append(records, describe(r))
					}
					return nil
				})
			}
			if from = b.NextOffset(); err != nil {
				return records, err
			}
		}
		if r.Next < from || r.More != (r.Next < r.Offsets.Limit(limit)) {
			return records, fmt.Errorf("a read up to %d says to go on at %d, more: %v", from, r.Next, r.More)
		}
		from = r.Next
	}
}

// want checks what a read_committed consumer gets from the log's start.
func (f *fixture) want(records string) {
	f.t.Helper()
	got, err := consume(f.Log, f.Offsets().Start, ToStable, 1<<20)
	must(f.t, err)
	equal(f.t, "the log", strings.Join(got, " "), records)
}

func (f *fixture) names(suffix string) (names []string) {
	f.t.Helper()
	all, err := f.mem.List(testDir)
	must(f.t, err)
	for _, name := range all {
		if strings.HasSuffix(name, suffix) {
			names = append(names, testDir+"/"+name)
		}
	}
	return names
}

// flip durably damages one byte of a file.
func (f *fixture) flip(name string, position int64) {
	f.t.Helper()
	data, err := vfs.ReadFile(f.mem, name)
	must(f.t, err)
	data[position] ^= 0x04
	must(f.t, vfs.WriteFile(f.mem, name, data))
}

// countCalls counts the disk's calls from now on.
func (f *fixture) countCalls() map[vfs.Op]int {
	calls := map[vfs.Op]int{}
	f.mem.Inject(func(op vfs.Op, _ string) error { calls[op]++; return nil })
	return calls
}
