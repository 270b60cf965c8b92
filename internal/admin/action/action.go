// Package action changes a cluster, as an ordinary client would. An action is a
// plan: plain data that a Plan function makes without changing anything, that a
// command can print, and whose Run method carries it out.
package action

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-io/millrace/internal/admin/inspect"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// Cluster is a connection, with its caller's rights.
type Cluster struct {
	Admin     *kadm.Client
	Inspector *inspect.Inspector
	// Options are the connection's, for an action that needs a producer.
	Options []kgo.Opt
	// Progress, if set, hears how many of a long step's offsets have been read.
	Progress func(step string, done, total int64)
}

// DeleteTopics deletes all that it can, and returns their names.
func DeleteTopics(ctx context.Context, cluster Cluster, names []string) (deleted []string, err error) {
	answers, err := cluster.Admin.DeleteTopics(ctx, names...)
	deleted = []string{}
	for _, name := range slices.Sorted(maps.Keys(answers)) {
		if answer := answers[name]; answer.Err != nil {
			err = errors.Join(err, fmt.Errorf("cannot delete %q: %w", answer.Topic, WithMessage(answer.Err, answer.ErrMessage)))
		} else {
			deleted = append(deleted, answer.Topic)
		}
	}
	return deleted, err
}

// WithMessage prefers the broker's own words to the general ones of its code.
func WithMessage(err error, message string) error {
	if code, ok := errors.AsType[*kerr.Error](err); ok {
		return protocol.FromWire(code.Code, &message)
	}
	return err
}
