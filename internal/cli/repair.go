package cli

import (
	"github.com/spf13/cobra"

	"github.com/millrace-io/millrace/internal/admin/action"
)

func repairCommand() *cobra.Command {
	var execute bool
	f := new(clientFlags)
	cmd := &cobra.Command{
		Use:   "repair [TOPIC...]",
		Short: "Give up damaged records that no replica has",
		Long: `Show the offsets that are damaged or missing on every replica. With --execute,
give up exactly those: readers then pass over them.

Damage of which one replica has a good copy needs no command. If you have a backup
of the damaged file, put that back instead, with the broker stopped.`,
		Example: "  millrace repair\n  millrace repair orders --execute",
		RunE: f.run(func(s *session, topics []string) error {
			plan, err := action.PlanRepair(s.ctx, s.cluster(), topics)
			if err == nil && execute {
				err = plan.Run(s.ctx, s.cluster())
			}
			if err != nil {
				return err
			}
			s.warn(plan.Warnings)
			return s.report(plan, func() { printRepair(s.printer, plan) })
		}),
	}
	f.addTo(cmd)
	cmd.Flags().BoolVar(&execute, "execute", false, "carry the plan out")
	return cmd
}

func printRepair(p printer, plan *action.Repair) {
	switch {
	case len(plan.GiveUp) == 0:
		p.line("No record is known to be lost.")
	case plan.Executed:
		p.line("Gave up:")
	default:
		p.line("Would give up:")
	}
	if len(plan.GiveUp) > 0 {
		rows := newTable("  TOPIC", "PARTITION", "OFFSETS", "RECORDS AT MOST")
		for _, lost := range plan.GiveUp {
			rows.add("  "+lost.Topic, lost.Partition, lost.OffsetRange, lost.Last-lost.First+1)
		}
		p.table(rows, "")
		p.heading("A transaction whose marker was among them counts as aborted, unless the log remembers its commit.")
	}
	if plan.Mending > 0 {
		p.heading("%s being mended, or waiting for a disk or another broker; see millrace cluster status.", count(plan.Mending, "replica"))
	}
	if len(plan.GiveUp) > 0 && !plan.Executed {
		p.heading("Nothing has changed. Add --execute to do this.")
	}
}
