package action

import (
	"context"
	"fmt"
	"slices"

	"github.com/millrace-io/millrace/internal/admin/inspect"
	"github.com/millrace-io/millrace/internal/streams/topology"
	"github.com/millrace-io/millrace/topologystore"
)

// The verdicts of a Check.
const (
	CanRoll    = "roll"
	NeedsStop  = "stop"
	LosesState = "lose-state"
)

// Check is what a build would do if it were deployed. It changes nothing.
type Check struct {
	Application string            `json:"application"`
	Verdict     string            `json:"verdict"`
	Changes     []topology.Change `json:"changes"`
	// Renamed holds state or unread records, so the broker refuses the build.
	Renamed []Pair `json:"renamed"`
	// Replaced are stores that give way to others of another chosen name. The broker
	// takes that to be meant.
	Replaced []Pair `json:"replaced"`
	// LeftBehind are the changelogs of stores that the build no longer has.
	LeftBehind []string `json:"leftBehind"`
	// MissingInputs keep it from starting, and MissingOutputs from writing. The broker
	// creates NewTopics.
	MissingInputs  []string `json:"missingInputs"`
	MissingOutputs []string `json:"missingOutputs"`
	NewTopics      []string `json:"newTopics"`
	// Problem is why its topics' partition counts would not let it run.
	Problem string `json:"problem,omitempty"`
	// Unseen is what this check cannot tell.
	Unseen []string `json:"unseen"`
}

// Pair is an internal topic and its successor.
type Pair struct {
	Old string `json:"old"`
	New string `json:"new"`
}

func newCheck(app string) *Check {
	return &Check{
		Application: app, Renamed: []Pair{}, Replaced: []Pair{}, MissingInputs: []string{}, MissingOutputs: []string{}, NewTopics: []string{},
		Unseen: []string{
			"changes to serdes, window sizes and the code inside a processor",
			"changes to a store's logging, to topic settings and to a repartition's partition count",
			"whether newly joined topics have the same partition count",
		},
	}
}

// CheckFiles compares two builds with no cluster, and so takes every topic to hold something.
func CheckFiles(app string, older, newer *topologystore.Description) *Check {
	c, before := newCheck(app), topologyOf(app, older, nil, nil)
	c.Unseen = append(c.Unseen, "without a cluster: which topics exist or are empty, and which tables have their source as their changelog")
	_ = c.judge(before, topologyOf(app, newer, nil, nil), func(string) (bool, error) { return true, nil })
	return c
}

// CheckBuild compares a build with what the cluster runs, by the broker's own rules.
func CheckBuild(ctx context.Context, cluster Cluster, app *inspect.Application, d *topologystore.Description) (*Check, error) {
	state, err := cluster.Inspector.Operations(ctx, app)
	if err != nil {
		return nil, err
	}
	if len(state.Runs) == 0 {
		return nil, errNeverRan(app.ID)
	}
	c, last := newCheck(app.ID), state.Runs[len(state.Runs)-1].Topology
	next := topologyOf(app.ID, d, last, app.Description)
	l, err := measure(ctx, cluster, app.ID, slices.Concat(last.Topics(), next.Topics(), describedTopics(d)))
	if err != nil {
		return nil, err
	}
	if err := c.judge(bare(last), bare(next), func(topic string) (bool, error) { return l.holds(ctx, topic) }); err != nil {
		return nil, err
	}
	ranBefore := slices.ContainsFunc(state.Runs, func(run topology.Run) bool { return bare(run.Topology).Version() == bare(next).Version() })
	if c.Verdict == NeedsStop && ranBefore && topology.Compare(next, last).Safe() {
		c.Verdict = CanRoll // A rollback.
	}
	c.findMissing(d, next, l)
	resolution, err := next.Resolve(topology.Cluster{Partitions: l.count, Runs: state.Runs})
	if err != nil {
		c.Problem = err.Error()
	} else if resolution.Readiness == topology.IncorrectlyPartitioned {
		c.Problem = resolution.Detail
	}
	return c, nil
}

func (c *Check) judge(older, newer *topology.Topology, holds func(topic string) (bool, error)) error {
	diff, paired := topology.Compare(older, newer), map[string]bool{}
	c.Changes, c.LeftBehind = append([]topology.Change{}, diff.Changes...), []string{}
	for _, rename := range topology.Renames(older, newer) {
		paired[rename.Old], paired[rename.New] = true, true
		for _, topic := range rename.AtStake() {
			if held, err := holds(topic); err != nil {
				return err
			} else if held {
				c.Renamed = append(c.Renamed, Pair{rename.Old, rename.New})
				break
			}
		}
	}
	for _, topic := range diff.LeftBehind {
		if paired[topic] {
			continue
		}
		held, err := holds(topic)
		if err != nil {
			return err
		}
		if successor := replacement(older, newer, topic, paired); held && successor != "" {
			c.Replaced, paired[successor] = append(c.Replaced, Pair{topic, successor}), true
		} else {
			c.LeftBehind = append(c.LeftBehind, topic)
		}
	}
	switch {
	case len(c.Renamed)+len(c.Replaced) > 0:
		c.Verdict = LosesState
	case !diff.Safe():
		c.Verdict = NeedsStop
	default:
		c.Verdict = CanRoll
	}
	return nil
}

// replacement returns a new changelog on the inputs that a dropped one had, or "".
func replacement(older, newer *topology.Topology, dropped string, taken map[string]bool) string {
	had := older.Changelogs()
	for _, before := range older.Subtopologies {
		if !slices.Contains(topology.Names(before.Changelogs), dropped) {
			continue
		}
		for _, after := range newer.Subtopologies {
			// A repartition topic is named after its store, and so is renamed with it.
			same := after.ID == before.ID && len(after.RepartitionSources) > 0 ||
				slices.ContainsFunc(after.Inputs(nil), func(input string) bool { return slices.Contains(before.Inputs(nil), input) })
			for _, topic := range after.Changelogs {
				if same && !taken[topic.Name] && !slices.Contains(had, topic.Name) {
					return topic.Name
				}
			}
		}
	}
	return ""
}

func (c *Check) findMissing(d *topologystore.Description, t *topology.Topology, l *logs) {
	own := t.InternalTopics()
	inputs := topology.Run{Topology: t}.Inputs()
	for _, global := range d.GlobalStores {
		inputs = append(inputs, global.Source.SourceTopics...)
	}
	for _, topic := range sortedSet(slices.Concat(own, describedTopics(d))) {
		switch {
		case l.count(topic) > 0:
		case slices.Contains(own, topic):
			c.NewTopics = append(c.NewTopics, topic)
		case slices.Contains(inputs, topic):
			c.MissingInputs = append(c.MissingInputs, topic)
		case !slices.Contains(own, fmt.Sprint(c.Application, "-", topic)):
			c.MissingOutputs = append(c.MissingOutputs, topic)
		}
	}
}
