package sandbox

import (
	"errors"
	"fmt"
	"syscall"
)

// ports are sockets that are bound but do not listen. Linux gives such a port to
// nobody who asks for a free one, refuses connections to it, and lets a node listen
// on it. So it is still there when a killed node starts again.
type ports []int

func (p *ports) reserve() (string, error) {
	socket, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	if err != nil {
		return "", err
	}
	*p = append(*p, socket)
	if err := errors.Join(
		syscall.SetsockoptInt(socket, syscall.SOL_SOCKET, syscall.SO_REUSEADDR, 1),
		syscall.Bind(socket, &syscall.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}}),
	); err != nil {
		return "", err
	}
	bound, err := syscall.Getsockname(socket)
	if err != nil {
		return "", err
	}
	return fmt.Sprint("127.0.0.1:", bound.(*syscall.SockaddrInet4).Port), nil
}

func (p *ports) release() (err error) {
	for _, socket := range *p {
		err = errors.Join(err, syscall.Close(socket))
	}
	return err
}
