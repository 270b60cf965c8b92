package cli

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/spf13/cobra"
)

var healthPaths = map[string]string{"live": "/healthz", "ready": "/readyz", "in-sync": "/readyz/in-sync", "stoppable": "/stoppable"}

func healthCommand() *cobra.Command {
	var address string
	var wait time.Duration
	cmd := &cobra.Command{
		Use:   "health [live|ready|in-sync|stoppable]",
		Short: "Ask a node's health check, and exit with 1 if it fails",
		Long: `Ask one node's health check, "ready" by default, over plain HTTP.

  live       its process answers
  ready      it serves clients
  in-sync    it is ready, and its replicas have caught up
  stoppable  it has no replicated partition's last in-sync replica`,
		Example:   "  millrace health\n  millrace health in-sync --address host2:9081 --wait 10m",
		Args:      cobra.MaximumNArgs(1),
		ValidArgs: []string{"live", "ready", "in-sync", "stoppable"},
		RunE: func(cmd *cobra.Command, args []string) error {
			check := append(args, "ready")[0]
			path, known := healthPaths[check]
			if !known {
				return fmt.Errorf("there is no check %q; choose live, ready, in-sync or stoppable", check)
			}
			for end := time.Now().Add(wait); ; {
				err := askHealth(cmd.Context(), address, path)
				if err == nil {
					fmt.Fprintln(cmd.OutOrStdout(), check)
					return nil
				}
				if !time.Now().Before(end) {
					return err
				}
				select {
				case <-time.After(200 * time.Millisecond):
				case <-cmd.Context().Done():
					return err
				}
			}
		},
	}
	cmd.Flags().StringVar(&address, "address", "127.0.0.1:9080", "the `host:port` of the node's console or --monitor")
	cmd.Flags().DurationVar(&wait, "wait", 0, "how long to keep asking while the check fails")
	return cmd
}

func askHealth(ctx context.Context, address, path string) error {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+address+path, nil)
	if err != nil {
		return fmt.Errorf("--address %q is not an address; write host:port", address)
	}
	// Not the default transport, which would go through a container's HTTP_PROXY.
	resp, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(req)
	if err != nil {
		return fmt.Errorf("no node answers at %s (%w); give its console or --monitor with --address", address, err)
	}
	defer resp.Body.Close()
	if resp.StatusCode == http.StatusOK {
		return nil
	}
	reason, _ := io.ReadAll(io.LimitReader(resp.Body, 300)) // The status is enough without it.
	return fmt.Errorf("%s answers %d: %s", address, resp.StatusCode, strings.TrimSpace(string(reason)))
}
