// Package cli is the millrace command. Every command but serve is an ordinary
// Kafka client.
package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/millrace-io/millrace/internal/admin/diagram"
)

// Main runs the process's command line and returns its exit code.
func Main() int {
	ctx, release := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer release()
	// A later signal gets the default treatment, and so ends a slow shutdown. One
	// that follows at once is the same request, sent to the process group too.
	context.AfterFunc(ctx, func() { time.AfterFunc(time.Second, release) })
	return run(ctx, os.Args[1:], os.Stdin, os.Stdout, os.Stderr)
}

func run(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	root := &cobra.Command{
		Use:           "millrace",
		Short:         "A Kafka-compatible broker built for Kafka Streams",
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.AddCommand(serveCommand(), streamsCommand(), topicCommand(), groupCommand(), clusterCommand(), repairCommand(), configCommand(), versionCommand(),
		migrateCommand(), healthCommand(), sandboxCommand())
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; see %s --help", err, cmd.CommandPath())
	})
	root.SetArgs(args)
	root.SetIn(stdin)
	root.SetOut(stdout)
	root.SetErr(stderr)
	if err := root.ExecuteContext(ctx); err != nil {
		if code, ok := errors.AsType[exitCode](err); ok {
			return int(code)
		}
		lines := strings.Split(strings.TrimSpace(err.Error()), "\n")
		for i, line := range lines {
			lines[i] = diagram.Printable(strings.Replace(line, "\t", "  ", 1))
		}
		fmt.Fprintln(stderr, "millrace:", strings.Join(lines, "\n  "))
		return 1
	}
	return 0
}

// exitCode ends a command that has said all that it has to.
type exitCode int

func (c exitCode) Error() string { return fmt.Sprint("exit code ", int(c)) }

// commandGroup returns a command that only has subcommands. Cobra's own would
// answer a misspelt one with help and exit code 0.
func commandGroup(use, short string) *cobra.Command {
	return &cobra.Command{
		Use: use, Short: short, SuggestionsMinimumDistance: 2, DisableFlagsInUseLine: true,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 {
				return cmd.Help()
			}
			if near := cmd.SuggestionsFor(args[0]); len(near) > 0 {
				return fmt.Errorf("%s has no command %q; did you mean %q?", cmd.CommandPath(), args[0], near[0])
			}
			return fmt.Errorf("%s has no command %q; see %[1]s --help", cmd.CommandPath(), args[0])
		},
	}
}

// exactly wants one argument for each name.
func exactly(names ...string) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) < len(names) {
			return fmt.Errorf("%s is missing; write %s", names[len(args)], cmd.UseLine())
		}
		return arguments("")(cmd, args[len(names):])
	}
}

// arguments wants none, one, or if the name ends in "...", one or more.
func arguments(name string) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		one, several := strings.CutSuffix(name, "...")
		switch most := min(len(name), 1); {
		case len(args) < most || most > 0 && slices.Contains(args, ""):
			return fmt.Errorf("%s is missing; write %s", one, cmd.UseLine())
		case len(args) > most && !several:
			return fmt.Errorf("%q is one argument too many; write %s", args[most], cmd.UseLine())
		default:
			return nil
		}
	}
}
