package inspect

import (
	"context"
	"errors"

	"github.com/millrace-io/millrace/internal/cluster/peer"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// Balance tells how the controller's moves stand, after any change that the request has.
func (in *Inspector) Balance(ctx context.Context, req *peer.BalanceRequest) (*peer.Balance, error) {
	if detailed, err := in.Detailed(ctx); err != nil {
		return nil, err
	} else if !detailed {
		return nil, errNotMillrace
	}
	resp, err := askAny[*peer.BalanceResponse](ctx, in, req)
	if err == nil {
		err = protocol.FromWire(resp.ErrorCode, resp.ErrorMessage)
	}
	if err != nil {
		return nil, err
	}
	return &resp.Balance, nil
}

var errNotMillrace = errors.New("only Millrace moves replicas by itself; point --bootstrap-server at a Millrace cluster")
