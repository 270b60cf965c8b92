package peer

import (
	"context"
	"sync"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// maxIdlePerNode bounds what is kept. Calls beyond it dial and hang up.
const maxIdlePerNode = 64

// pool lends each call a connection of its own. Replies are ordered, so a shared
// one would let a call that waits stall the others.
type pool struct {
	dialer Dialer

	mu     sync.Mutex
	idle   map[string][]*Conn
	closed bool
}

func newPool(dialer Dialer) *pool { return &pool{dialer: dialer, idle: map[string][]*Conn{}} }

// deliver returns a receipt that owns its bytes.
func (p *pool) deliver(ctx context.Context, address string, req kmsg.Request) (*Receipt, error) {
	conn := p.take(address)
	if conn == nil {
		var err error
		if conn, err = Connect(ctx, p.dialer, address); err != nil {
			return nil, err
		}
	}
	resp, err := conn.Call(ctx, req)
	if err != nil {
		return nil, err
	}
	if !p.put(conn) {
		_ = conn.Close()
	}
	return resp.(*Receipt), nil
}

func (p *pool) take(address string) *Conn {
	p.mu.Lock()
	defer p.mu.Unlock()
	for conns := p.idle[address]; len(conns) > 0; {
		conn := conns[len(conns)-1]
		conns = conns[:len(conns)-1]
		p.idle[address] = conns
		select {
		case <-conn.Broken():
		default:
			return conn
		}
	}
	delete(p.idle, address)
	return nil
}

func (p *pool) put(conn *Conn) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed || len(p.idle[conn.address]) >= maxIdlePerNode {
		return false
	}
	p.idle[conn.address] = append(p.idle[conn.address], conn)
	return true
}

func (p *pool) close() {
	p.mu.Lock()
	idle := p.idle
	p.idle, p.closed = nil, true
	p.mu.Unlock()
	for _, conns := range idle {
		for _, conn := range conns {
			_ = conn.Close()
		}
	}
}
