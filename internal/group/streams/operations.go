package streams

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/millrace-io/millrace/internal/group/membership"
	"github.com/millrace-io/millrace/internal/streams/overview"
	"github.com/millrace-io/millrace/internal/streams/topology"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

const (
	maxPlanBytes = 256 << 10
	// refusalStands is how long a refused build that does not try again is a problem.
	refusalStands = 24 * time.Hour
)

var commandName = regexp.MustCompile(`^[a-z]{1,20}$`)

// Operations tells a command what it needs to plan an action.
func (g *Group) Operations(op *membership.Op) *overview.Operations {
	o := &overview.Operations{Turn: g.Turn, Epoch: g.Epoch, Hold: g.Hold}
	last := g.lastRun()
	for _, v := range g.history() {
		if v.hasRun() && v != last {
			o.Runs = append(o.Runs, v.run())
		}
	}
	if last != nil {
		o.Runs = append(o.Runs, last.run())
	}
	if g.refusalStands(op) {
		o.Refused = g.refusal.Topology
	}
	return o
}

func (g *Group) refusalStands(op *membership.Op) bool {
	return g.refusal != nil && op.Now.Sub(g.refusal.At) < refusalStands
}

// Operate takes, replaces or ends a hold. Under one, members may join but no version is ready.
func (g *Group) Operate(op *membership.Op, step overview.Step) error {
	g.readSettings(op)
	switch {
	case step.Hold != nil && g.Hold == nil && g.running():
		return protocol.Errorf(kerr.NonEmptyGroup, "the application is running; stop every instance first")
	case step.Turn != g.Turn || step.Hold == nil && g.Hold == nil || step.Hold != nil && step.Epoch != g.Epoch:
		return invalid("the application has run, or another command has changed it, since the plan was made; run the command again")
	case step.Hold == nil:
		return g.release(op, step)
	case !commandName.MatchString(step.Hold.Command) || len(step.Hold.Plan) > maxPlanBytes:
		return invalid("a hold needs the name of a command, and a plan of at most %d bytes; act on fewer topics at once", maxPlanBytes)
	}
	hold := *step.Hold
	hold.SinceMs = op.Now.UnixMilli()
	g.setHold(op, &hold, "had left before `streams "+hold.Command+"`")
	op.Logger().Info("an action holds the application", "command", hold.Command)
	return nil
}

func (g *Group) running() bool {
	return slices.ContainsFunc(g.sortedMembers(), func(m *member) bool { return !m.departed() })
}

// setHold empties the group, so that whoever waited is admitted afresh.
func (g *Group) setHold(op *membership.Op, hold *overview.Hold, why string) {
	last := g.lastRun()
	if !g.Empty() {
		g.remove(op, why, g.sortedMembers()...)
	}
	g.update(op, func(r *groupRecord) {
		if r.Hold, r.HeldAt, r.Turn = hold, "", r.Turn+1; last != nil && hold != nil {
			r.HeldAt = last.id
		} else if last != nil {
			r.Current = last.id
		}
	})
	for _, v := range g.versions {
		v.resolved = resolved{}
	}
}

func (g *Group) release(op *membership.Op, step overview.Step) error {
	last, command := g.lastRun(), g.Hold.Command
	var renamed topology.Run
	if len(step.Renamed) > 0 {
		if last == nil {
			return invalid("the application has never run, so it has no topics to rename")
		}
		renamed = last.run().Renamed(step.Renamed)
		own := last.Topology.InternalTopics()
		for old, name := range step.Renamed {
			if !slices.Contains(own, old) || protocol.CheckTopicName(name) != nil {
				return invalid("%.300q is not an internal topic of the application, or %.300q is no name for one", old, name)
			}
		}
		if len(renamed.Topology.Topics()) != len(last.Topology.Topics()) {
			return invalid("two topics would have the same name; give each its own")
		}
	}
	g.setHold(op, nil, "waited for `streams "+command+"`, and must join again")
	for _, v := range g.history() {
		next := v.layout
		next.Partitions = maps.Clone(next.Partitions)
		for _, name := range step.Rescaled {
			if topic, exists := op.Metadata.Topic(name); exists && next.Partitions[name] > 0 {
				next.Partitions[name] = topic.Partitions
			}
		}
		if !maps.Equal(next.Partitions, v.layout.Partitions) {
			write(op, layoutType, string(v.id), next)
		}
	}
	if renamed.Topology != nil {
		g.succeed(op, last, renamed)
	}
	op.Logger().Info("an action has ended", "command", command)
	return nil
}

// succeed makes the renamed topology the one that the state belongs to. A build with
// the new names then renames nothing, and one with the old names does.
func (g *Group) succeed(op *membership.Op, last *version, renamed topology.Run) {
	id := renamed.Topology.Version()
	v := g.versions[id]
	if v == nil {
		v = &version{id: id, topologyRecord: topologyRecord{renamed.Topology, op.Now.UnixMilli()}}
	}
	tasks := last.layout.Tasks
	g.resolve(op, v, nil)
	g.adopt(op, v)
	layout := g.versions[id].layout
	layout.Matches, layout.Partitions, layout.Tasks = renamed.Matches, renamed.Partitions, tasks
	write(op, layoutType, string(id), layout)
	g.update(op, func(r *groupRecord) { r.Current = id })
	g.versions[id].resolved, g.refusal = resolved{}, nil
}

// held is every version's resolution under a hold. Its status makes a client wait.
func (g *Group) held() *topology.Resolution {
	return &topology.Resolution{Readiness: statusAssignmentDelayed, Detail: fmt.Sprintf(
		"the application waits for `millrace streams %s`, begun at %s; if that command was interrupted, run it again with --execute",
		g.Hold.Command, g.Hold.Since().UTC().Format(time.RFC3339))}
}

// operationProblems are those of releases and actions.
func (g *Group) operationProblems(op *membership.Op) (problems []overview.Problem) {
	if g.Hold != nil {
		problems = append(problems, overview.Problem{Kind: overview.UnfinishedAction, Detail: g.held().Detail})
	}
	if g.refusalStands(op) {
		problems = append(problems, overview.Problem{Kind: overview.RefusedBuild, Detail: fmt.Sprintf(
			"build %s was refused; `millrace streams diff` says how it differs", topology.Version(g.refusal.Version).Short())})
	}
	return problems
}
