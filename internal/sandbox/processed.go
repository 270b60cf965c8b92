package sandbox

import (
	"context"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-io/millrace/internal/admin/inspect"
)

// lookTimeout bounds one look, so that a node which is down does not hold up the
// test's other commands.
const lookTimeout = 5 * time.Second

// checkProcessed says what a group has yet to do, or returns nil.
//
// It reads the commits before the ends. Streams commits an input only once what it
// caused is in the repartition topics, so work cannot slip between the two readings.
func (c *cluster) checkProcessed(ctx context.Context, id string) (err error) {
	if c.client == nil {
		options := append(inspect.ClientOptions(), kgo.SeedBrokers(c.addresses()...), kgo.ClientID("millrace-test"),
			kgo.MetadataMinAge(10*time.Millisecond), kgo.DisableClientMetrics())
		if c.client, err = kgo.NewClient(options...); err != nil {
			return err
		}
	}
	ctx, cancel := context.WithTimeout(ctx, lookTimeout)
	defer cancel()
	in := inspect.OverClient(c.client)
	group, err := in.Group(ctx, id)
	if err != nil {
		return err
	}
	// In any other state, partitions may be nobody's, and so unknown.
	if group.State != "Stable" && group.State != "Empty" {
		return fmt.Errorf("the group is %s%s", group.State, firstProblem(ctx, in, group))
	}
	if len(group.Inputs) == 0 {
		return fmt.Errorf("the group is %s, and reads no topic that exists", group.State)
	}
	var topics []string
	for _, input := range group.Inputs {
		topics = append(topics, input.Topic)
	}
	extents, err := in.Extents(ctx, topics)
	if err != nil {
		return err
	}
	for _, input := range group.Inputs {
		if err := checkInput(ctx, in, input, extents[input.Topic]); err != nil {
			return err
		}
	}
	return nil
}

func firstProblem(ctx context.Context, in *inspect.Inspector, group *inspect.Group) string {
	if app, err := in.Application(ctx, group.ID); err == nil && len(app.Problems) > 0 {
		return ": " + app.Problems[0].Detail
	}
	return ""
}

func checkInput(ctx context.Context, in *inspect.Inspector, input inspect.Input, extents []inspect.Extent) error {
	committed := map[int32]int64{}
	for _, p := range input.Partitions {
		committed[p.Partition] = p.Committed
	}
	for i, extent := range extents {
		partition := int32(i)
		if extent.Stable < extent.End {
			return fmt.Errorf("a transaction is open in %s-%d", input.Topic, partition)
		}
		// No commit need ever pass a transaction's marker, or its aborted records.
		for at := max(committed[partition], extent.Start); at < extent.End; {
			next, err := in.NextRecord(ctx, input.Topic, partition, at)
			if err != nil {
				return err
			}
			if next == at {
				return fmt.Errorf("%s-%d is committed up to offset %d of %d", input.Topic, partition, at, extent.End)
			}
			at = next
		}
	}
	return nil
}
