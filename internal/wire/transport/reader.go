package transport

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"time"

	"github.com/millrace-io/millrace/internal/wire/protocol"
)

const (
	sizeBytes = 4
	// minFrameBytes is a header with a null client id.
	minFrameBytes = 10
	produceKey    = 0
	// ownBufferBytes is all the memory that an idle connection reads into.
	ownBufferBytes = 8 << 10
	// maxLoginBytes is the largest request from a client that has not logged in.
	maxLoginBytes = 64 << 10
	// strangersBytes is the memory for all such requests that outgrow their own buffer.
	strangersBytes = 64 * maxLoginBytes
	// contendedStall replaces the stall limit while others wait for the memory
	// that a silent client holds.
	contendedStall = time.Second
)

var errIdle = errors.New("idle for longer than connections.max.idle.ms")

// frameReader splits a connection's bytes into requests. Small ones are handled
// where they land; a large one is read straight into a pooled buffer.
type frameReader struct {
	conn   net.Conn
	budget *Budget
	// stranger is set until the client has logged in.
	stranger bool
	own      []byte
	r, w     int // The unread part of own.

	large    *[]byte
	memory   *memory // What large is reserved from.
	reserved int
}

// hasProduce reports whether the next request is a Produce that has fully arrived.
func (f *frameReader) hasProduce() bool {
	unread := f.own[f.r:f.w]
	return len(unread) >= sizeBytes+minFrameBytes && isProduce(unread[sizeBytes:]) &&
		int64(binary.BigEndian.Uint32(unread)) <= int64(len(unread)-sizeBytes)
}

func isProduce(frame []byte) bool {
	return len(frame) >= minFrameBytes && binary.BigEndian.Uint16(frame) == produceKey
}

// carriesRecords is true of Produce and of the nodes' own APIs, which move the
// metadata log and its snapshots.
func carriesRecords(frame []byte) bool {
	return isProduce(frame) || int16(binary.BigEndian.Uint16(frame)) >= protocol.FirstPrivateKey
}

// next returns a request without its size. It is valid until release.
func (f *frameReader) next(ctx context.Context) ([]byte, error) {
	if err := f.fill(ctx, sizeBytes); err != nil {
		return nil, err
	}
	size := int(int32(binary.BigEndian.Uint32(f.own[f.r:])))
	if err := f.checkSize(ctx, size); err != nil {
		return nil, err
	}
	if sizeBytes+size > len(f.own) {
		return f.readLarge(ctx, size)
	}
	if err := f.fill(ctx, sizeBytes+size); err != nil {
		return nil, err
	}
	start := f.r + sizeBytes
	f.r = start + size
	return f.own[start:f.r:f.r], nil
}

func (f *frameReader) checkSize(ctx context.Context, size int) error {
	switch {
	// The oldest form of SASL sends its tokens with no header.
	case size < 0 || size < minFrameBytes && !f.stranger || size > f.budget.RequestBytes:
		return f.badSize(size)
	case size > maxLoginBytes && f.stranger:
		return fmt.Errorf("a request of %d bytes came before a login; check the client's security.protocol", size)
	case size <= max(f.budget.ControlRequestBytes, minFrameBytes):
		return nil
	}
	if err := f.fill(ctx, sizeBytes+minFrameBytes); err != nil || carriesRecords(f.own[f.r+sizeBytes:]) {
		return err
	}
	return fmt.Errorf("a request of %d bytes passes socket.control.request.max.bytes (%d); split it or raise the limit",
		size, f.budget.ControlRequestBytes)
}

func (f *frameReader) badSize(size int) error {
	switch first := string(f.own[f.r : f.r+sizeBytes]); {
	case first[:2] == "\x16\x03":
		return errors.New("the client speaks TLS to a listener without it; change its security.protocol")
	case first == "GET " || first == "POST" || first == "HEAD":
		return errors.New("the client speaks HTTP to a Kafka listener; use a Kafka client")
	default:
		return fmt.Errorf("a request announces %d bytes, outside %d to socket.request.max.bytes (%d); check the client, or raise the limit",
			size, minFrameBytes, f.budget.RequestBytes)
	}
}

// fill reads until need bytes are unread in own.
func (f *frameReader) fill(ctx context.Context, need int) error {
	if f.w-f.r >= need {
		return nil
	}
	f.r, f.w = 0, copy(f.own, f.own[f.r:f.w])
	for f.w < need {
		idle, patience := f.w == 0, f.budget.Stall
		if idle && !f.stranger {
			patience = f.budget.Idle
		}
		n, err := f.read(ctx, f.own[f.w:], patience)
		switch f.w += n; {
		case n > 0 || err == nil:
		case !errors.Is(err, os.ErrDeadlineExceeded):
			return err
		case idle:
			return errIdle
		default:
			return stalled(patience)
		}
	}
	return nil
}

func (f *frameReader) readLarge(ctx context.Context, size int) ([]byte, error) {
	if err := f.fill(ctx, sizeBytes+minFrameBytes); err != nil {
		return nil, err
	}
	memory := f.budget.memoryFor(size, f.stranger, carriesRecords(f.own[f.r+sizeBytes:]))
	if err := memory.reserve(ctx, size, f.budget.Stall); err != nil {
		return nil, err
	}
	if f.memory, f.reserved, f.large = memory, size, pooledBuffer(size); f.large == nil {
		// An oversize request is only believed as its bytes arrive.
		f.large = getBuffer(min(size, ordinaryBytes))
	}
	have := copy(*f.large, f.own[f.r+sizeBytes:f.w])
	f.r, f.w = 0, 0

	tick := min(contendedStall, f.budget.Stall)
	for silence := time.Duration(0); have < size; {
		if have == len(*f.large) {
			grown := getBuffer(min(size, 2*have))
			copy(*grown, *f.large)
			putBuffer(f.large)
			f.large = grown
		}
		n, err := f.read(ctx, (*f.large)[have:min(size, len(*f.large))], tick)
		switch have += n; {
		case n > 0 || err == nil:
			silence = 0
		case !errors.Is(err, os.ErrDeadlineExceeded):
			return nil, err
		default:
			if silence += tick; silence >= f.budget.Stall || memory.contended() {
				return nil, stalled(silence)
			}
		}
	}
	return (*f.large)[:size:size], nil
}

func (f *frameReader) read(ctx context.Context, into []byte, patience time.Duration) (int, error) {
	var deadline time.Time
	if patience > 0 {
		deadline = time.Now().Add(patience)
	}
	if err := f.conn.SetReadDeadline(deadline); err != nil {
		return 0, err
	}
	// A stopping server cancels ctx and then expires the deadline, so this order
	// cannot overwrite that unnoticed.
	if ctx.Err() != nil {
		return 0, io.EOF
	}
	return f.conn.Read(into)
}

func stalled(silence time.Duration) error {
	return fmt.Errorf("a half-sent request made no progress for %v", silence)
}

// release gives back the last request's memory.
func (f *frameReader) release() {
	if f.large != nil {
		putBuffer(f.large)
		f.memory.release(f.reserved)
		f.large, f.memory = nil, nil
	}
}
