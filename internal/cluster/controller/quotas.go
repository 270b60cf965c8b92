package controller

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/millrace-io/millrace/internal/cluster/metadata"
	"github.com/millrace-io/millrace/internal/quota"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// AlterQuotas stores changes that have been checked, each for an entity of its own.
func (c *Controller) AlterQuotas(ctx context.Context, changes []quota.Change, validateOnly bool) ([]error, error) {
	return decide(ctx, c, ordinaryQueue, withinLimit(func(m *machine) ([]error, error) {
		if m.image.ClusterVersion() < metadata.Version2 {
			return nil, protocol.Errorf(kerr.UnsupportedVersion, "a node that runs an earlier release would not enforce quotas; finish the upgrade first")
		}
		var records []metadata.Record
		for _, change := range changes {
			old := m.image.Quota(change.Entity)
			if rates := change.Apply(old); rates != old && !validateOnly {
				records = append(records, metadata.Record{Quota: &quota.Quota{Entity: change.Entity, Rates: rates}})
			}
		}
		m.writeEach(records)
		return make([]error, len(changes)), nil
	}))
}
