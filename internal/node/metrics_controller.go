package node

import (
	"context"
	"time"

	"github.com/millrace-io/millrace/internal/cluster/peer"
	"github.com/millrace-io/millrace/internal/config"
	"github.com/millrace-io/millrace/internal/metrics"
)

// controllerScrapeWait keeps a controller that is losing its quorum from failing the scrape.
const controllerScrapeWait = time.Second

// writeController adds what only the active controller knows.
func (n *Node) writeController(ctx context.Context, page *metrics.Page) {
	ctx, cancel := context.WithTimeout(ctx, controllerScrapeWait)
	defer cancel()
	quorum, err := n.control.quorum.Describe(ctx)
	if err != nil {
		return
	}
	var voters, silent float64
	for _, r := range quorum.Replicas {
		voters += one(r.Voter)
		silent += one(r.Voter && time.Since(r.LastHeard) > 2*config.QuorumElectionTimeout.Get(n.cfg.Values))
	}
	page.Gauge("millrace_quorum_voters", "The quorum's voters.")(voters)
	page.Gauge("millrace_quorum_silent_voters", "Voters that the active controller does not hear from.")(silent)

	balance, err := n.admin.controller.Balance(ctx, &peer.BalanceRequest{})
	if err != nil {
		return
	}
	var stalled float64
	for _, move := range balance.Moves {
		stalled += one(move.Stall != "")
	}
	page.Gauge("millrace_balance_paused", "1 while balance.enable is false.")(one(balance.Paused))
	page.Gauge("millrace_balance_moves", "Partitions that are being moved, by the controller or by hand.")(float64(balance.MoveCount))
	page.Gauge("millrace_balance_stalled_moves", "Those of them that are not getting on.")(stalled)
	page.Gauge("millrace_balance_planned_moves", "Moves that have yet to start.")(float64(balance.Planned))
	page.Gauge("millrace_balance_stuck", "Faults of placement that the controller cannot mend.")(float64(len(balance.Stuck)))
}
