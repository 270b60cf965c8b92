package cli

import (
	"cmp"
	"errors"
	"strings"

	"github.com/spf13/cobra"

	"github.com/millrace-io/millrace/internal/admin/action"
	"github.com/millrace-io/millrace/internal/admin/inspect"
)

// The exit codes of streams check. 1 is any command's failure.
const (
	exitNeedsStop  exitCode = 2
	exitLosesState exitCode = 3
	exitCannotRun  exitCode = 4
)

func streamsCheckCommand(f *clientFlags) *cobra.Command {
	var file, against string
	cmd := f.forApplication(&cobra.Command{
		Use:   "check APP --topology FILE",
		Short: "Say what a build would do, before it is deployed",
		Long: `Compare a build with the one that last ran or, given --against, with another file
and no cluster. A file is what Topology#describe() prints; - is standard input.

The exit code is 0 if the build can roll out instance by instance, 2 if it needs
a full stop, 3 if it would lose state, and 4 if it could not run at all, for want
of a topic or of matching partition counts. It is 1 if the check failed.`,
		Example: "  millrace streams check orders --topology new.txt\n  millrace streams check orders --topology new.txt --against old.txt",
	}, func(s *session, app *inspect.Application) error {
		build, err := readDescription(s.cmd, file)
		if err != nil {
			return err
		}
		ctx, cluster := s.lengthy()
		c, err := action.CheckBuild(ctx, cluster, app, build)
		if err != nil {
			return err
		}
		return reportCheck(s.printer, c)
	})
	withCluster := cmd.RunE
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if file == "" {
			return errors.New("give the build's description with --topology FILE")
		} else if against == "" {
			return withCluster(cmd, args)
		}
		older, err := readDescription(cmd, against)
		if err != nil {
			return err
		}
		newer, err := readDescription(cmd, file)
		if err != nil {
			return err
		}
		return reportCheck(newPrinter(cmd, f.json), action.CheckFiles(args[0], older, newer))
	}
	cmd.Flags().StringVar(&file, "topology", "", "the new build's description, as a `file`")
	cmd.Flags().StringVar(&against, "against", "", "the old build's description, as a `file`, in place of the cluster")
	return cmd
}

func reportCheck(p printer, c *action.Check) error {
	if err := cmp.Or(p.report(c, func() { printCheck(p, c) }), p.flush()); err != nil {
		return err
	}
	switch {
	case c.Verdict == action.LosesState:
		return exitLosesState
	case cannotRun(c):
		return exitCannotRun
	case c.Verdict == action.NeedsStop:
		return exitNeedsStop
	default:
		return nil
	}
}

func cannotRun(c *action.Check) bool { return c.Problem != "" || len(c.MissingInputs) > 0 }

func printCheck(p printer, c *action.Check) {
	switch {
	case c.Verdict == action.LosesState:
		p.line("This build would lose state.")
	case cannotRun(c):
		p.line("This build could not run on the cluster's topics.")
	case c.Verdict == action.NeedsStop:
		p.line("This build needs a full stop: stop every instance, and then start it.")
	default:
		p.line("This build can roll out instance by instance.")
	}
	pairs := func(heading string, pairs []action.Pair) {
		if len(pairs) > 0 {
			p.heading("%s", heading)
		}
		for _, pair := range pairs {
			p.line("  %s becomes %s", pair.Old, pair.New)
		}
	}
	pairs("The broker will refuse it until these keep their names, or `millrace streams adopt` carries them over:", c.Renamed)
	pairs("After a full stop the broker will let these start empty, unless `millrace streams adopt --pair OLD=NEW` carries them over:", c.Replaced)
	if c.Problem != "" {
		p.heading("Problem: %s", c.Problem)
	}
	if len(c.Changes) > 0 {
		p.heading("Changes (! cannot roll):")
	}
	for _, change := range c.Changes {
		p.line("  %s %s", map[bool]string{true: "!", false: "~"}[change.Unsafe], change.Text)
	}
	topics := func(heading string, topics []string) {
		if len(topics) > 0 {
			p.heading("%s: %s", heading, strings.Join(topics, ", "))
		}
	}
	topics("Inputs that do not exist", c.MissingInputs)
	topics("Outputs that do not exist", c.MissingOutputs)
	topics("Internal topics that the broker will create", c.NewTopics)
	topics("Changelogs that it no longer uses", c.LeftBehind)
	p.heading("A description cannot show:")
	for _, unseen := range c.Unseen {
		p.line("  %s", unseen)
	}
}
