package cli

import (
	"github.com/spf13/cobra"

	"github.com/millrace-io/millrace/internal/admin/action"
	"github.com/millrace-io/millrace/internal/admin/inspect"
)

func streamsDeleteCommand(f *clientFlags) *cobra.Command {
	var a actionFlags
	return a.addTo(f.forApplication(&cobra.Command{
		Use:   "delete APP",
		Short: "Remove a stopped application's group and internal topics",
		Long: `Delete a stopped application's group, with its offsets, and the changelog and
repartition topics that are its alone. Source and output topics are never deleted.
Without --execute it only shows the plan. If it is interrupted, run it again.`,
		Example: "  millrace streams delete orders\n  millrace streams delete orders --execute",
	}, func(s *session, app *inspect.Application) error {
		plan, err := action.PlanDeletion(s.ctx, s.cluster(), app)
		if err != nil {
			return err
		}
		return a.carryOut(s, &plan.Held, plan, func() {
			s.line("%s the group %s, with its offsets, and these topics:", tense(plan.Executed, "Would delete", "Deleted"), plan.Application)
			printFates(s.printer, plan.Executed, plan.Delete, plan.Keep)
			s.conclude(plan.Executed, "Delete each instance's local state too, if the application is ever to run again.")
		})
	}), false)
}

func printFates(p printer, executed bool, doomed []action.DoomedTopic, kept []action.KeptTopic) {
	rows := newTable("  TOPIC", "SIZE")
	for _, topic := range doomed {
		rows.add("  "+topic.Topic, byteSize(topic.Bytes))
	}
	p.table(rows, "  nothing")
	if len(kept) > 0 {
		p.heading("%s:", tense(executed, "Would keep", "Kept"))
	}
	for _, topic := range kept {
		p.line("  %s, because %s", topic.Topic, topic.Reason)
	}
}
