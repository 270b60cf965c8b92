package cli

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/millrace-io/millrace/internal/auth"
	"github.com/millrace-io/millrace/internal/migration"
)

func migrateCommand() *cobra.Command {
	return clientGroup("migrate", "Move here from another cluster, with the same offsets", migrateStart, migrateStatus, migrateFinish, migrateAbort)
}

func selectionFlags(cmd *cobra.Command, s *migration.Selection) {
	cmd.Flags().StringSliceVar(&s.Topics, "topics", nil, "only these topics: `names`, or prefixes that end in *")
	cmd.Flags().StringSliceVar(&s.Groups, "groups", nil, "only these groups: `names`, or prefixes that end in *")
	cmd.Flags().StringSliceVar(&s.Applications, "application", nil, "a Streams application's group and topics, by its `id`")
}

// migrate leaves the broker a moment to say why it has run out of time.
func (s *session) migrate(req migration.Request) (*migration.Report, error) {
	ctx, cancel := context.WithTimeout(s.cmd.Context(), s.timeout+req.Quiet+time.Second)
	defer cancel()
	req.TimeoutMillis = int32(min(s.timeout+req.Quiet, time.Hour).Milliseconds())
	return s.inspector.Migrate(ctx, &req)
}

func migrateStart(f *clientFlags) *cobra.Command {
	req := migration.Request{Verb: migration.Start}
	var from, fromConfig string
	var rate float64
	cmd := &cobra.Command{
		Use:   "start",
		Short: "Copy another cluster, and keep following it",
		Long: `Copy topics with their offsets, settings, groups and ACLs from Kafka or Millrace, and
keep following them. The copies are read-only until the finish, and the source is never
written to. The brokers do the work, so they must be able to reach the source.

Run it again to add topics or groups, or to change the rate or the source's settings.`,
		Example: "  millrace migrate start --from kafka:9092 -b millrace:9092\n  millrace migrate start --from kafka:9092 --application orders --dry-run",
		Args:    cobra.NoArgs,
	}
	cmd.RunE = f.run(func(s *session, _ []string) error {
		settings, err := s.clientSettings(fromConfig)
		if err != nil {
			return err
		}
		if from != "" {
			settings["bootstrap.servers"] = from
		}
		if req.Source, err = auth.Portable(settings); err != nil {
			return fmt.Errorf("%s: %w", fromConfig, err)
		}
		if !(rate >= 0 && rate < 1e9) {
			return fmt.Errorf("--rate is %v; give megabytes a second, or 0 for no limit", rate)
		} else if cmd.Flags().Changed("rate") {
			req.BytesPerSecond = new(int64(math.Ceil(rate * 1e6)))
		}
		// The plan comes first, so that what stays behind is on the screen before anything starts.
		preview := req
		preview.Preview = true
		report, err := s.migrate(preview)
		if err == nil && !s.json {
			printMigrationPlan(s.printer, report)
			err = s.flush()
		}
		if err == nil && !req.Preview {
			report, err = s.migrate(req)
		}
		if err != nil {
			return err
		}
		return s.report(report, func() {
			s.section("Problems", report.Problems)
			s.heading("%s", tense(!req.Preview, "Nothing has changed.", "The copy has started. Follow it with: millrace migrate status"))
		})
	})
	selectionFlags(cmd, &req.Selection)
	cmd.Flags().StringVar(&from, "from", "", "the source's brokers, as `host:port`,...")
	cmd.Flags().StringVar(&fromConfig, "from-config", "", "a Kafka client's properties `file` for the source, for TLS and SASL")
	cmd.Flags().Float64Var(&rate, "rate", 0, "the most to read from the source, in `MB/s`; 0 for no limit")
	cmd.Flags().BoolVar(&req.Preview, "dry-run", false, "show what would be copied, and what not")
	_ = cmd.MarkFlagFilename("from-config", "properties")
	return cmd
}

func (p printer) section(title string, lines []string) {
	if len(lines) > 0 {
		p.heading("%s:", title)
	}
	for _, text := range lines {
		for line := range strings.SplitSeq(text, "\n") {
			p.line("  %s", line)
		}
	}
}

func printMigrationPlan(p printer, r *migration.Report) {
	p.line("To copy from %s:", r.Source)
	rows := newTable("  TOPIC", "PARTITIONS")
	for _, t := range r.Topics {
		rows.add("  "+t.Name, t.Partitions)
	}
	p.table(rows, "  no topic yet")
	p.section("Groups", r.Groups)
	p.section("Not copied", r.NotCopied)
	p.section("Note", r.Notes)
}

