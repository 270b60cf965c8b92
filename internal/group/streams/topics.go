package streams

import (
	"context"
	"fmt"
	"time"

	"github.com/millrace-io/millrace/internal/auth"
	"github.com/millrace-io/millrace/internal/group/membership"
	"github.com/millrace-io/millrace/internal/streams/topology"
)

// provision follows the creation of a version's internal topics.
type provision struct {
	providing bool
	failures  map[string]error // Of the last attempt.
	retryAt   time.Time
}

// provideTopics starts to create or grow the internal topics that v lacks, as
// the caller. If the caller may not do it all, it does none.
func (g *Group) provideTopics(op *membership.Op, v *version, caller *Caller) {
	if v.providing || op.Now.Before(v.retryAt) {
		return
	}
	create, grow := v.resolution.Create, v.resolution.Grow
	denied := make(map[string]error)
	check := func(topics []topology.InternalTopic, operation auth.Operation) {
		for _, topic := range topics {
			if !caller.Allowed(operation, auth.Topic(topic.Name)) {
				denied[topic.Name] = fmt.Errorf("%q lacks %s on it; add an ACL that allows it", caller.Principal, operation)
			}
		}
	}
	if !caller.Allowed(auth.Create, auth.Cluster) {
		check(create, auth.Create)
	}
	if check(grow, auth.Alter); len(denied) > 0 {
		v.failures = denied
		return
	}

	v.providing = true
	cluster, as := g.cluster, caller.Caller
	op.Go(func(ctx context.Context) func(*membership.Op) {
		failures := cluster.ProvideTopics(ctx, as, create, grow)
		return func(op *membership.Op) {
			if v.provision = (provision{failures: failures}); len(failures) > 0 {
				v.retryAt = op.Now.Add(2 * g.settings.heartbeatInterval)
			}
			// Place the tasks now, so that the next heartbeats find them.
			if !g.Empty() {
				g.readSettings(op)
				g.raiseEpoch(op, g.noteChanges(op))
				g.assign(op)
			}
		}
	})
}

// problem says why a resolved version cannot run.
func (v *version) problem() string {
	if v.err != nil {
		return v.err.Error()
	}
	var failures []string
	for _, topic := range v.resolution.Topics {
		if err := v.failures[topic]; err != nil && v.resolution.Readiness == topology.MissingInternal {
			failures = append(failures, fmt.Sprintf("%q failed: %.500s", topic, err.Error()))
		}
	}
	switch {
	case len(failures) > 0:
		return v.resolution.Detail + "; " + summarize(failures, 3)
	case v.resolution.Readiness == topology.MissingInternal:
		return v.resolution.Detail + "; the broker is creating them"
	default:
		return v.resolution.Detail
	}
}
