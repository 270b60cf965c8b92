package cli

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/millrace-io/millrace/internal/node"
)

func serveCommand() *cobra.Command {
	var settings settingFlags
	var level slog.Level
	var supervised bool
	cmd := &cobra.Command{
		Use:   "serve [FILE]",
		Short: "Run a node",
		Long: `Run a node until SIGTERM or Ctrl-C.

With no settings it is a cluster of one on 127.0.0.1:9092, with its data in
./millrace-data and its console at http://127.0.0.1:9080. Settings have Kafka's
names. Flags win over KAFKA_* variables, which win over the file.`,
		Example: `  millrace serve
  millrace serve --data-dir /var/lib/millrace --listen 0.0.0.0:9092 --set num.partitions=4
  millrace serve --config server.properties`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if supervised {
				go func() {
					<-inputEnded(cmd)
					os.Exit(1)
				}()
			}
			cfg, err := settings.load(args)
			if err != nil {
				return err
			}
			logger := slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), &slog.HandlerOptions{Level: level}))
			return serve(cmd, node.Options{Config: cfg, Logger: logger, Console: settings.consoleOptions(cmd)})
		},
	}
	settings.addTo(cmd)
	cmd.Flags().TextVar(&level, "log-level", slog.LevelInfo, "the lowest `level` to log: debug, info, warn or error")
	cmd.Flags().BoolVar(&supervised, "supervised", false, "exit at once when standard input ends, as a sandbox's node must")
	_ = cmd.Flags().MarkHidden("supervised")
	return cmd
}

func serve(cmd *cobra.Command, options node.Options) error {
	ctx, began := cmd.Context(), time.Now()
	n, err := node.Start(ctx, options)
	if err != nil {
		if ctx.Err() != nil {
			return nil // Asked to stop while it was starting.
		}
		return err
	}
	console := ""
	if url := n.ConsoleURL(); url != "" {
		console = ", console at " + url
	}
	fmt.Fprintf(cmd.OutOrStdout(), "millrace ready on %s (node %d, data in %s, %d ms)%s\n",
		n.Addr(), n.Config().ID, n.Config().DataDir, time.Since(began).Milliseconds(), console)
	select {
	case <-ctx.Done():
	case <-n.Failed():
	}
	return n.Stop(context.WithoutCancel(ctx))
}
