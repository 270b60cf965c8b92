package node

import (
	"context"

	"github.com/millrace-io/millrace/internal/auth"
	"github.com/millrace-io/millrace/internal/metrics"
)

// MetricNames includes the families that a scrape leaves out for want of samples.
func (n *Node) MetricNames(ctx context.Context) []string {
	var page metrics.Page
	n.writeMetrics(ctx, auth.Self, &page)
	return page.Names()
}