func migrateStatus(f *clientFlags) *cobra.Command {
	return &cobra.Command{
		Use: "status", Short: "Show a migration's progress, lag and time left", Args: cobra.NoArgs,
		Example: "  millrace migrate status",
		RunE: f.run(func(s *session, _ []string) error {
			report, err := s.migrate(migration.Request{Verb: migration.Status})
			if err != nil {
				return err
			}
			return s.report(report, func() { printMigration(s.printer, report) })
		}),
	}
}

func printMigration(p printer, r *migration.Report) {
	if r.Source == "" {
		p.line("No migration is under way.")
		return
	}
	p.line("Following %s since %s.", r.Source, clock(r.Started))
	if r.BytesPerSecond > 0 {
		p.line("The rate is limited to %g MB/s.", float64(r.BytesPerSecond)/1e6)
	}
	switch {
	case r.Lag < 0:
		p.line("The lag is not known.")
	case r.Lag == 0:
		p.line("Nothing lags.")
	case r.SecondsLeft < 0:
		p.line("The lag is %s, and has not been seen to fall.", count(r.Lag, "offset"))
	default:
		p.line("The lag is %s, and about %s is left.", count(r.Lag, "offset"), time.Duration(r.SecondsLeft)*time.Second)
	}
	if r.OffsetsAsOf.IsZero() {
		p.line("The offsets of %s follow once the records have caught up.", count(len(r.Groups), "group"))
	} else {
		p.line("The offsets of %s are those of %s.", count(len(r.Groups), "group"), clock(r.OffsetsAsOf))
	}
	p.line("")
	rows := newTable("TOPIC", "PARTITIONS", "COPIED", "LAG", "PROBLEM")
	for _, t := range r.Topics {
		rows.add(t.Name, t.Partitions, t.Copied, known(t.Lag), t.Problem)
	}
	p.table(rows, "No topic is being copied.")
	p.section("Problems", r.Problems)
	p.section("Not copied", r.NotCopied)
}

func copyNames(r *migration.Report) (names []string) {
	for _, t := range r.Topics {
		names = append(names, t.Name)
	}
	return names
}

func migrateFinish(f *clientFlags) *cobra.Command {
	req := migration.Request{Verb: migration.Finish}
	cmd := &cobra.Command{
		Use:   "finish",
		Short: "Take the last offsets, and open the topics",
		Long: `Check that the source is quiet and that nothing lags, take the groups' last offsets, and
open the topics for writing. If a producer, group or transaction is still at work, name it
and change nothing.

With --application, move that group and the topics that it writes. Its inputs go on being copied.`,
		Example: "  millrace migrate finish\n  millrace migrate finish --application orders",
		Args:    cobra.NoArgs,
		RunE: f.run(func(s *session, _ []string) error {
			report, err := s.migrate(req)
			if err != nil {
				return err
			}
			if err = s.report(report, func() {
				s.line("%s %s and %s.", tense(!req.Preview, "Would move", "Moved"), count(len(report.Topics), "topic"), count(len(report.Groups), "group"))
				s.section("Topics", copyNames(report))
				s.section("Groups", report.Groups)
				s.section("Note", report.Notes)
				if report.Ended {
					s.heading("The migration has ended. Start the clients on this cluster.")
				} else {
					s.heading("%s", tense(!req.Preview, "Nothing has changed.", "Start their clients on this cluster. The rest is still being copied."))
				}
			}); err == nil && len(report.Problems) > 0 {
				err = errors.New(strings.Join(report.Problems, "; "))
			}
			return err
		}),
	}
	selectionFlags(cmd, &req.Selection)
	cmd.Flags().DurationVar(&req.Quiet, "quiet", 2*time.Second, "how long nothing may be written or committed at the source")
	cmd.Flags().BoolVar(&req.Force, "force", false, "finish although the source is gone or busy; open transactions are aborted")
	cmd.Flags().BoolVar(&req.Preview, "dry-run", false, "make the checks, and change nothing")
	return cmd
}

func migrateAbort(f *clientFlags) *cobra.Command {
	req := migration.Request{Verb: migration.Abort}
	cmd := &cobra.Command{
		Use:   "abort",
		Short: "Give up a migration, and delete its copies",
		Long: `Stop following the source, and delete the copies that have not been finished. It refuses
if the source is gone or has lost one of those topics.`,
		Example: "  millrace migrate abort",
		Args:    cobra.NoArgs,
		RunE: f.run(func(s *session, _ []string) error {
			report, err := s.migrate(req)
			if err != nil {
				return err
			}
			return s.report(report, func() {
				s.line("%s", tense(!req.Preview, "Nothing has changed.", "The migration has ended."))
				s.section(tense(!req.Preview, "Would delete", "Deleted"), copyNames(report))
			})
		}),
	}
	cmd.Flags().BoolVar(&req.Force, "force", false, "delete the copies even if the source no longer has them")
	cmd.Flags().BoolVar(&req.Preview, "dry-run", false, "show what would be deleted")
	return cmd
}
