package quorum

import (
	"context"
	"errors"
	"sync"
	"time"

	pb "go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/millrace-io/millrace/internal/cluster/peer"
	"github.com/millrace-io/millrace/internal/wire/transport"
)

const (
	maxQueuedMessages = 4096
	firstRedialDelay  = 5 * time.Millisecond
	maxRedialDelay    = 500 * time.Millisecond
	// maxProbes is how often a link redials, with nothing to send, to learn why its
	// connection ended. A dying process may accept once more before it refuses.
	maxProbes = 5
	// letterTimeout grows by a second for each slowestRate bytes.
	letterTimeout = 3 * time.Second
	slowestRate   = 1 << 20
	maxOverruns   = 5
)

var errHungUp = errors.New("it closed the connection")

// link carries letters to one address. Raft repeats whatever matters, so a link
// drops what it cannot deliver.
type link struct {
	route
	dialer peer.Dialer
	report func(outcome)
	close  context.CancelFunc
	used   time.Time // The loop's.

	wake chan struct{}
	kick chan struct{} // Cuts short the delay after a failure.

	// overruns counts the letters in a row that ran out of time. Each doubles the
	// limit, since the size of a poll's answer is not known beforehand.
	overruns int

	mu   sync.Mutex
	next parcel
}

// route names a link. Polls wait, so they have a connection of their own.
type route struct {
	address string
	polls   bool
}

// parcel is a letter, and the members that it carries a snapshot for.
type parcel struct {
	letter    letter
	snapshots []uint64
}

// put reports whether there was room.
func (p *parcel) put(m *pb.Message) bool {
	data, err := proto.Marshal(m)
	if err != nil || len(p.letter.Messages) >= maxQueuedMessages {
		return false
	}
	p.letter.Messages = append(p.letter.Messages, data)
	if m.GetType() == pb.MsgSnap {
		p.snapshots = append(p.snapshots, m.GetTo())
	}
	return true
}

// outcome is what became of a parcel.
type outcome struct {
	parcel
	address string
	answer  answer
	err     error
}

// add changes the next parcel.
func (k *link) add(from identity, change func(*parcel)) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.next.letter.From = from
	change(&k.next)
	signal(k.wake)
}

func (k *link) take() parcel {
	k.mu.Lock()
	defer k.mu.Unlock()
	taken := k.next
	k.next = parcel{}
	return taken
}

// retry dials now, unless the link is connected.
func (k *link) retry() {
	signal(k.kick)
	signal(k.wake)
}

func (k *link) run(ctx context.Context) {
	for failures := 0; ; failures++ {
		select {
		case <-k.wake:
		case <-ctx.Done():
			return
		}
		delivered, err := k.connect(ctx)
		if ctx.Err() != nil {
			return
		}
		k.take()
		k.report(outcome{address: k.address, err: err})
		if delivered {
			failures = 0
		}
		if failures < maxProbes && !transport.IsRefused(err) {
			signal(k.wake)
		}
		if delivered {
			continue
		}
		select {
		case <-time.After(min(firstRedialDelay<<min(failures, 10), maxRedialDelay)):
		case <-k.kick:
		case <-ctx.Done():
			return
		}
	}
}

// connect sends parcels on one connection, until that fails.
func (k *link) connect(ctx context.Context) (delivered bool, err error) {
	conn, err := peer.Connect(ctx, k.dialer, k.address)
	if err != nil {
		return false, err
	}
	defer conn.Close()
	for {
		if p := k.take(); p.letter.Greeting || p.letter.Poll || len(p.letter.Messages) > 0 {
			answer, err := k.deliver(ctx, conn, p.letter)
			if err != nil {
				return delivered, err
			}
			delivered = true
			k.report(outcome{parcel: p, address: k.address, answer: answer})
		}
		select {
		case <-k.wake:
		case <-conn.Broken():
			return delivered, errHungUp
		case <-ctx.Done():
			return delivered, ctx.Err()
		}
	}
}

func (k *link) deliver(ctx context.Context, conn *peer.Conn, letter letter) (answer, error) {
	size := 0
	for _, m := range letter.Messages {
		size += len(m)
	}
	ctx, cancel := context.WithTimeout(ctx, letterTimeout<<k.overruns+time.Duration(size/slowestRate)*time.Second)
	defer cancel()
	resp, err := conn.Call(ctx, &Request{letter: letter})
	if err != nil {
		if ctx.Err() != nil {
			k.overruns = min(k.overruns+1, maxOverruns)
		}
		return answer{}, err
	}
	k.overruns = 0
	return resp.(*Response).answer, nil
}
