package api

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/millrace-io/millrace/internal/auth"
	"github.com/millrace-io/millrace/internal/cluster/metadata"
	"github.com/millrace-io/millrace/internal/cluster/peer"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

func (a *Admin) balance(c *Call, req *peer.BalanceRequest) (*peer.BalanceResponse, error) {
	right := auth.Describe
	if req.Steers() {
		right = auth.Alter
	}
	if err := c.Require(right, auth.Cluster); err != nil {
		return nil, err
	}
	status, err := a.Controller.Balance(c.Context(), req)
	hidden := hiddenFrom(c)
	status.Moves = slices.DeleteFunc(status.Moves, func(move peer.Move) bool { return hidden(move.Topic) })
	return &peer.BalanceResponse{Balance: status}, err
}

// balanceOnceUpgraded keeps the request from a controller of an earlier release.
func (a *Admin) balanceOnceUpgraded(serve func(*Call, *peer.BalanceRequest) *peer.BalanceResponse) func(*Call, *peer.BalanceRequest) *peer.BalanceResponse {
	return func(c *Call, req *peer.BalanceRequest) *peer.BalanceResponse {
		if a.Image().ClusterVersion() < metadata.Version2 {
			return refuseBalance(req, protocol.Errorf(kerr.UnsupportedVersion, "the controller moves nothing while a node runs an earlier release; finish the upgrade first"))
		}
		return serve(c, req)
	}
}

func refuseBalance(_ *peer.BalanceRequest, err error) *peer.BalanceResponse {
	return &peer.BalanceResponse{ErrorCode: protocol.Code(err), ErrorMessage: protocol.Message(err)}
}
