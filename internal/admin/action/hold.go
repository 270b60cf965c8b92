package action

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/millrace-io/millrace/internal/admin/inspect"
	"github.com/millrace-io/millrace/internal/streams/overview"
	"github.com/millrace-io/millrace/internal/streams/topology"
)

// Held is the part of a plan that keeps its application from running until the plan
// is carried out. The coordinator stores the whole plan, for a repeat after a crash.
type Held struct {
	Application string `json:"application"`
	// ID tells this plan's transaction from those of others.
	ID string `json:"id"`
	// Resumed is set if an earlier run began the plan.
	Resumed  bool `json:"resumed"`
	Executed bool `json:"executed"`
	// TransactionTimeout bounds the writing, which is one transaction.
	TransactionTimeout time.Duration `json:"-"`

	command string
	state   *overview.Operations
}

// start loads the command's unfinished plan, if there is one, into plan, of which h
// is a part. Otherwise the application must have run, and be stopped.
func (h *Held) start(ctx context.Context, cluster Cluster, app *inspect.Application, command string, plan any) (err error) {
	if h.state, err = cluster.Inspector.Operations(ctx, app); err != nil {
		return err
	}
	h.Application, h.ID, h.command = app.ID, rand.Text(), command
	switch hold := h.state.Hold; {
	case hold != nil && hold.Command != command:
		return errUnfinished(app.ID, hold)
	case hold != nil:
		if err := json.Unmarshal(hold.Plan, plan); err != nil {
			return fmt.Errorf("the unfinished plan is unreadable (%w); use the version of Millrace that began it", err)
		}
		h.Application, h.Resumed = app.ID, true
	case isRunning(app):
		return errRunning(app.ID)
	}
	if len(h.state.Runs) == 0 {
		return errNeverRan(app.ID)
	}
	return nil
}

func errUnfinished(app string, hold *overview.Hold) error {
	return fmt.Errorf("`millrace streams %s` has not finished with %q; run it again with --execute first", hold.Command, app)
}

func errNeverRan(app string) error {
	return fmt.Errorf("the broker has no topology of %q that has run; run the application once with group.protocol=streams, and try again", app)
}

func isRunning(app *inspect.Application) bool {
	return slices.ContainsFunc(app.Instances, func(i overview.Instance) bool {
		return slices.ContainsFunc(i.Members, func(m overview.Member) bool { return !m.Departed })
	})
}

// run returns the topology that the application's state belongs to.
func (h *Held) run() topology.Run { return h.state.Runs[len(h.state.Runs)-1] }

func (h *Held) take(ctx context.Context, cluster Cluster, plan any) error {
	if h.Resumed {
		return nil
	}
	stored, err := json.Marshal(plan)
	if err != nil {
		return err
	}
	return h.step(ctx, cluster, overview.Step{Hold: &overview.Hold{Command: h.command, Plan: stored}})
}

func (h *Held) step(ctx context.Context, cluster Cluster, step overview.Step) error {
	step.Turn, step.Epoch = h.state.Turn, h.state.Epoch
	state, err := cluster.Inspector.Operate(ctx, h.Application, step)
	if err == nil {
		h.state = state
	}
	return err
}

// finish ends the hold, unless the work failed.
func (h *Held) finish(ctx context.Context, cluster Cluster, step overview.Step, err error) error {
	if err == nil {
		err = h.step(ctx, cluster, step)
	}
	if h.Executed = err == nil; err != nil {
		return fmt.Errorf("%w\nNothing is lost. The application will wait until `millrace streams %s` is run again and finishes", err, h.command)
	}
	return nil
}
