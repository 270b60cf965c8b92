package commitlog

import (
	"errors"
	"slices"

	"github.com/millrace-io/millrace/internal/storage/vfs"
	"github.com/millrace-io/millrace/internal/wire/batch"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

func decodeProducers(data []byte) (producers, error) {
	ps, err := decode[producers](kindProducers, data)
	for _, p := range ps.ByID {
		if p == nil {
			return producers{}, errors.New("a producer is null")
		}
	}
	return ps, err
}

// restoreProducers rebuilds the producers' state at the end of the given
// segments, from the newest file of producers that fits and the batches after it.
func (l *Log) restoreProducers(segments []segmentInfo) (producers, error) {
	if len(segments) == 0 {
		return producers{}, nil
	}
	// A file of producers from before deleted or compacted batches could hold a
	// transaction open whose marker is gone.
	oldest, end := segments[0].Base, segments[len(segments)-1].End
	for _, s := range segments {
		if s.Rewritten {
			oldest = s.End
		}
	}
	var ps producers
	from := segments[0].Base
	for _, offset := range slices.Backward(l.producerFiles) {
		if offset < oldest || offset > end {
			continue
		}
		path := l.path(fileName(offset, producersSuffix))
		data, err := vfs.ReadFile(l.disk, path)
		if err != nil {
			return ps, err
		}
		if restored, err := decodeProducers(data); err != nil {
			l.logger.Warn("rebuilding an unreadable file of producers", "file", path, "error", err)
		} else {
			ps, from = restored, offset
			break
		}
	}
	for _, s := range segments {
		if s.Size > 0 && s.End > from {
			if err := l.replay(&ps, &s, from); err != nil {
				return ps, err
			}
		}
	}
	return ps, nil
}

// replay applies a segment's batches from an offset on. Of those before it
// reads only headers, because a follower that has to truncate is holding up a failover.
func (l *Log) replay(ps *producers, info *segmentInfo, from protocol.Offset) error {
	path := l.path(fileName(info.Base, segmentSuffix))
	file, err := l.disk.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	s := newScanner(file, path, info, boundary{offset: info.Base})
	defer s.release()
	for s.more() {
		if h, ok := s.hole(); ok {
			if s.at = h.after(); h.Offsets.To > max(from, l.start) {
				l.doubt(ps.oldestOpen())
			}
			continue
		}
		var b batch.Batch
		if b, err = s.peekHeader(); err == nil && b.NextOffset() > from {
			b, err = s.next()
		} else if err == nil {
			s.skip(b)
		}
		if err != nil {
			return err
		}
		if b.BaseOffset() >= from {
			ps.apply(b, info.Written, l.config.FirstOwnEpoch)
		}
	}
	return nil
}

// pruneProducerFiles keeps the newest file of producers that no ordinary truncation can
// reach, and those after it.
func (l *Log) pruneProducerFiles(highWatermark protocol.Offset) {
	for len(l.producerFiles) > 1 && (l.producerFiles[1] <= highWatermark || len(l.producerFiles) > maxProducerFiles) {
		i := 0
		if l.producerFiles[1] > highWatermark {
			i = 1
		}
		l.discard(fileName(l.producerFiles[i], producersSuffix))
		l.producerFiles = slices.Delete(l.producerFiles, i, i+1)
	}
}

// maxProducerFiles bounds them while the high watermark stands still.
const maxProducerFiles = 4
