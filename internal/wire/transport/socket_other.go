//go:build !linux

package transport

import (
	"errors"
	"net"
)

// directWriter exists only on Linux; elsewhere file ranges are copied.
type directWriter struct{}

func stopPacing(*net.TCPConn) {}

func newDirectWriter(net.Conn) *directWriter { return nil }

func (*directWriter) start([]byte, FileRange) {}
func (*directWriter) resume() (int64, error)  { return 0, errors.ErrUnsupported }

func newCork(net.Conn) func(on bool) { return nil }
