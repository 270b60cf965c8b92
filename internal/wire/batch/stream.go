package batch

import "encoding/binary"

// A stream checks the structure of untrusted records without holding them: it
// skips keys and values, so a compressed batch needs only one window of memory
// however far it expands.
type stream struct {
	window []byte
	at     int       // The next byte of window.
	passed int       // The bytes before window.
	source *inflater // Nil once window holds all that is left.
	bad    bool
	err    error // From source.
}

// Java refuses an int that is spelt in more bytes than this.
const maxVarint32 = binary.MaxVarintLen32

// record passes over one record.
func (s *stream) record() (size, timestampDelta, offsetDelta int64, hasKey bool) {
	if size, timestampDelta, offsetDelta, hasKey = s.simpleRecord(); size > 0 {
		return size, timestampDelta, offsetDelta, hasKey
	}
	size = s.varint(maxVarint32)
	start := s.passed + s.at
	s.skip(1) // Attributes.
	timestampDelta = s.varint(binary.MaxVarintLen64)
	offsetDelta = s.varint(maxVarint32)
	hasKey = s.field()
	s.field()
	headers := s.varint(maxVarint32)
	for ; headers > 0 && !s.bad; headers-- {
		if !s.field() { // A header's key cannot be null.
			s.bad = true
		}
		s.field()
	}
	if headers < 0 || int64(s.passed+s.at-start) != size {
		s.bad = true
	}
	return size, timestampDelta, offsetDelta, hasKey
}

// simpleRecord is record for the common case, kept in registers: a sound record
// that lies in the window, with no headers and only short varints. For any other
// it returns size 0, and does not move.
func (s *stream) simpleRecord() (size, timestampDelta, offsetDelta int64, hasKey bool) {
	data := s.window[s.at:]
	length, at := shortVarint(data, 0)
	end := at + length
	timestamp, at := shortVarint(data, at+1)
	offset, at := shortVarint(data, at)
	keySize, at := shortVarint(data, at)
	valueSize, at := shortVarint(data, at+max(keySize, 0))
	at += max(valueSize, 0)
	if at >= len(data) || at+1 != end || data[at] != 0 || min(keySize, valueSize) < -1 {
		return 0, 0, 0, false
	}
	s.at += end
	return int64(length), int64(timestamp), int64(offset), keySize >= 0
}

// shortVarint decodes a varint of one or two bytes that is not the last byte of
// data. Otherwise it skips to the end, so that all later calls fail too.
func shortVarint(data []byte, at int) (value, next int) {
	if at+1 >= len(data) || data[at]&data[at+1] >= 0x80 {
		return 0, len(data)
	}
	if value = int(data[at]); value >= 0x80 {
		at++
		value += int(data[at])<<7 - 0x80
	}
	return value>>1 ^ -(value & 1), at + 1
}

// field passes over a length and that many bytes, and reports false for null.
func (s *stream) field() bool {
	n := s.varint(maxVarint32)
	if n < 0 {
		s.bad = s.bad || n != -1
		return false
	}
	s.skip(n)
	return true
}

func (s *stream) varint(maxSize int) int64 {
	if rest := s.window[s.at:]; len(rest) >= 2 {
		v := int64(rest[0])
		if v < 0x80 {
			s.at++
			return v>>1 ^ -(v & 1)
		}
		if rest[1] < 0x80 {
			s.at += 2
			v = v&0x7f | int64(rest[1])<<7
			return v>>1 ^ -(v & 1)
		}
	}
	if len(s.window)-s.at < maxSize {
		s.refill()
	}
	v, n := binary.Varint(s.window[s.at:])
	if n <= 0 || n > maxSize {
		s.bad = true
		return 0
	}
	s.at += n
	return v
}

func (s *stream) skip(n int64) {
	if n > int64(len(s.window)-s.at) {
		s.skipWindows(n)
		return
	}
	s.at += int(n)
}

func (s *stream) skipWindows(n int64) {
	for n > int64(len(s.window)-s.at) {
		n -= int64(len(s.window) - s.at)
		s.at = len(s.window)
		if !s.refill() {
			s.bad = true
			return
		}
	}
	s.at += int(n)
}

// take returns the next n bytes, which are valid until the stream next moves.
func (s *stream) take(n int64) []byte {
	switch unread := s.window[s.at:]; {
	case n <= int64(len(unread)) || s.source == nil || n > int64(s.source.limit):
	case n <= windowSize:
		s.refill()
	default:
		whole := s.source.room(int(n))
		have := copy(whole, unread)
		more, err := s.source.fill(whole[have:])
		s.window, s.passed, s.at = nil, s.passed+len(s.window)+more, 0
		if s.err = err; have+more == len(whole) {
			return whole
		}
	}
	if n < 0 || n > int64(len(s.window)-s.at) {
		s.bad = true
		return nil
	}
	s.at += int(n)
	return s.window[s.at-int(n) : s.at]
}

// refill slides the window forward, and reports whether it gained anything.
func (s *stream) refill() bool {
	if s.source == nil {
		return false
	}
	buffer := s.source.buffer[:windowSize]
	kept := copy(buffer, s.window[s.at:])
	n, err := s.source.fill(buffer[kept:])
	s.window, s.passed, s.at = buffer[:kept+n], s.passed+s.at, 0
	if err != nil {
		s.bad, s.err = true, err
	}
	if len(s.window) < windowSize {
		s.source = nil
	}
	return n > 0
}

func (s *stream) atEnd() bool { return s.at == len(s.window) && !s.refill() && !s.bad }

// explain prefers a failure to decompress to the symptom that it caused.
func (s *stream) explain(format string, args ...any) error {
	if s.err != nil {
		return s.err
	}
	return invalid(format, args...)
}
