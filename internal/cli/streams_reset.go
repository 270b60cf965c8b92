package cli

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/millrace-io/millrace/internal/admin/inspect"
)

// resetPlan is what streams reset would do, or did.
type resetPlan struct {
	Application string        `json:"application"`
	Executed    bool          `json:"executed"`
	Rewind      []rewind      `json:"rewind"`
	Delete      []doomedTopic `json:"delete"`
	Keep        []keptTopic   `json:"keep"`
}

type rewind struct {
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
	From      int64  `json:"from"`
	To        int64  `json:"to"`
}

type doomedTopic struct {
	Topic string `json:"topic"`
	Bytes int64  `json:"bytes"`
}

type keptTopic struct {
	Topic  string `json:"topic"`
	Reason string `json:"reason"`
}

func streamsResetCommand(f *clientFlags) *cobra.Command {
	var execute bool
	cmd := f.forApplication(&cobra.Command{
		Use:   "reset APP",
		Short: "Make a stopped application start over",
		Long: `Rewind a stopped application to the start of its source topics, and delete its
changelog and repartition topics. Without --execute it only shows the plan.

The topics come from the topologies that the broker recorded, not from a search by
name. Source and output topics, and those of other applications, are never
deleted. Afterwards, clear each instance's local state before you start it.`,
		Example: "  millrace streams reset orders\n  millrace streams reset orders --execute",
	}, func(s *session, app *inspect.Application) error {
		if len(app.Instances) > 0 {
			return errRunning(app.ID)
		}
		c, err := s.census()
		if err != nil {
			return err
		}
		plan, err := c.planReset(app)
		if err == nil && execute {
			err = s.reset(plan)
		}
		if err != nil {
			return err
		}
		return s.report(plan, func() { plan.print(s.printer) })
	})
	cmd.Flags().BoolVar(&execute, "execute", false, "carry the plan out")
	return cmd
}

func errRunning(app string) error {
	return fmt.Errorf("application %q is running; stop every instance first (one that did not leave its group counts until its session ends, 45 s by default)", app)
}

func (c *census) planReset(app *inspect.Application) (*resetPlan, error) {
	if len(app.Subtopologies) == 0 {
		return nil, fmt.Errorf("the broker has no topology for %q; run the application once, stop it, and try again", app.ID)
	}
	plan := &resetPlan{Application: app.ID, Rewind: []rewind{}, Delete: []doomedTopic{}, Keep: []keptTopic{}}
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
			plan.Rewind = append(plan.Rewind, rewind{input.Topic, at.Partition, at.Committed, partitions[at.Partition].Start})
		}
	}

	own := ownTopics(app)
	for _, name := range sortedSet(slices.Concat(own, stateful)) {
		topic, exists := c.topics[name]
		others := slices.DeleteFunc(slices.Clone(c.users[name]), func(id string) bool { return id == app.ID })
		switch {
		case !exists:
		case slices.Contains(sources, name):
			plan.Keep = append(plan.Keep, keptTopic{name, "it is a source topic too"})
		case !slices.Contains(own, name):
			plan.Keep = append(plan.Keep, keptTopic{name, "it was once a source topic, or is not named for this application"})
		case len(others) == 0:
			plan.Delete = append(plan.Delete, doomedTopic{name, topic.Bytes})
		case slices.Contains(stateful, name):
			// Rewinding while it stays would count every record twice.
			return nil, fmt.Errorf("%q cannot start over while application %q also uses its topic %q; "+
				"take the topic out of that topology, or give this application a new application.id", app.ID, others[0], name)
		default:
			plan.Keep = append(plan.Keep, keptTopic{name, fmt.Sprintf("application %q uses it now", others[0])})
		}
	}
	return plan, nil
}

// reset rewinds first, because the coordinator refuses that for a group with
// members: an instance that started since the plan was made loses nothing.
func (s *session) reset(plan *resetPlan) error {
	var offsets kadm.Offsets
	for _, r := range plan.Rewind {
		offsets.AddOffset(r.Topic, r.Partition, r.To, -1)
	}
	answers, err := s.admin.CommitOffsets(s.ctx, plan.Application, offsets)
	if err = cmp.Or(err, answers.Error()); errors.Is(err, kerr.UnknownMemberID) {
		return errRunning(plan.Application)
	} else if err != nil {
		return fmt.Errorf("rewinding failed, so nothing was deleted; run the reset again before starting the application: %w", err)
	}
	var names []string
	for _, doomed := range plan.Delete {
		names = append(names, doomed.Topic)
	}
	app, err := s.inspector.Application(s.ctx, plan.Application)
	if err == nil && len(app.Instances) > 0 {
		err = errRunning(app.ID)
	}
	if err == nil {
		_, err = s.deleteTopics(names)
	}
	if err != nil {
		return fmt.Errorf("the offsets are rewound but internal topics remain; run the reset again before starting the application: %w", err)
	}
	plan.Executed = true
	return nil
}

func (plan *resetPlan) print(p printer) {
	rewinds, deletes, keeps := "Would rewind", "Would delete", "Would keep"
	if plan.Executed {
		rewinds, deletes, keeps = "Rewound", "Deleted", "Kept"
	}
	p.line("%s:", rewinds)
	rows := newTable("  TOPIC", "PARTITION", "FROM", "TO")
	for _, r := range plan.Rewind {
		rows.add("  "+r.Topic, r.Partition, known(r.From), r.To)
	}
	p.table(rows, "  nothing")
	p.heading("%s:", deletes)
	rows = newTable("  TOPIC", "SIZE")
	for _, doomed := range plan.Delete {
		rows.add("  "+doomed.Topic, byteSize(doomed.Bytes))
	}
	p.table(rows, "  nothing")
	if len(plan.Keep) > 0 {
		p.heading("%s:", keeps)
	}
	for _, kept := range plan.Keep {
		p.line("  %s, because %s", kept.Topic, kept.Reason)
	}
	if plan.Executed {
		p.heading("Now clear each instance's local state: call KafkaStreams#cleanUp, or delete %s under its state.dir.", plan.Application)
	} else {
		p.heading("Nothing has changed. Add --execute to do this.")
	}
}
