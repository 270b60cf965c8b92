package cli

import (
	"cmp"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/millrace-io/millrace/internal/admin/action"
	"github.com/millrace-io/millrace/internal/admin/inspect"
)

func streamsStateCommand(f *clientFlags) *cobra.Command {
	var format string
	var history int
	cmd := &cobra.Command{
		Use:   "state APP STORE KEY",
		Short: "Show a key's committed value, its history and its owner",
		Long: `Show what a store's changelog has committed for a key, its last changes, and the
instance that runs its task. For a window or session store, give the record's key
alone. It reads the whole changelog, and works whether or not the application runs.`,
		Example:           "  millrace streams state orders totals customer-17\n  millrace streams state orders totals 17 --key-format long --json",
		Args:              exactly("APP", "STORE", "KEY"),
		ValidArgsFunction: f.complete(groupNames(inspect.StreamsGroup), false),
		RunE: f.run(func(s *session, args []string) error {
			key, err := encodeKey(args[2], format)
			if err != nil {
				return err
			}
			if history < 1 || history > action.MaxHistory {
				return fmt.Errorf("--history is %d; give a number from 1 to %d", history, action.MaxHistory)
			}
			app, err := s.inspector.Application(s.ctx, args[0])
			if err != nil {
				return err
			}
			ctx, cluster := s.lengthy()
			state, err := action.LookUp(ctx, cluster, app, args[1], key, history)
			if err != nil {
				return err
			}
			return s.report(state, func() { printKeyState(s.printer, state) })
		}),
	}
	cmd.Flags().StringVar(&format, "key-format", "string", "how the key is serialized: `string`, long, int or hex")
	cmd.Flags().IntVar(&history, "history", 10, "how many `records` to show")
	return cmd
}

func encodeKey(text, format string) (key []byte, err error) {
	var n int64
	switch format {
	case "string":
		key = []byte(text)
	case "hex":
		key, err = hex.DecodeString(text)
	case "long":
		n, err = strconv.ParseInt(text, 10, 64)
		key = binary.BigEndian.AppendUint64(nil, uint64(n))
	case "int":
		n, err = strconv.ParseInt(text, 10, 32)
		key = binary.BigEndian.AppendUint32(nil, uint32(n))
	default:
		return nil, fmt.Errorf("there is no key format %q; choose from string, long, int, hex", format)
	}
	if err != nil {
		return nil, fmt.Errorf("%q is not a key in the format %s; correct it, or choose another --key-format", text, format)
	}
	return key, nil
}

func printKeyState(p printer, state *action.KeyState) {
	switch latest := state.Latest; {
	case latest == nil:
		p.line("%s has no committed record for that key. If its keys are not strings, give --key-format.", state.Changelog)
	case latest.Value == nil:
		p.line("Value: none; it was deleted")
	case latest.Value.Truncated:
		p.line("Value: %s... (%d bytes)", spell(latest.Value), latest.Value.Size)
	default:
		p.line("Value: %s", spell(latest.Value))
	}
	if state.Latest != nil && state.Latest.Detail != "" {
		p.line("  for the last entry written: %s", state.Latest.Detail)
	}
	if owner := state.Owner; owner != nil {
		p.line("Owner: task %s, on instance %s at %s", state.Task, owner.Process, cmp.Or(owner.Endpoint, owner.Host))
	} else if state.Task != "" {
		p.line("Owner: task %s, which no instance runs now", state.Task)
	}
	if len(state.History) > 0 {
		p.heading("History in partition %d of %s, the newest first:", state.Latest.Partition, state.Changelog)
		rows := newTable("  OFFSET", "TIME", "VALUE", "ENTRY")
		for _, entry := range state.History {
			rows.add(fmt.Sprint("  ", entry.Offset), clock(entry.Time), brief(entry.Value), entry.Detail)
		}
		p.table(rows, "")
	}
}
