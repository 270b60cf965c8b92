package streams

import (
	"slices"
	"time"

	"github.com/millrace-io/millrace/internal/group/membership"
	"github.com/millrace-io/millrace/internal/streams/overview"
	"github.com/millrace-io/millrace/internal/streams/placement"
)

// The timeline is for people, so it is short, and only in memory.
const (
	keptRebalances = 50
	keptCauses     = 10
	keptMoves      = 50
	keptNames      = 10_000
)

type timeline struct {
	rebalances []overview.Rebalance // The oldest first.
	// named has topics that a cause may name though no version has them any more.
	named map[string]bool
}

func (t *timeline) noteNamed(topics []string) {
	if len(t.named) > keptNames {
		*t = timeline{}
	}
	if t.named == nil {
		t.named = make(map[string]bool)
	}
	for _, topic := range topics {
		t.named[topic] = true
	}
}

// ongoing returns the rebalance that has not ended, or nil.
func (t *timeline) ongoing() *overview.Rebalance {
	if n := len(t.rebalances); n > 0 && t.rebalances[n-1].Ended.IsZero() {
		return &t.rebalances[n-1]
	}
	return nil
}

// noteCauses adds to the ongoing rebalance for as long as it has moved nothing
// or has only just begun, so that the threads of an instance make one entry.
func (g *Group) noteCauses(op *membership.Op, causes []string) {
	const burst = time.Second
	r := g.ongoing()
	if r != nil && r.MoveCount > 0 && op.Now.Sub(r.Started) > burst {
		r.Ended, r.Superseded = op.Now, true
	}
	if g.ongoing() == nil {
		if len(g.rebalances) == keptRebalances {
			g.rebalances = slices.Delete(g.rebalances, 0, 1)
		}
		g.rebalances = append(g.rebalances, overview.Rebalance{Started: op.Now})
		r = g.ongoing()
	}
	r.Epoch = g.Epoch
	for _, cause := range causes {
		if !slices.Contains(r.Causes, cause) {
			if r.CauseCount++; len(r.Causes) < keptCauses {
				r.Causes = append(r.Causes, cause)
			}
		}
	}
	op.Logger().Debug("rebalancing", "epoch", g.Epoch, "causes", causes)
}

func (g *Group) noteMoves(op *membership.Op, moves []placement.Move) {
	if len(moves) == 0 {
		return
	}
	if g.ongoing() == nil {
		g.noteCauses(op, []string{"a new coordinator took over the rebalance"})
	}
	r := g.ongoing()
	r.MoveCount += len(moves)
	for _, move := range moves[:min(len(moves), keptMoves-len(r.Moves))] {
		r.Moves = append(r.Moves, overview.Move{At: op.Now, Task: move.Task.String(), From: move.From, To: move.To, Reason: g.explain(move.Task, move.Reason)})
	}
}

// noteSettled ends the ongoing rebalance if every task is where it belongs.
func (g *Group) noteSettled(op *membership.Op) {
	if r := g.ongoing(); r != nil && !g.moving && (g.Empty() || g.state() == StateStable) {
		r.Ended = op.Now
	}
}
