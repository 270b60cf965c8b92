// Package transport serves Kafka's framing over connections: it reads requests
// into pooled buffers, keeps replies in order, and enforces the limits that stop
// one client from starving the rest.
package transport

import (
	"context"
	"errors"
	"net"
	"syscall"
)

// Network is the seam between a node and its sockets.
type Network interface {
	Listen(address string) (net.Listener, error)
	Dial(ctx context.Context, address string) (net.Conn, error)
}

// TCP is the operating system's network.
type TCP struct{}

// Listen binds a host:port.
func (TCP) Listen(address string) (net.Listener, error) {
	var config net.ListenConfig
	config.SetMultipathTCP(false) // It slows sendfile, and no Kafka client uses it.
	listener, err := config.Listen(context.Background(), "tcp", address)
	if err != nil {
		return nil, err
	}
	return tcpListener{listener.(*net.TCPListener)}, nil
}

type tcpListener struct{ *net.TCPListener }

func (l tcpListener) Accept() (net.Conn, error) {
	conn, err := l.AcceptTCP()
	if err != nil {
		return nil, err
	}
	if peer, ok := conn.RemoteAddr().(*net.TCPAddr); ok && peer.IP.IsLoopback() {
		stopPacing(conn)
	}
	return conn, nil
}

// Dial connects to a host:port.
func (TCP) Dial(ctx context.Context, address string) (net.Conn, error) {
	var dialer net.Dialer
	return dialer.DialContext(ctx, "tcp", address)
}

// IsRefused reports whether a dial reached the machine and found nothing
// listening, which says more than silence does: the process is gone.
func IsRefused(err error) bool { return errors.Is(err, syscall.ECONNREFUSED) }
