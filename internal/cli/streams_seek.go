package cli

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/millrace-io/millrace/internal/admin/action"
	"github.com/millrace-io/millrace/internal/admin/inspect"
)

func streamsSeekCommand(f *clientFlags) *cobra.Command {
	var a actionFlags
	var req action.SeekRequest
	var skip, when string
	var offset int64
	cmd := f.forApplication(&cobra.Command{
		Use:   "seek APP",
		Short: "Skip a record, or move a stopped application's inputs",
		Long: `Skip one record, or move the application's sources to a time, an offset or their
end. The plan shows the records that will be skipped, and the stores that would
count records twice. Without --execute it only shows the plan.

An application that dies on a record logs its topic, partition and offset. It may
not have committed the good records just before it; --requeue keeps those.`,
		Example: `  millrace streams seek orders --topic payments --partition 2 --skip 1500 --execute
  millrace streams seek orders --to-time 2030-01-31T09:00:00Z
  millrace streams seek orders --topic payments --to-end`,
		PreRunE: func(cmd *cobra.Command, _ []string) error {
			flags := cmd.Flags()
			if flags.Changed("to-offset") {
				req.Offset = &offset
			}
			if req.SkipNext = skip == "next"; flags.Changed("skip") && !req.SkipNext {
				at, err := strconv.ParseInt(skip, 10, 64)
				if req.Skip = &at; err != nil {
					return fmt.Errorf("--skip is %q; give the record's offset, or next", skip)
				}
			}
			if flags.Changed("to-time") {
				var err error
				if req.Time, err = time.Parse(time.RFC3339, when); err != nil || req.Time.UnixMilli() < 0 {
					return fmt.Errorf("--to-time is %q; give a time since 1970, such as 2030-01-31T09:00:00Z", when)
				}
			}
			switch {
			case req.Offset == nil && req.Skip == nil && !req.SkipNext && req.Time.IsZero() && !req.ToEnd:
				return errors.New("say where to go, with --skip, --to-time, --to-offset or --to-end")
			case req.Offset != nil && req.Topic == "":
				return errors.New("an offset belongs to one topic; add --topic")
			case req.Partition < anyPartition:
				return fmt.Errorf("--partition is %d; partitions count from 0", req.Partition)
			case req.MayRequeue && req.Skip == nil:
				return errors.New("--requeue goes with --skip OFFSET")
			}
			return nil
		},
	}, func(s *session, app *inspect.Application) error {
		ctx, cluster := s.lengthy()
		plan, err := action.PlanSeek(ctx, cluster, app, req)
		if err != nil {
			return err
		}
		return a.carryOut(s, &plan.Held, plan, func() { printSeek(s.printer, plan) })
	})
	flags := cmd.Flags()
	flags.StringVar(&req.Topic, "topic", "", "only this `input`, which may be a repartition topic")
	flags.Int32Var(&req.Partition, "partition", anyPartition, "only this `partition`")
	flags.StringVar(&skip, "skip", "", "leave out the record at this `offset`, or the next unread one if given next")
	flags.BoolVar(&req.MayRequeue, "requeue", false, "let --skip write a source partition's other unread records again at its end")
	flags.StringVar(&when, "to-time", "", "go to the first record at or after this `time`, in RFC 3339")
	flags.Int64Var(&offset, "to-offset", 0, "go to this `offset`")
	flags.BoolVar(&req.ToEnd, "to-end", false, "go to the end")
	cmd.MarkFlagsMutuallyExclusive("skip", "to-time", "to-offset", "to-end")
	return a.addTo(cmd, true)
}

func printSeek(p printer, plan *action.Seek) {
	p.line("%s:", tense(plan.Executed, "Would move", "Moved"))
	rows := newTable("  TOPIC", "PARTITION", "FROM", "TO")
	for _, m := range plan.Moves {
		rows.add("  "+m.Topic, m.Partition, known(m.From), m.To)
	}
	p.table(rows, "  nothing")
	if r := plan.Requeue; r != nil {
		p.heading("%s the partition's other %s again at its end, in order.", tense(plan.Executed, "Would write", "Wrote"), count(r.Records, "unread record"))
	}
	p.heading("%s:", tense(plan.Executed, "Would skip", "Skipped"))
	rows = newTable("  TOPIC", "PARTITION", "OFFSET", "TIME", "KEY", "VALUE")
	for _, r := range plan.Skipped {
		rows.add("  "+r.Topic, r.Partition, r.Offset, clock(r.Time), brief(r.Key), brief(r.Value))
	}
	p.table(rows, "  no record")
	if plan.More {
		p.line("  and the rest up to those offsets; `millrace topic consume` shows them")
	}
	if len(plan.CountedTwice) > 0 {
		p.heading("These stores keep their state, and so would count records twice: %s. To compute them again instead, use `millrace streams reset`.",
			strings.Join(plan.CountedTwice, ", "))
	}
	for _, topic := range plan.Restored {
		p.heading("%s is a table's changelog too, so the table itself will still get the skipped records; write a new value for each of their keys.", topic)
	}
	p.conclude(plan.Executed, "Start the application.")
}

// brief fits a key or value into a table.
func brief(b *inspect.Bytes) string {
	const width = 60
	text := spell(b)
	if cut := fmt.Sprintf("%.*s", width, text); cut != text {
		return fmt.Sprintf("%s... (%d bytes)", cut, b.Size)
	}
	return text
}

func spell(b *inspect.Bytes) string {
	switch {
	case b == nil:
		return "null"
	case b.Size == 8 && b.Hex != "":
		n, _ := strconv.ParseUint(b.Hex, 16, 64)
		return fmt.Sprintf("0x%s (%d as a long)", b.Hex, int64(n))
	case b.Hex != "":
		return "0x" + b.Hex
	default:
		return b.Text
	}
}
