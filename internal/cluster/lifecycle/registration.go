package lifecycle

import (
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/wire/protocol"
)

func (r Registration) request() *kmsg.BrokerRegistrationRequest {
	req := kmsg.NewPtrBrokerRegistrationRequest()
	req.BrokerID, req.ClusterID, req.IncarnationID = r.BrokerID, r.ClusterID.String(), r.Incarnation
	req.Listeners, req.Features = r.Listeners, r.Features
	req.LogDirs = [][16]byte{r.Directory}
	req.PreviousBrokerEpoch = r.Previous.CleanEpoch
	if r.Rack != "" {
		req.Rack = &r.Rack
	}
	if !r.Member.IsZero() {
		req.LogDirs = append(req.LogDirs, r.Member)
	}
	r.Logs.Predecessor = r.Previous.Incarnation
	r.Logs.AddTo(req)
	return req
}

// refusal words the controller's answer, which has no field for a message.
func (r Registration) refusal(resp *kmsg.BrokerRegistrationResponse) error {
	switch code := kerr.TypedErrorForCode(resp.ErrorCode); code {
	case nil:
		if resp.BrokerEpoch < 0 {
			return fmt.Errorf("the controller answered with broker epoch %d", resp.BrokerEpoch)
		}
		return nil
	case kerr.DuplicateBrokerRegistration:
		return protocol.Errorf(code, "another process holds the lease of node.id %d; stop it, or give this node an id of its own", r.BrokerID)
	case kerr.InconsistentClusterID:
		return protocol.Errorf(code, "the controller is not of this node's cluster, %s; check controller.quorum.voters and log.dirs", r.ClusterID)
	case kerr.InvalidRegistration:
		return protocol.Errorf(code, "the controller refuses data directory %s, which another broker may have registered; give each broker a directory of its own", r.Directory)
	case kerr.UnsupportedVersion:
		return protocol.Errorf(code, "the cluster uses a feature level that this build lacks; run the same version as the other nodes")
	default:
		return code
	}
}
