package group

import (
	"context"
	"sync"
	"time"

	"github.com/millrace-io/millrace/internal/cluster/metadata"
	"github.com/millrace-io/millrace/internal/cluster/peer"
	"github.com/millrace-io/millrace/internal/group/membership"
	"github.com/millrace-io/millrace/internal/group/streams"
)

// abortTimeout keeps a dead transaction coordinator from holding up a takeover. What
// is not aborted by then is left to its own timeout.
const abortTimeout = time.Second

// StreamsDisconnected tells a group that a member's end has closed its connection.
func (s *Service) StreamsDisconnected(ctx context.Context, groupID, memberID string, c streams.Connection) {
	// If the group is gone or has moved, there is nobody to tell.
	_, _ = onStreams(ctx, s, groupID, func(g *streams.Group, op *membership.Op) struct{} {
		g.Disconnected(op, memberID, c)
		return struct{}{}
	})
}

func (c streamsCluster) Upgraded() bool { return c.Image().ClusterVersion() >= metadata.Version2 }

func (c streamsCluster) AbortTransactions(ctx context.Context, producers []streams.Producer) {
	if !c.Upgraded() {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, abortTimeout)
	defer cancel()
	var calls sync.WaitGroup
	for _, p := range producers {
		calls.Go(func() {
			// An application without transactions has no such id, nor perhaps the right to it.
			_, _ = c.Peers.Coordinator(peer.WithCaller(ctx, p.Principal), peer.Transaction, p.TransactionalID,
				&peer.AbortRequest{TransactionalID: p.TransactionalID})
		})
	}
	calls.Wait()
}
