package transport

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"log/slog"
	"net"
	"sync"
	"syscall"
	"time"
)

const (
	// closeGrace is how long a closing server lets replies drain.
	closeGrace = time.Second
	// acceptBackoff follows a failed accept, such as one past the open-file limit.
	acceptBackoff = 50 * time.Millisecond
	// warningInterval keeps a misbehaving client from flooding the log.
	warningInterval = time.Second
)

// Handler answers the requests of one connection, one at a time.
type Handler interface {
	// Handle answers a request: its header and body, which it may change but not
	// keep. It may block. An error closes the connection.
	Handle(frame []byte, out *Response) error
	// LoggedIn is false while the client has yet to say who it is, and so gets
	// little memory and little patience.
	LoggedIn() bool
	// Close is called once the connection has ended.
	Close()
}

// Peer is the other end of a connection.
type Peer struct {
	Host string // Its IP address.
	Port string
	// Certificate is the one that it has proved to be its own, or nil.
	Certificate *x509.Certificate
}

// Opener makes a connection's handler. The context ends with the connection or
// the server, and handlers that wait must watch it.
type Opener func(ctx context.Context, peer Peer) Handler

// Server serves one listener.
type Server struct {
	listener net.Listener
	budget   *Budget
	open     Opener
	log      *slog.Logger

	ctx     context.Context
	cancel  context.CancelFunc
	running sync.WaitGroup

	mu          sync.Mutex
	conns       map[net.Conn]struct{}
	lastWarning time.Time
}

// Serve accepts connections until Close, which also closes the listener.
func Serve(listener net.Listener, budget *Budget, open Opener, log *slog.Logger) *Server {
	s := &Server{listener: listener, budget: budget, open: open, log: log, conns: map[net.Conn]struct{}{}}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	s.running.Go(s.accept)
	return s
}

// Close ends waiting requests, gives their replies a moment to leave, and returns
// once every handler has.
func (s *Server) Close() {
	s.cancel()
	_ = s.listener.Close()
	force := time.AfterFunc(closeGrace, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		for c := range s.conns {
			_ = c.Close()
		}
	})
	s.running.Wait()
	force.Stop()
}

func (s *Server) accept() {
	for {
		socket, err := s.listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err == nil {
			s.admit(socket)
			continue
		}
		s.warn("Cannot accept a connection", s.listener.Addr(), err)
		select {
		case <-time.After(acceptBackoff):
		case <-s.ctx.Done():
			return
		}
	}
}

// admit runs in the accepting goroutine, so that a burst of refused connections
// holds one file handle at a time.
func (s *Server) admit(socket net.Conn) {
	host, port, _ := net.SplitHostPort(socket.RemoteAddr().String())
	leave, err := s.budget.admit(host, socket)
	if err != nil {
		s.warn("Refused a connection", socket.RemoteAddr(), err)
		hangUp(socket)
		return
	}
	s.running.Go(func() {
		defer socket.Close()
		defer leave()
		s.serve(socket, Peer{Host: host, Port: port})
	})
}

func (s *Server) serve(socket net.Conn, peer Peer) {
	defer s.track(socket)()
	var err error
	if peer.Certificate, err = s.handshake(socket); err != nil {
		if !isOrdinaryEnd(err) {
			s.warn("A TLS handshake failed", socket.RemoteAddr(), err)
		}
		return
	}
	c := &conn{
		log:    s.log,
		reader: frameReader{conn: socket, budget: s.budget, own: make([]byte, ownBufferBytes)},
		writer: replyWriter{conn: socket, stall: s.budget.Stall, direct: newDirectWriter(socket), cork: newCork(socket)},
	}
	c.ctx, c.cancel = context.WithCancelCause(s.ctx)
	defer c.cancel(nil)
	defer context.AfterFunc(c.ctx, func() { _ = socket.SetReadDeadline(time.Unix(1, 0)) })()
	c.handler = s.open(c.ctx, peer)
	defer c.handler.Close()

	if err := c.run(); !isOrdinaryEnd(err) {
		s.warn("Closed a connection", socket.RemoteAddr(), err)
	}
}

// handshake does nothing on a listener without TLS.
func (s *Server) handshake(socket net.Conn) (*x509.Certificate, error) {
	secure, ok := socket.(*tls.Conn)
	if !ok {
		return nil, nil
	}
	ctx, cancel := context.WithTimeout(s.ctx, s.budget.Stall)
	defer cancel()
	if err := secure.HandshakeContext(ctx); err != nil {
		return nil, err
	}
	if chains := secure.ConnectionState().VerifiedChains; len(chains) > 0 {
		return chains[0][0], nil
	}
	return nil, nil
}

func (s *Server) track(socket net.Conn) (untrack func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.conns[socket] = struct{}{}
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.conns, socket)
	}
}

func isOrdinaryEnd(err error) bool {
	for _, ordinary := range []error{io.EOF, errIdle, context.Canceled, net.ErrClosed, syscall.ECONNRESET, syscall.EPIPE} {
		if errors.Is(err, ordinary) {
			return true
		}
	}
	return false
}

func (s *Server) warn(message string, address net.Addr, err error) {
	level := slog.LevelDebug
	s.mu.Lock()
	if time.Since(s.lastWarning) >= warningInterval {
		level, s.lastWarning = slog.LevelWarn, time.Now()
	}
	s.mu.Unlock()
	s.log.Log(s.ctx, level, message, "address", address.String(), "cause", err)
}
