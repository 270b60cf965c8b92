package transport

import (
	"context"
	"errors"
	"log/slog"
	"runtime"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// maxDeferred is how many replies a connection may have waiting. Past it, the
	// connection stops reading and TCP slows the client.
	maxDeferred = 128
	// maxCoalescedBytes is how much of finished replies may wait to share a write.
	maxCoalescedBytes = 32 << 10
	// longBytes is where a request or a reply may keep its thread for milliseconds.
	longBytes = 256 << 10
)

// keepListening comes before long work. The thread that was waiting on the sockets runs
// the goroutine that it wakes, and Go sends no other to take its place for up to 10 ms.
// A yield wakes one at once.
func keepListening() { runtime.Gosched() }

// conn runs one connection. Its goroutine reads, handles and replies by itself
// until a reply is deferred; only then does a second goroutine join in.
type conn struct {
	ctx     context.Context
	cancel  context.CancelCauseFunc
	handler Handler
	log     *slog.Logger
	reader  frameReader
	writer  replyWriter

	out  *Response     // Finished replies that are not sent yet, or nil.
	mute time.Duration // What the last request asked for.

	deferred chan *Response
	// queued counts what is in deferred or being sent from it. The writer is the
	// reading goroutine's to use only while that is nothing.
	queued  atomic.Int32
	drained sync.WaitGroup
	sender  sync.WaitGroup
}

// run serves requests and returns why it stopped.
func (c *conn) run() error {
	var err error
	for err == nil {
		if err = c.serveOne(); err == nil && c.mute > 0 {
			err = c.rest()
		}
	}
	c.reader.release()
	// Replies to the good requests before a bad one are still owed.
	_ = c.flush()
	if c.deferred != nil {
		close(c.deferred)
		c.sender.Wait()
	}
	if cause := context.Cause(c.ctx); cause != nil {
		return cause
	}
	return err
}

func (c *conn) serveOne() error {
	// Any other request could park, and the earlier replies with it.
	if c.out != nil && (!c.reader.hasProduce() || len(c.out.Buf) >= maxCoalescedBytes) {
		if err := c.flush(); err != nil {
			return err
		}
	}
	c.reader.stranger = !c.handler.LoggedIn()
	frame, err := c.reader.next(c.ctx)
	if err != nil {
		return err
	}
	if memory := c.reader.memory; memory == c.reader.budget.control {
		defer c.yieldTo(memory)()
	}
	if len(frame) >= longBytes {
		keepListening()
	}
	if !isProduce(frame) {
		c.drained.Wait() // It must see what the writes before it did.
	}

	if c.out == nil {
		c.out = newResponse()
	}
	out := c.out
	out.begin()
	err = c.handle(frame, out)
	c.reader.release()
	c.mute, out.mute = out.mute, 0
	switch {
	case out.finish != nil:
		c.enqueue()
	case err != nil:
		out.abandon()
	default:
		out.end()
		err = out.hangUp
	}
	return err
}

// rest holds no request's memory, so a muted client costs the others nothing. It cannot
// see the client leave, and so ends as any idle connection does.
func (c *conn) rest() error {
	if err := c.flush(); err != nil {
		return err
	}
	var err error
	if idle := c.reader.budget.Idle; idle > 0 && c.mute > idle {
		c.mute, err = idle, errIdle
	}
	select {
	case <-time.After(c.mute):
		return err
	case <-c.ctx.Done():
		return c.ctx.Err()
	}
}

// yieldTo ends the connection if its request waits, as a fetch or a join may for
// minutes, on memory that others want.
func (c *conn) yieldTo(m *memory) func() {
	ctx, stop := context.WithCancel(c.ctx)
	timer := time.AfterFunc(contendedStall, func() {
		for ctx.Err() == nil && !m.contended() {
			select {
			case <-time.After(contendedStall):
			case <-ctx.Done():
			}
		}
		if ctx.Err() == nil {
			c.cancel(errors.New("a large request was parked on memory that others need; raise queued.max.request.bytes"))
		}
	})
	return func() {
		timer.Stop()
		stop()
	}
}

func (c *conn) handle(frame []byte, out *Response) (err error) {
	defer Contain(c.log, &err)
	return c.handler.Handle(frame, out)
}

func (c *conn) finish(out *Response) (err error) {
	defer Contain(c.log, &err)
	return out.finish(out)
}

func (c *conn) flush() error {
	if c.out == nil {
		return nil
	}
	if c.queued.Load() > 0 {
		c.enqueue()
		return nil
	}
	out := c.out
	c.out = nil
	return c.writer.send(out)
}

func (c *conn) enqueue() {
	if c.deferred == nil {
		c.deferred = make(chan *Response, maxDeferred)
		c.sender.Go(c.sendDeferred)
	}
	c.queued.Add(1)
	c.drained.Add(1)
	c.deferred <- c.out
	c.out = nil
}

func (c *conn) sendDeferred() {
	var err error
	for out := range c.deferred {
		if out.finish != nil {
			if failed := c.finish(out); err == nil {
				err = failed
			}
			out.end()
		}
		if err == nil {
			err = c.writer.send(out)
		} else {
			out.recycle()
		}
		if err != nil {
			c.cancel(err)
		}
		c.queued.Add(-1)
		c.drained.Done()
	}
}
