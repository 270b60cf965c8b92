package action

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/millrace-io/millrace/internal/admin/inspect"
	"github.com/millrace-io/millrace/internal/streams/overview"
)

// Reset makes a stopped application start over.
type Reset struct {
	Application string        `json:"application"`
	Executed    bool          `json:"executed"`
	Rewind      []Rewind      `json:"rewind"`
	Delete      []DoomedTopic `json:"delete"`
	Keep        []KeptTopic   `json:"keep"`
}

// Rewind moves a committed offset back.
type Rewind struct {
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
	From      int64  `json:"from"`
	To        int64  `json:"to"`
}

// DoomedTopic is one that a plan deletes.
type DoomedTopic struct {
	Topic string `json:"topic"`
	Bytes int64  `json:"bytes"`
}

// KeptTopic is one that a plan spares.
type KeptTopic struct {
	Topic  string `json:"topic"`
	Reason string `json:"reason"`
}

func errRunning(app string) error {
	return fmt.Errorf("application %q is running; stop every instance first (one that did not leave its group counts until its session ends, 45 s by default)", app)
}

// PlanReset rewinds the application's sources, and deletes the internal topics that
// are its alone.
func PlanReset(ctx context.Context, cluster Cluster, app *inspect.Application) (*Reset, error) {
	if len(app.Instances) > 0 {
		return nil, errRunning(app.ID)
	}
	for _, problem := range app.Problems {
		if problem.Kind == overview.UnfinishedAction {
			return nil, fmt.Errorf("%s. To start over instead, use `millrace streams delete`", problem.Detail)
		}
	}
	c, err := takeCensus(ctx, cluster)
	if err != nil {
		return nil, err
	}
	if len(app.Subtopologies) == 0 {
		return nil, fmt.Errorf("the broker has no topology for %q; run the application once, stop it, and try again", app.ID)
	}
	plan := &Reset{Application: app.ID, Rewind: []Rewind{}, Delete: []DoomedTopic{}, Keep: []KeptTopic{}}
	var sources, stateful []string
	for _, sub := range app.Subtopologies {
		sources, stateful = append(sources, sub.Sources...), slices.Concat(stateful, sub.Changelogs, sub.RepartitionSources)
	}
	for _, input := range app.Inputs {
		if !slices.Contains(sources, input.Topic) {
			continue // A repartition topic's offsets go with it.
		}
		partitions := c.topics[input.Topic].Partitions
		for _, at := range input.Partitions {
			if int(at.Partition) >= len(partitions) || partitions[at.Partition].Start < 0 {
				return nil, fmt.Errorf("partition %d of %q has no leader that answers; see `millrace cluster status` and try again", at.Partition, input.Topic)
			}
			plan.Rewind = append(plan.Rewind, Rewind{input.Topic, at.Partition, at.Committed, partitions[at.Partition].Start})
		}
	}

	own := ownTopics(app)
	for _, name := range sortedSet(slices.Concat(own, stateful)) {
		topic, exists := c.topics[name]
		others := slices.DeleteFunc(slices.Clone(c.users[name]), func(id string) bool { return id == app.ID })
		switch {
		case !exists:
		case slices.Contains(sources, name):
			plan.Keep = append(plan.Keep, KeptTopic{name, "it is a source topic too"})
		case !slices.Contains(own, name):
			plan.Keep = append(plan.Keep, KeptTopic{name, "it was once a source topic, or is not named for this application"})
		case len(others) == 0:
			plan.Delete = append(plan.Delete, DoomedTopic{name, topic.Bytes})
		case slices.Contains(stateful, name):
			// Rewinding while it stays would count every record twice.
			return nil, fmt.Errorf("%q cannot start over while application %q also uses its topic %q; "+
				"take the topic out of that topology, or give this application a new application.id", app.ID, others[0], name)
		default:
			plan.Keep = append(plan.Keep, KeptTopic{name, fmt.Sprintf("application %q uses it now", others[0])})
		}
	}
	return plan, nil
}

// Run rewinds first, because the coordinator refuses that for a group with
// members: an instance that started since the plan was made loses nothing.
func (plan *Reset) Run(ctx context.Context, cluster Cluster) error {
	var offsets kadm.Offsets
	for _, r := range plan.Rewind {
		offsets.AddOffset(r.Topic, r.Partition, r.To, -1)
	}
	answers, err := cluster.Admin.CommitOffsets(ctx, plan.Application, offsets)
	if err = cmp.Or(err, answers.Error()); errors.Is(err, kerr.UnknownMemberID) {
		return errRunning(plan.Application)
	} else if err != nil {
		return fmt.Errorf("rewinding failed, so nothing was deleted; run the reset again before starting the application: %w", err)
	}
	var names []string
	for _, doomed := range plan.Delete {
		names = append(names, doomed.Topic)
	}
	app, err := cluster.Inspector.Application(ctx, plan.Application)
	if err == nil && len(app.Instances) > 0 {
		err = errRunning(app.ID)
	}
	if err == nil {
		_, err = DeleteTopics(ctx, cluster, names)
	}
	if err != nil {
		return fmt.Errorf("the offsets are rewound but internal topics remain; run the reset again before starting the application: %w", err)
	}
	plan.Executed = true
	return nil
}
