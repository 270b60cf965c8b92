package commitlog

import (
	"github.com/millrace-io/millrace/internal/storage/vfs"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// markEpochs is how many leader epochs a mark vouches for.
const markEpochs = 4

// A mark is the cheap companion of the checkpoint: it is overwritten after every
// sync but is seldom synced itself, so it may lag and never leads. It lets recovery
// tell damage from a torn tail.
type mark struct {
	Truncations   uint64 // The mark is void unless the checkpoint agrees.
	Synced        protocol.Offset
	HighWatermark protocol.Offset

	// The rest is only in a long mark, which cluster version 2 writes.
	Long  bool
	Start protocol.Offset
	// Epochs ends with the newest of the history, which no batch's checksum covers.
	Epochs [markEpochs]epochStart
}

// A mark has a fixed size, so that it can be overwritten in place.
const (
	shortMarkSize = 24
	longMarkSize  = shortMarkSize + 8 + markEpochs*12
)

func (m mark) encode() []byte {
	data := be.AppendUint64(beginFile(kindMark, longMarkSize), m.Truncations)
	data = be.AppendUint64(be.AppendUint64(data, uint64(m.Synced)), uint64(m.HighWatermark))
	if m.Long {
		data = be.AppendUint64(data, uint64(m.Start))
		for _, e := range m.Epochs {
			data = be.AppendUint64(be.AppendUint32(data, uint32(e.Epoch)), uint64(e.Start))
		}
	}
	return endFile(data)
}

func decodeMark(data []byte) (m mark, ok bool) {
	payload, err := payloadOf(kindMark, data)
	if err != nil || len(payload) != shortMarkSize && len(payload) != longMarkSize {
		return mark{}, false
	}
	offset := func(at int) protocol.Offset { return protocol.Offset(be.Uint64(payload[at:])) }
	m = mark{Truncations: be.Uint64(payload), Synced: offset(8), HighWatermark: offset(16), Long: len(payload) == longMarkSize}
	if m.Long {
		m.Start = offset(shortMarkSize)
		for i := range m.Epochs {
			at := shortMarkSize + 8 + 12*i
			m.Epochs[i] = epochStart{protocol.LeaderEpoch(be.Uint32(payload[at:])), offset(at + 4)}
		}
	}
	return m, true
}

// history returns the epochs that the mark vouches for.
func (m mark) history() (h epochs) {
	for _, e := range m.Epochs {
		if m.Long && e.Epoch >= 0 {
			h = append(h, e)
		}
	}
	return h
}

func (l *Log) currentMark() mark {
	m := mark{Truncations: l.truncations, Synced: l.synced, HighWatermark: l.highWatermark}
	if m.Long = l.marked.Long || l.files.longMarks.Load(); !m.Long {
		return m
	}
	m.Start = l.start
	written := l.epochs.before(l.synced)
	for i := range m.Epochs {
		if m.Epochs[i].Epoch = noEpoch; len(written)+i >= markEpochs {
			m.Epochs[i] = written[len(written)+i-markEpochs]
		}
	}
	// Only a checkpoint can vouch for the epoch that drops out.
	l.stale = l.stale || len(written) > markEpochs && m.Epochs[0].Start > l.savedEnd
	return m
}

// writeMark cannot fail: an old mark, or none, is still true.
func (l *Log) writeMark() {
	m := l.currentMark()
	if m == l.marked {
		return
	}
	if l.markFile == nil {
		l.markFile = &handle{files: l.files, path: l.path(markName)}
	}
	file, err := l.markFile.pin(openOrCreate)
	if err != nil {
		return
	}
	defer l.markFile.unpin()
	err = l.unlocked(func() error {
		_, err := file.WriteAt(m.encode(), 0)
		return err
	})
	if err == nil {
		l.marked = m
	}
}

// replaceMark follows a truncation. Only the checkpoint voids the old mark, which would
// vouch for what was cut if that were lost. It releases l.mu as flush does.
func (l *Log) replaceMark() error {
	err := l.flush(l.synced)
	if err == nil {
		l.syncMark()
	}
	return err
}

// syncMark makes the mark durable if it can.
func (l *Log) syncMark() {
	if file, err := l.disk.Open(l.path(markName)); err == nil {
		_ = file.Sync() // An older mark is still true.
		closeFile(file)
	}
}

func openOrCreate(disk vfs.FS, name string) (vfs.File, error) {
	file, err := disk.Open(name)
	if isMissing(err) {
		return disk.Create(name)
	}
	return file, err
}
