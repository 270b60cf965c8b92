package api

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/auth"
	"github.com/millrace-io/millrace/internal/cluster/metadata"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// addRaftVoter passes over the request's listeners: the node has told the quorum its own.
func (a *Admin) addRaftVoter(c *Call, req *kmsg.AddRaftVoterRequest) (*kmsg.AddRaftVoterResponse, error) {
	return kmsg.NewPtrAddRaftVoterResponse(), a.changeVote(c, req.ClusterID, metadata.Vote{Node: req.VoterID}, req.VoterDirectoryID)
}

func (a *Admin) removeRaftVoter(c *Call, req *kmsg.RemoveRaftVoterRequest) (*kmsg.RemoveRaftVoterResponse, error) {
	return kmsg.NewPtrRemoveRaftVoterResponse(), a.changeVote(c, req.ClusterID, metadata.Vote{Node: req.VoterID, Withheld: true}, req.VoterDirectoryID)
}

func (a *Admin) changeVote(c *Call, clusterID *string, vote metadata.Vote, directory protocol.UUID) error {
	if err := c.Require(auth.Alter, auth.Cluster); err != nil {
		return err
	}
	if clusterID != nil && *clusterID != a.ClusterID() {
		return protocol.Errorf(kerr.InconsistentClusterID, "the request is for cluster %.100q, and this is %s; check the bootstrap server", *clusterID, a.ClusterID())
	}
	return a.Quorum.ChangeVote(c.Context(), vote, directory, a.Controller.SetVote)
}

func refuseAddRaftVoter(_ *kmsg.AddRaftVoterRequest, err error) *kmsg.AddRaftVoterResponse {
	return &kmsg.AddRaftVoterResponse{ErrorCode: protocol.Code(err), ErrorMessage: protocol.Message(err)}
}

func refuseRemoveRaftVoter(_ *kmsg.RemoveRaftVoterRequest, err error) *kmsg.RemoveRaftVoterResponse {
	return &kmsg.RemoveRaftVoterResponse{ErrorCode: protocol.Code(err), ErrorMessage: protocol.Message(err)}
}
