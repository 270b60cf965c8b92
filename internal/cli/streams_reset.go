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
