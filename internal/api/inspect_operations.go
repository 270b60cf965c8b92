package api

import (
	"cmp"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/millrace-io/millrace/internal/admin/inspect"
	"github.com/millrace-io/millrace/internal/auth"
	"github.com/millrace-io/millrace/internal/cluster/metadata"
	"github.com/millrace-io/millrace/internal/streams/overview"
	"github.com/millrace-io/millrace/internal/streams/topology"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

func (a *Inspect) operations(c *Call, req *inspect.Request) (*overview.Operations, error) {
	if _, err := a.Streams.describe(c, req.Group); err != nil {
		return nil, err
	}
	var step *overview.Step
	if req.Subject == inspect.ToOperate {
		if step = req.Step; a.Streams.Image().ClusterVersion() < metadata.Version2 {
			return nil, protocol.Errorf(kerr.UnsupportedVersion, "this needs cluster version 2; finish upgrading every node")
		}
		if err := mayOperate(c, req.Group, step); err != nil {
			return nil, err
		}
	}
	o, err := a.Streams.Service.OperateStreams(c.Context(), req.Group, step)
	if err != nil {
		return nil, err
	}
	return withholdOperations(o, hiddenFrom(c))
}

// mayOperate asks for the right to commit the group's offsets, and for the rights
// that the work which a step reports would have needed.
func mayOperate(c *Call, group string, step *overview.Step) error {
	err := c.Require(auth.Read, auth.Group(group))
	for _, topic := range step.Rescaled {
		err = cmp.Or(err, c.Require(auth.Alter, auth.Topic(topic)))
	}
	for old, name := range step.Renamed {
		err = cmp.Or(err, c.Require(auth.Read, auth.Topic(old)), c.Require(auth.Write, auth.Topic(name)))
	}
	return err
}

func withholdOperations(o *overview.Operations, hidden func(string) bool) (*overview.Operations, error) {
	names := func(run topology.Run) bool {
		return slices.ContainsFunc(append(run.Topology.Topics(), run.Inputs()...), hidden)
	}
	if len(o.Runs) > 0 && names(o.Runs[len(o.Runs)-1]) {
		return nil, protocol.Errorf(kerr.TopicAuthorizationFailed, "the application last ran on topics that you may not describe; add an ACL that allows it")
	}
	if o.Runs = slices.DeleteFunc(o.Runs, names); o.Refused != nil && slices.ContainsFunc(o.Refused.Topics(), hidden) {
		o.Refused = nil
	}
	return o, nil
}
