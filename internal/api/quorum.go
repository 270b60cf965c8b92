package api

import (
	"github.com/millrace-io/millrace/internal/auth"
	"github.com/millrace-io/millrace/internal/cluster/peer"
	"github.com/millrace-io/millrace/internal/cluster/quorum"
)

// Quorum answers what nodes say to each other below the controller, and describes
// the quorum.
type Quorum struct {
	Quorum *quorum.Quorum
	Peers  *peer.Router
	// Listener names the listener that voters are called on.
	Listener string
}

func (a *Quorum) routes() []route {
	return []route{
		handle(0, 1, a.envelope).betweenNodes(),
		handle(0, 0, a.exchange).on(ControllerListener),
		handle(0, 2, forwarded(a.Peers, a.describeQuorum, refuseDescribeQuorum)).on(ClientListener | ControllerListener),
	}
}

// envelope trusts the caller named inside because it trusts the node that sent it.
func (a *Quorum) envelope(c *Call, req *peer.Envelope) *peer.Receipt {
	if err := c.Require(auth.ClusterAction, auth.Cluster); err != nil {
		return peer.Refuse(err)
	}
	return a.Peers.Open(c.Context(), req)
}

func (a *Quorum) exchange(c *Call, req *quorum.Request) *quorum.Response {
	if !c.Allowed(auth.ClusterAction, auth.Cluster) {
		return nil
	}
	c.onDisconnect(func() func() { return a.Quorum.Connected(req) })
	return a.Quorum.Exchange(c.Context(), req)
}
