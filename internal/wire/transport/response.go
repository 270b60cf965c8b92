package transport

import (
	"encoding/binary"
	"io"
	"os"
	"sync"
	"time"
)

// FileRange is a run of bytes that a reply sends straight from a file.
type FileRange struct {
	Reader io.ReaderAt // Serves connections that cannot use sendfile.
	File   *os.File    // The same file, or nil if the operating system has none.
	Offset int64
	Length int64
	// Release, if set, is called once, when the range is sent or given up.
	Release func()
}

// Response collects the reply to one request.
type Response struct {
	// Buf takes the reply's header and body by appending. It may begin with
	// earlier replies, so positions in it are only good until Handle returns.
	Buf []byte

	start   int // Where this reply's size goes.
	splices []splice
	spliced int64 // The bytes of splices that belong to this reply.
	omitted bool
	hangUp  error
	mute    time.Duration
	finish  func(*Response) error
}

type splice struct {
	at int
	FileRange
}

// Splice places a file's bytes after what Buf holds now.
func (r *Response) Splice(file FileRange) {
	r.splices = append(r.splices, splice{len(r.Buf), file})
	r.spliced += file.Length
}

// Omit sends no reply, as acks=0 asks.
func (r *Response) Omit() { r.omitted = true }

// HangUp closes the connection after this reply, for the given cause.
func (r *Response) HangUp(cause error) { r.hangUp = cause }

// Mute leaves the connection unread for a while after this request. The reply is not held back.
func (r *Response) Mute(d time.Duration) { r.mute = d }

// Defer lets the connection go on to further Produce requests while this one
// waits. Finish runs exactly once, on another goroutine and in the order of the
// requests; it may block, and appends the rest of the reply to the Response that
// it is given. The request's bytes are gone by then. Call Splice only from finish.
func (r *Response) Defer(finish func(*Response) error) { r.finish = finish }

// Deferred reports whether Defer was called for this request.
func (r *Response) Deferred() bool { return r.finish != nil }

// Size returns the bytes of this reply so far.
func (r *Response) Size() int64 { return int64(len(r.Buf)-r.start-sizeBytes) + r.spliced }

var responses = sync.Pool{New: func() any { return new(Response) }}

func newResponse() *Response { return responses.Get().(*Response) }

func (r *Response) begin() {
	r.start, r.spliced, r.omitted = len(r.Buf), 0, false
	r.Buf = append(r.Buf, make([]byte, sizeBytes)...)
}

func (r *Response) end() {
	if r.omitted {
		r.abandon()
		return
	}
	binary.BigEndian.PutUint32(r.Buf[r.start:], uint32(r.Size()))
}

// abandon drops the current reply and keeps the earlier ones.
func (r *Response) abandon() {
	r.Buf = r.Buf[:r.start]
	for n := len(r.splices); n > 0 && r.splices[n-1].at > r.start; n-- {
		r.splices[n-1].release()
		r.splices = r.splices[:n-1]
	}
}

func (s *splice) release() {
	if s.Release != nil {
		s.Release()
	}
	*s = splice{}
}

func (r *Response) recycle() {
	for i := range r.splices {
		r.splices[i].release()
	}
	if cap(r.Buf) <= ordinaryBytes {
		*r = Response{Buf: r.Buf[:0], splices: r.splices[:0]}
		responses.Put(r)
	}
}
