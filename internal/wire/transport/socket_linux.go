package transport

import (
	"crypto/tls"
	"errors"
	"net"
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"
)

// directWriter sends some bytes and then a file range, without copying the range.
// It gives explicit offsets, since many fetches share one file handle.
type directWriter struct {
	raw  syscall.RawConn
	step func(socket uintptr) bool // Bound once, to spare an allocation a call.

	before []byte
	file   FileRange
	sent   int64
	err    error
}

func newDirectWriter(conn net.Conn) *directWriter {
	tcp, ok := conn.(*net.TCPConn)
	if !ok {
		return nil
	}
	raw, err := tcp.SyscallConn()
	if err != nil {
		return nil
	}
	w := &directWriter{raw: raw}
	w.step = w.push
	return w
}

func (w *directWriter) start(before []byte, file FileRange) { w.before, w.file = before, file }

// resume sends what is left, until done or the write deadline.
func (w *directWriter) resume() (int64, error) {
	w.sent, w.err = 0, nil
	if err := w.raw.Write(w.step); err != nil {
		return w.sent, err
	}
	w.before, w.file = nil, FileRange{}
	return w.sent, w.err
}

// push returns false when the socket is full.
func (w *directWriter) push(socket uintptr) bool {
	for w.file.Length > 0 {
		var n int
		var err error
		if len(w.before) > 0 {
			// MSG_MORE lets a header share its packet with the records.
			n, err = unix.SendmsgN(int(socket), w.before, nil, nil, unix.MSG_MORE|unix.MSG_NOSIGNAL)
			w.before = w.before[max(n, 0):]
		} else {
			n, err = unix.Sendfile(int(socket), int(w.file.File.Fd()), &w.file.Offset, int(min(w.file.Length, 1<<30)))
			runtime.KeepAlive(w.file.File)
			w.file.Length -= int64(max(n, 0))
		}
		switch {
		case errors.Is(err, unix.EAGAIN):
			return false
		case errors.Is(err, unix.EINTR):
		case err != nil:
			w.err = err
			return true
		case n == 0:
			w.err = shortSend(nil)
			return true
		default:
			w.sent += int64(n)
		}
	}
	return true
}

// stopPacing is for a peer on this machine, where no link can be congested. If the
// system's default is BBR, its pacing timers double the cost of a fetch. Reno has
// none, and every kernel lets any process choose it.
func stopPacing(conn *net.TCPConn) {
	if raw, err := conn.SyscallConn(); err == nil {
		_ = raw.Control(func(socket uintptr) {
			_ = unix.SetsockoptString(int(socket), unix.IPPROTO_TCP, unix.TCP_CONGESTION, "reno")
		})
	}
}

// newCork returns nil unless the connection is TLS over TCP.
func newCork(conn net.Conn) func(on bool) {
	secure, ok := conn.(*tls.Conn)
	if !ok {
		return nil
	}
	tcp, ok := secure.NetConn().(*net.TCPConn)
	if !ok {
		return nil
	}
	raw, err := tcp.SyscallConn()
	if err != nil {
		return nil
	}
	return func(on bool) {
		value := 0
		if on {
			value = 1
		}
		_ = raw.Control(func(socket uintptr) { _ = unix.SetsockoptInt(int(socket), unix.IPPROTO_TCP, unix.TCP_CORK, value) })
	}
}
