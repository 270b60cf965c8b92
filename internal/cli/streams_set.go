package cli

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/millrace-io/millrace/internal/admin/action"
	"github.com/millrace-io/millrace/internal/admin/inspect"
)

func streamsSetCommand(f *clientFlags) *cobra.Command {
	var a actionFlags
	var standbys string
	var topics bool
	cmd := &cobra.Command{
		Use:   "set APP [NAME=VALUE]...",
		Short: "Show or change an application's standbys and other group settings",
		Long: `Change the settings that the broker keeps for an application, which may be running
or yet to start. A name may leave out "streams.", and an empty value restores the
broker's default. With no change it lists them. Without --execute it only checks.`,
		Example: `  millrace streams set orders
  millrace streams set orders --standbys 1 --execute
  millrace streams set orders session.timeout.ms=60000 num.warmup.replicas= --execute`,
		Args:              func(cmd *cobra.Command, args []string) error { return arguments("APP")(cmd, args[:min(len(args), 1)]) },
		ValidArgsFunction: f.complete(groupNames(inspect.StreamsGroup), false),
		RunE: f.run(func(s *session, args []string) error {
			app, changes, values := args[0], args[1:], map[string]string{}
			if s.cmd.Flags().Changed("standbys") {
				changes = append(changes, "num.standby.replicas="+standbys)
			}
			if topics && len(changes) > 0 {
				return errors.New("--topic-settings goes alone; change the group's settings with another command")
			} else if topics {
				return setTopics(s, app, a.execute)
			}
			for _, change := range changes {
				name, value, found := strings.Cut(strings.TrimPrefix(change, "streams."), "=")
				if _, repeated := values[name]; !found || repeated {
					return fmt.Errorf("%q is no setting, or sets one again; write each once, as NAME=VALUE", change)
				}
				values[name] = value
			}
			if _, err := s.inspector.Application(s.ctx, app); err != nil {
				s.notice("these settings are for an application that has yet to start: %v", err)
			}
			plan, err := action.PlanSettings(s.ctx, s.client, app, values)
			if err == nil && a.execute && len(values) > 0 {
				err = plan.Run(s.ctx, s.client)
			}
			if err != nil {
				return err
			}
			return s.report(plan, func() { printSettings(s.printer, plan, len(values) > 0) })
		}),
	}
	cmd.Flags().StringVar(&standbys, "standbys", "", "the `number` of standby copies of each stateful task")
	cmd.Flags().BoolVar(&topics, "topic-settings", false, "give the internal topics the settings that the topology asks for")
	return a.addTo(cmd, false)
}

func setTopics(s *session, id string, execute bool) error {
	app, err := s.inspector.Application(s.ctx, id)
	if err != nil {
		return err
	}
	plan := action.PlanTopicSettings(app)
	if execute {
		if err := plan.Run(s.ctx, s.cluster()); err != nil {
			return err
		}
	}
	return s.report(plan, func() {
		if len(plan.Settings) == 0 {
			s.line("Each topic whose settings you may describe has those that the topology asks for.")
			return
		}
		s.line("%s:", tense(plan.Executed, "Would change", "Changed"))
		printUnmet(s.printer, plan.Settings)
		s.conclude(plan.Executed, "They are in force.")
	})
}

func printUnmet(p printer, settings []inspect.UnmetSetting) {
	rows := newTable("  TOPIC", "SETTING", "HAS", "WANTS")
	for _, s := range settings {
		rows.add("  "+s.Topic, s.Name, s.Value, s.Wanted)
	}
	p.table(rows, "")
}

func printSettings(p printer, plan *action.Settings, changes bool) {
	if !changes {
		rows := newTable("SETTING", "VALUE", "SET BY")
		for _, s := range plan.Settings {
			rows.add(s.Name, s.Value, map[bool]string{true: "the application", false: "the broker"}[s.Overridden])
		}
		p.table(rows, "It has no settings.")
		return
	}
	p.line("%s:", tense(plan.Executed, "Would change", "Changed"))
	rows := newTable("  SETTING", "FROM", "TO")
	for _, s := range plan.Settings {
		rows.add("  "+s.Name, s.Value, *cmp.Or(s.To, new("the broker's default")))
	}
	p.table(rows, "")
	p.conclude(plan.Executed, "A running application follows at its next heartbeat.")
}
