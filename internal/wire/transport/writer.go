package transport

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"time"
)

// copyBytes is the buffer for file ranges that cannot go by sendfile.
const copyBytes = 256 << 10

// replyWriter sends replies. One goroutine uses it at a time.
type replyWriter struct {
	conn  net.Conn
	stall time.Duration
	// direct is nil where the kernel cannot send files: under TLS, in memory, or
	// on another operating system.
	direct *directWriter
	// cork, if set, has the kernel gather TLS records of 16 KiB into full packets.
	cork func(on bool)
}

// send writes a Response out and recycles it.
func (w *replyWriter) send(r *Response) error {
	defer r.recycle()
	if r.spliced >= longBytes {
		keepListening()
	}
	if w.cork != nil && r.spliced > 0 {
		w.cork(true)
		defer w.cork(false)
	}
	sent := 0
	for _, s := range r.splices {
		if err := w.sendRange(r.Buf[sent:s.at], s.FileRange); err != nil {
			return err
		}
		sent = s.at
	}
	return w.write(r.Buf[sent:])
}

func (w *replyWriter) sendRange(before []byte, file FileRange) error {
	if w.direct != nil && file.File != nil && file.Length > 0 {
		w.direct.start(before, file)
		return w.persist(w.direct.resume)
	}
	if err := w.write(before); err != nil {
		return err
	}
	buffer := getBuffer(copyBytes)
	defer putBuffer(buffer)
	for file.Length > 0 {
		chunk := (*buffer)[:min(copyBytes, file.Length)]
		if n, err := file.Reader.ReadAt(chunk, file.Offset); n < len(chunk) {
			return shortSend(err)
		}
		if err := w.write(chunk); err != nil {
			return err
		}
		file.Offset, file.Length = file.Offset+int64(len(chunk)), file.Length-int64(len(chunk))
	}
	return nil
}

func (w *replyWriter) write(b []byte) error {
	// TLS cannot resume a write that has timed out, so each piece gets its own deadline.
	for piece := range slices.Chunk(b, copyBytes) {
		err := w.persist(func() (int64, error) {
			n, err := w.conn.Write(piece)
			piece = piece[n:]
			return int64(n), err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// persist repeats a write for as long as each stall period sees some progress.
func (w *replyWriter) persist(write func() (int64, error)) error {
	for {
		if err := w.conn.SetWriteDeadline(time.Now().Add(w.stall)); err != nil {
			return err
		}
		n, err := write()
		if !errors.Is(err, os.ErrDeadlineExceeded) {
			return err
		}
		if n == 0 {
			return fmt.Errorf("the client read none of its reply for %v", w.stall)
		}
	}
}

// shortSend ends a connection whose reply has announced bytes that it cannot have.
func shortSend(cause error) error {
	if cause == nil || errors.Is(cause, io.EOF) {
		return errors.New("a log was truncated while its records were being sent")
	}
	return fmt.Errorf("reading records to send: %w", cause)
}
