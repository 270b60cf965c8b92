package txn

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/wire/protocol"
)

const (
	// idPatience is how long a request waits for the controller to grant ids.
	idPatience     = 2 * time.Second
	idRetryBackoff = 50 * time.Millisecond
)

type idBlock struct{ next, end int64 }

// producerIDs hands out ids from blocks that the controller has committed. A
// restart abandons the rest of a block, so no id is issued twice.
type producerIDs struct {
	request func(context.Context) (idBlock, error)
	floor   atomic.Int64 // Ids below it may be those of copied batches.
	ctx     context.Context
	running *sync.WaitGroup

	mu             sync.Mutex
	current, spare idBlock
	lowWater       int64         // The ids left when the next block is asked for.
	arrived        chan struct{} // Non-nil while a block is being asked for.
}

func (p *producerIDs) next(ctx context.Context) (int64, error) {
	id, arrived := p.take()
	if arrived == nil {
		return id, nil
	}
	ctx, cancel := context.WithTimeout(ctx, idPatience)
	defer cancel()
	for arrived != nil {
		select {
		case <-arrived:
			id, arrived = p.take()
		case <-ctx.Done():
			return -1, protocol.Errorf(kerr.CoordinatorLoadInProgress, "the controller has not granted this broker any producer ids yet; try again")
		}
	}
	return id, nil
}

// take returns an id, or a channel to wait on for more.
func (p *producerIDs) take() (int64, <-chan struct{}) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, block := range [...]*idBlock{&p.current, &p.spare} {
		if block.next < p.floor.Load() {
			*block = idBlock{}
		}
	}
	if p.current.next == p.current.end {
		p.current, p.spare = p.spare, idBlock{}
		p.lowWater = (p.current.end - p.current.next) / 10
	}
	left := p.current.end - p.current.next
	if left <= p.lowWater && p.spare == (idBlock{}) && p.arrived == nil {
		p.arrived = make(chan struct{})
		p.running.Go(p.refill)
	}
	if left == 0 {
		return -1, p.arrived
	}
	p.current.next++
	return p.current.next - 1, nil
}

func (p *producerIDs) refill() {
	block, err := p.request(p.ctx)
	for err != nil {
		select {
		case <-time.After(idRetryBackoff):
			block, err = p.request(p.ctx)
		case <-p.ctx.Done():
			return
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	close(p.arrived)
	p.spare, p.arrived = block, nil
}

func (s *Service) requestIDs(ctx context.Context) (idBlock, error) {
	req := kmsg.NewPtrAllocateProducerIDsRequest()
	req.BrokerID, req.BrokerEpoch = s.NodeID, s.BrokerEpoch()
	answer, err := s.Peers.Controller(ctx, req)
	if err != nil {
		return idBlock{}, err
	}
	resp := answer.(*kmsg.AllocateProducerIDsResponse)
	return idBlock{resp.ProducerIDStart, resp.ProducerIDStart + int64(resp.ProducerIDLen)}, kerr.ErrorForCode(resp.ErrorCode)
}
