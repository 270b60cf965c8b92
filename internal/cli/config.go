package cli

import (
	"fmt"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/millrace-io/millrace/internal/config"
	"github.com/millrace-io/millrace/internal/node"
)

func configCommand() *cobra.Command {
	var settings settingFlags
	check := &cobra.Command{
		Use:   "check [FILE]",
		Short: "Check settings without serving",
		Long: `Read settings exactly as serve would, print those in force, and name each one
that has no effect. The exit code is 1 if serve would refuse them, their key
stores or their data directory. No port is bound, and nothing is written.`,
		Example: "  millrace config check server.properties",
		Args:    cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			cfg, err := settings.load(args)
			if err == nil {
				err = node.Check(cfg, settings.consoleOptions(cmd))
			}
			if err != nil {
				return err
			}
			for _, notice := range cfg.Notices {
				fmt.Fprintln(cmd.ErrOrStderr(), "notice:", notice)
			}
			out := tabwriter.NewWriter(cmd.OutOrStdout(), 0, 0, 2, ' ', 0)
			for _, e := range config.Describe(config.Broker, cfg.Values) {
				switch {
				case e.Source != config.Static || e.Documentation == nil:
				case e.Value == nil:
					fmt.Fprintf(out, "%s\t(secret)\n", e.Name)
				default:
					fmt.Fprintf(out, "%s\t%q\n", e.Name, *e.Value)
				}
			}
			fmt.Fprintf(out, "The settings of node %d are valid.\n", cfg.ID)
			return out.Flush()
		},
	}
	settings.addTo(check)
	cmd := commandGroup("config", "Work with settings")
	cmd.AddCommand(check)
	return cmd
}
