package controller

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/millrace-io/millrace/internal/cluster/metadata"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// SetVote stores whether a controller may vote. The quorum acts on it.
func (c *Controller) SetVote(ctx context.Context, vote metadata.Vote) error {
	_, err := decide(ctx, c, ordinaryQueue, func(m *machine) (none struct{}, _ error) {
		if m.image.VoteWithheld(vote.Node) == vote.Withheld {
			return none, nil
		}
		if m.image.ClusterVersion() < metadata.Version2 {
			return none, protocol.Errorf(kerr.UnsupportedVersion, "a voter cannot be removed until every node has run this release; finish the upgrade first")
		}
		m.write(metadata.Record{Vote: &vote})
		return none, nil
	})
	return err
}
