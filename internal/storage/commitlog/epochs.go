package commitlog

import (
	"slices"
	"sort"

	"github.com/millrace-io/millrace/internal/wire/protocol"
)

const noEpoch protocol.LeaderEpoch = -1

type epochStart struct {
	Epoch protocol.LeaderEpoch `cbor:"1,keyasint"`
	Start protocol.Offset      `cbor:"2,keyasint"`
}

// epochs is the history of leaders. Both fields rise.
type epochs []epochStart

func (h epochs) last() protocol.LeaderEpoch {
	if len(h) == 0 {
		return noEpoch
	}
	return h[len(h)-1].Epoch
}

// assign begins an epoch, unless it is the current one. An epoch that wrote
// nothing is forgotten, as it would be unknown to every other replica.
func (h *epochs) assign(epoch protocol.LeaderEpoch, start protocol.Offset) {
	if epoch < 0 || epoch == h.last() {
		return
	}
	*h = slices.DeleteFunc(*h, func(e epochStart) bool { return e.Epoch > epoch || (e.Epoch < epoch && e.Start >= start) })
	if epoch != h.last() {
		*h = append(*h, epochStart{epoch, start})
	}
}

// startedBy counts the epochs that begin at or before offset.
func (h epochs) startedBy(offset protocol.Offset) int {
	return sort.Search(len(h), func(i int) bool { return h[i].Start > offset })
}

func (h epochs) at(offset protocol.Offset) protocol.LeaderEpoch {
	return h[:h.startedBy(offset)].last()
}

func (h epochs) before(end protocol.Offset) epochs { return h[:h.startedBy(end-1)] }

func (h *epochs) trim(start protocol.Offset) {
	if n := h.startedBy(start); n > 0 {
		*h = (*h)[n-1:]
		(*h)[0].Start = start
	}
}

// BeginEpoch records that a new leader's epoch begins at the log's end, and
// returns where that epoch began. It touches no file.
func (l *Log) BeginEpoch(epoch protocol.LeaderEpoch) protocol.Offset {
	l.mu.Lock()
	defer l.mu.Unlock()
	if epoch < 0 || epoch < l.epochs.last() {
		return l.end
	}
	l.epochs.assign(epoch, l.end)
	return l.epochs[len(l.epochs)-1].Start
}

// LastEpoch returns the newest leader epoch, or -1.
func (l *Log) LastEpoch() protocol.LeaderEpoch {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.epochs.last()
}

// EpochAt returns the leader epoch that holds an offset, or -1.
func (l *Log) EpochAt(offset protocol.Offset) protocol.LeaderEpoch {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.epochs.at(offset)
}

// EpochEnd answers OffsetForLeaderEpoch: the largest known epoch that is not
// above the given one, and where it ends. Above all known epochs it returns -1, -1.
func (l *Log) EpochEnd(epoch protocol.LeaderEpoch) (protocol.LeaderEpoch, protocol.Offset) {
	l.mu.Lock()
	defer l.mu.Unlock()
	h := l.epochs
	switch next := sort.Search(len(h), func(i int) bool { return h[i].Epoch > epoch }); {
	case epoch < 0 || epoch > h.last():
		return noEpoch, -1
	case next == len(h):
		return epoch, l.end
	case next == 0:
		return epoch, h[0].Start
	default:
		return h[next-1].Epoch, h[next].Start
	}
}
