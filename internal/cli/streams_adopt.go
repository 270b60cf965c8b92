package cli

import (
	"github.com/spf13/cobra"

	"github.com/millrace-io/millrace/internal/admin/action"
	"github.com/millrace-io/millrace/internal/admin/inspect"
	"github.com/millrace-io/millrace/topologystore"
)

func streamsAdoptCommand(f *clientFlags) *cobra.Command {
	var a actionFlags
	var file string
	var pairs map[string]string
	cmd := f.forApplication(&cobra.Command{
		Use:   "adopt APP",
		Short: "Carry state over to the stores that a release renamed",
		Long: `Copy a stopped application's changelogs, and the unread records of its repartition
topics, to the names that a new build has for them. The pairs come from the build
that the broker last refused, or from --topology; --pair adds to them or overrules
them. Without --execute it only shows the plan. If it is interrupted, run it again.

The old topics stay. To roll back, adopt the old build in the same way.`,
		Example: `  millrace streams adopt orders
  millrace streams adopt orders --topology new.txt --execute
  millrace streams adopt orders --pair totals=order-totals --execute`,
	}, func(s *session, app *inspect.Application) (err error) {
		var build *topologystore.Description
		if file != "" {
			if build, err = readDescription(s.cmd, file); err != nil {
				return err
			}
		}
		ctx, cluster := s.lengthy()
		plan, err := action.PlanAdoption(ctx, cluster, app, build, pairs)
		if err != nil {
			return err
		}
		return a.carryOut(s, &plan.Held, plan, func() { printAdoption(s.printer, plan) })
	})
	cmd.Flags().StringVar(&file, "topology", "", "the new build's description, as a `file`")
	cmd.Flags().StringToStringVar(&pairs, "pair", nil, "two stores or two internal topics, as `OLD=NEW`")
	return a.addTo(cmd, true)
}

func printAdoption(p printer, plan *action.Adoption) {
	if len(plan.Copies) == 0 {
		p.line("That build renames nothing, so there is nothing to do.")
		return
	}
	p.line("%s:", tense(plan.Executed, "Would copy", "Copied"))
	for _, c := range plan.Copies {
		what := "the state"
		if c.Repartition {
			what = "the unread records"
		}
		p.line("  %s of %s (%s)", what, c.Old, count(c.Offsets, "offset"))
		if c.Replaces {
			p.line("    to %s, in place of what it has", c.New)
		} else {
			p.line("    to %s", c.New)
		}
	}
	p.conclude(plan.Executed, "Start the new build. The old topics stay until you delete them; `millrace streams orphans` lists them.")
}
