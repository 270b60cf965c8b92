package quorum

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/millrace-io/millrace/internal/cluster/metadata"
)

// maxQueuedImages is how far the listeners may fall behind before they get one
// delta for many changes.
const maxQueuedImages = 256

// news is a new image, or else something to tell in order with the images.
type news struct {
	image *metadata.Image
	delta *metadata.Delta // Nil if it must be worked out.
	tell  func(Leader)
	admit bool
}

// publisher calls the listeners on a goroutine of its own, so that a slow one
// cannot cost the node its place in the quorum.
type publisher struct {
	listeners []func(*metadata.Image, *metadata.Delta)
	leader    Leader
	latest    atomic.Pointer[publication]
	admitted  chan struct{}

	wake  chan struct{}
	mu    sync.Mutex
	queue []news
}

type publication struct {
	image    *metadata.Image
	replaced chan struct{}
}

func newPublisher() *publisher {
	p := &publisher{admitted: make(chan struct{}), wake: make(chan struct{}, 1)}
	p.latest.Store(&publication{metadata.Empty(), make(chan struct{})})
	return p
}

func (p *publisher) add(items []news) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, item := range items {
		if n := len(p.queue); n > 0 && item.image != nil {
			if last := &p.queue[n-1]; last.image != nil && (last.delta == nil || n >= maxQueuedImages) {
				*last = news{image: item.image}
				continue
			}
		}
		p.queue = append(p.queue, item)
		signal(p.wake)
	}
}

func (p *publisher) run(ctx context.Context) {
	for {
		select {
		case <-p.wake:
		case <-ctx.Done():
			return
		}
		p.mu.Lock()
		items := p.queue
		p.queue = nil
		p.mu.Unlock()
		for _, item := range items {
			p.deliver(item)
		}
	}
}

func (p *publisher) deliver(item news) {
	switch {
	case item.admit:
		close(p.admitted)
	case item.tell != nil:
		if p.leader != nil {
			item.tell(p.leader)
		}
	default:
		old := p.latest.Load()
		if item.delta == nil {
			item.delta = metadata.Diff(old.image, item.image)
		}
		for _, listener := range p.listeners {
			listener(item.image, item.delta)
		}
		p.latest.Store(&publication{item.image, make(chan struct{})})
		close(old.replaced)
	}
}
