package api

import (
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/millrace-io/millrace/internal/auth"
	"github.com/millrace-io/millrace/internal/cluster/metadata"
	"github.com/millrace-io/millrace/internal/cluster/peer"
	"github.com/millrace-io/millrace/internal/migration"
	"github.com/millrace-io/millrace/internal/replica/mirror"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// Migration serves the move from another cluster.
type Migration struct {
	Image   func() *metadata.Image
	Router  *peer.Router
	Steward *migration.Steward
	Copier  *mirror.Copier
}

func (a *Migration) routes() []route {
	return []route{handle(0, 0, a.migrate), handle(0, 0, a.progress).on(InterBrokerListener)}
}

// migrate is for those who may alter the cluster, even to look: it names every topic and group.
func (a *Migration) migrate(c *Call, req *migration.Request) *migration.Response {
	if err := c.Require(auth.Alter, auth.Cluster); err != nil {
		return migration.Answer(nil, err)
	}
	image := a.Image()
	switch {
	case image.ClusterVersion() < metadata.Version2 && req.Verb != migration.Status:
		return migration.Answer(nil, protocol.Errorf(kerr.InvalidRequest, "a node of an earlier release could not take part in a migration; finish the upgrade first"))
	case peer.Forwarded(c.Context()), req.Verb == migration.Status && image.Migration == nil:
		return migration.Answer(a.Steward.Serve(c.Context(), req))
	}
	resp, err := a.Router.Broker(peer.WithCaller(c.Context(), c.Caller), migration.Of(image), req)
	if err != nil {
		return migration.Answer(nil, err)
	}
	return resp.(*migration.Response)
}

func (a *Migration) progress(c *Call, _ *peer.ProgressRequest) *peer.ProgressResponse {
	if err := c.Require(auth.ClusterAction, auth.Cluster); err != nil {
		return &peer.ProgressResponse{ErrorCode: protocol.Code(err)}
	}
	return &peer.ProgressResponse{Partitions: a.Copier.Progress()}
}

func (a *Admin) copy(c *Call, req *peer.CopyRequest) *peer.CopyResponse {
	resp, err := new(peer.CopyResponse), c.Require(auth.ClusterAction, auth.Cluster)
	if err == nil {
		resp.Problems, err = a.Controller.Copy(c.Context(), req)
	}
	resp.ErrorCode, resp.ErrorMessage = protocol.Code(err), protocol.Message(err)
	return resp
}
