package cli

import (
	"context"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/millrace-io/millrace/internal/admin/action"
	"github.com/millrace-io/millrace/internal/admin/diagram"
	"github.com/millrace-io/millrace/topologystore"
)

// progressInterval spaces the lines that a long action prints.
const progressInterval = 2 * time.Second

// actionFlags are those of a command that plans, and then may act.
type actionFlags struct {
	execute            bool
	transactionTimeout time.Duration
}

func (a *actionFlags) addTo(cmd *cobra.Command, transactional bool) *cobra.Command {
	cmd.Flags().BoolVar(&a.execute, "execute", false, "carry the plan out")
	if transactional {
		cmd.Flags().DurationVar(&a.transactionTimeout, "transaction-timeout", action.DefaultTransactionTimeout,
			"how long the writing may take, up to the broker's transaction.max.timeout.ms")
	}
	return cmd
}

// lengthy is for work that grows with the data. --timeout bounds each of its
// requests instead of the whole.
func (s *session) lengthy() (context.Context, action.Cluster) {
	cluster, last := s.cluster(), time.Now()
	cluster.Progress = func(step string, done, total int64) {
		if time.Since(last) >= progressInterval {
			last = time.Now()
			fmt.Fprintf(s.errOut, "%s: %d%% of %d offsets\n", diagram.Printable(step), 100*done/max(total, 1), total)
		}
	}
	return s.cmd.Context(), cluster
}

// carryOut runs a plan if --execute was given, and prints it.
func (a *actionFlags) carryOut(s *session, held *action.Held, plan interface {
	Run(context.Context, action.Cluster) error
}, text func()) error {
	if held.Resumed {
		s.notice("an earlier run began this plan and did not finish; the application waits until one does")
	}
	if held.TransactionTimeout = a.transactionTimeout; a.execute {
		if err := plan.Run(s.lengthy()); err != nil {
			return err
		}
	}
	return s.report(plan, text)
}

// tense picks the words for what a plan would do, or has done.
func tense(executed bool, would, did string) string {
	if executed {
		return did
	}
	return would
}

func (p printer) conclude(executed bool, next string) {
	p.heading("%s", tense(executed, "Nothing has changed. Add --execute to do this.", next))
}

// readDescription takes "-" for standard input.
func readDescription(cmd *cobra.Command, path string) (*topologystore.Description, error) {
	in := cmd.InOrStdin()
	if path != "-" {
		file, err := os.Open(path)
		if err != nil {
			return nil, err
		}
		defer file.Close()
		in = file
	}
	text, err := io.ReadAll(io.LimitReader(in, diagram.MaxTextBytes+1))
	if err != nil {
		return nil, err
	}
	d, err := diagram.Parse(string(text))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return d, nil
}
