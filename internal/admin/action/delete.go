package action

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/millrace-io/millrace/internal/admin/inspect"
)

// Deletion removes a stopped application's group, and the internal topics that are
// its alone.
type Deletion struct {
	Held
	Delete []DoomedTopic `json:"delete"`
	Keep   []KeptTopic   `json:"keep"`
}

// PlanDeletion needs nothing of an earlier run: the group, which goes last, still names
// the topics. It is also the way out of an action that cannot finish.
func PlanDeletion(ctx context.Context, cluster Cluster, app *inspect.Application) (*Deletion, error) {
	if len(app.Instances) > 0 {
		return nil, errRunning(app.ID)
	}
	state, err := cluster.Inspector.Operations(ctx, app)
	if err != nil {
		return nil, err
	}
	c, err := takeCensus(ctx, cluster)
	if err != nil {
		return nil, err
	}
	readers, err := otherReaders(ctx, cluster, app.ID)
	if err != nil {
		return nil, err
	}
	plan := &Deletion{Held{Application: app.ID, Resumed: state.Hold != nil && state.Hold.Command == "delete", command: "delete", state: state}, []DoomedTopic{}, []KeptTopic{}}
	for _, name := range ownTopics(app) {
		topic, exists := c.topics[name]
		others := slices.DeleteFunc(slices.Clone(c.users[name]), func(id string) bool { return id == app.ID })
		switch {
		case !exists:
		case len(others) > 0:
			plan.Keep = append(plan.Keep, KeptTopic{name, fmt.Sprintf("application %q uses it", others[0])})
		case len(readers[name]) > 0:
			plan.Keep = append(plan.Keep, KeptTopic{name, fmt.Sprintf("group %q reads it", readers[name][0].ID)})
		default:
			plan.Delete = append(plan.Delete, DoomedTopic{name, topic.Bytes})
		}
	}
	return plan, nil
}

// Run holds the application, which would otherwise go on from its offsets with no state.
func (plan *Deletion) Run(ctx context.Context, cluster Cluster) error {
	if err := plan.take(ctx, cluster, struct{}{}); err != nil {
		return err
	}
	var names []string
	for _, doomed := range plan.Delete {
		names = append(names, doomed.Topic)
	}
	_, err := DeleteTopics(ctx, cluster, names)
	if err == nil {
		answers, failure := cluster.Admin.DeleteGroups(ctx, plan.Application)
		if err = cmp.Or(failure, answers.Error()); errors.Is(err, kerr.NonEmptyGroup) {
			err = errRunning(plan.Application)
		}
	}
	if plan.Executed = err == nil; err != nil {
		return fmt.Errorf("%w\nThe application will wait until `millrace streams delete` is run again and finishes", err)
	}
	return nil
}
