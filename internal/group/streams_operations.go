package group

import (
	"context"

	"github.com/millrace-io/millrace/internal/group/membership"
	"github.com/millrace-io/millrace/internal/group/streams"
	"github.com/millrace-io/millrace/internal/streams/overview"
)

// OperateStreams takes a step of an action, if given one, and returns what a command
// needs for the next.
func (s *Service) OperateStreams(ctx context.Context, groupID string, step *overview.Step) (result *overview.Operations, err error) {
	err = s.do(ctx, groupID, func(st *state, op *membership.Op) error {
		g, err := find[*streams.Group](st, groupID)
		if err == nil && step != nil {
			err = g.Operate(op, *step)
		}
		if err == nil {
			result = g.Operations(op)
		}
		return err
	})
	return result, err
}
