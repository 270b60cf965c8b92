package cli

import (
	"github.com/spf13/cobra"

	"github.com/millrace-io/millrace/internal/admin/action"
	"github.com/millrace-io/millrace/internal/admin/inspect"
)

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
		plan, err := action.PlanReset(s.ctx, s.cluster(), app)
		if err == nil && execute {
			err = plan.Run(s.ctx, s.cluster())
		}
		if err != nil {
			return err
		}
		return s.report(plan, func() { printReset(s.printer, plan) })
	})
	cmd.Flags().BoolVar(&execute, "execute", false, "carry the plan out")
	return cmd
}

func printReset(p printer, plan *action.Reset) {
	p.line("%s:", tense(plan.Executed, "Would rewind", "Rewound"))
	rows := newTable("  TOPIC", "PARTITION", "FROM", "TO")
	for _, r := range plan.Rewind {
		rows.add("  "+r.Topic, r.Partition, known(r.From), r.To)
	}
	p.table(rows, "  nothing")
	p.heading("%s:", tense(plan.Executed, "Would delete", "Deleted"))
	printFates(p, plan.Executed, plan.Delete, plan.Keep)
	p.conclude(plan.Executed, "Now clear each instance's local state: call KafkaStreams#cleanUp, or delete "+plan.Application+" under its state.dir.")
}
