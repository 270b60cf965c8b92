package cli

import (
	"errors"
	"fmt"
	"runtime/debug"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/millrace-io/millrace/internal/admin/action"
	"github.com/millrace-io/millrace/internal/admin/inspect"
	"github.com/millrace-io/millrace/internal/streams/changelog"
)

func streamsRescaleCommand(f *clientFlags) *cobra.Command {
	var a actionFlags
	var req action.RescaleRequest
	var acceptLate bool
	cmd := f.forApplication(&cobra.Command{
		Use:   "rescale APP --partitions N",
		Short: "Give a stopped application more partitions, and move its state",
		Long: `Add partitions to an application's sources, repartition topics and changelogs,
and move each key's state to where its records will now go. Stop the producers,
let the application read to the end, and stop it first. Without --execute it only
checks and shows the plan. If it is interrupted, run it again.

A store's keys are moved only by a rule that explains every record of its
changelog. Where the records leave that open, it asks for --hash or --store.`,
		Example: `  millrace streams rescale orders --partitions 12
  millrace streams rescale orders --partitions 12 --execute
  millrace streams rescale orders --partitions 4 --hash java --store totals=key-value`,
		PreRunE: func(*cobra.Command, []string) (err error) {
			if req.Partitions < 1 {
				return errors.New("give the new partition count with --partitions N")
			}
			if req.Hash != "" && !slices.Contains(changelog.Hashes, req.Hash) {
				return fmt.Errorf("there is no hash %q; choose from %v", req.Hash, changelog.Hashes)
			}
			for _, kind := range req.Kinds {
				err = errors.Join(err, action.CheckKind(kind))
			}
			return err
		},
	}, func(s *session, app *inspect.Application) error {
		// The heap is small and nearly all garbage, so collecting would be a third of the work.
		defer debug.SetGCPercent(debug.SetGCPercent(250))
		ctx, cluster := s.lengthy()
		plan, err := action.PlanRescale(ctx, cluster, app, req)
		if err != nil {
			return err
		}
		plan.AcceptLate = acceptLate
		return a.carryOut(s, &plan.Held, plan, func() { printRescale(s.printer, plan) })
	})
	flags := cmd.Flags()
	flags.Int32Var(&req.Partitions, "partitions", 0, "the sources' new partition `count`")
	flags.StringVar((*string)(&req.Hash), "hash", "", "the producers' `hash`, java or librdkafka, for stores whose records do not prove it")
	flags.StringToStringVar(&req.Kinds, "store", nil, fmt.Sprintf("a store's kind, as `NAME=KIND`: one of %v, or versioned[:HISTORY]", changelog.Layouts))
	flags.BoolVar(&acceptLate, "accept-late-records", false, "finish even though records that came in meanwhile will miss their state")
	return a.addTo(cmd, true)
}

func printRescale(p printer, plan *action.Rescale) {
	if len(plan.Grow) == 0 {
		p.line("%s has its partitions already, so there is nothing to do.", plan.Application)
		return
	}
	p.line("%s:", tense(plan.Executed, "Would grow", "Grew"))
	rows := newTable("  TOPIC", "FROM", "TO")
	for _, g := range plan.Grow {
		rows.add("  "+g.Topic, g.From, g.To)
	}
	p.table(rows, "")
	p.heading("%s:", tense(plan.Executed, "Would move the state of", "Moved the state of"))
	rows = newTable("  STORE", "RECORDS", "RULE")
	for _, store := range plan.Stores {
		rule := "empty"
		if store.Rule != nil {
			rule = store.Rule.String()
		}
		if store.History != nil {
			rule += fmt.Sprintf(", versioned for %s", time.Duration(store.History.Retention)*time.Millisecond)
		}
		if !store.Internal {
			rule += "; written to the source topic"
		}
		rows.add("  "+store.Store, store.Records, rule)
	}
	p.table(rows, "  no store")
	p.conclude(plan.Executed, "Start the application; its local state is still good. Restart the producers before they write again, "+
		"since one that was left running may use the old partition count for minutes.")
}
