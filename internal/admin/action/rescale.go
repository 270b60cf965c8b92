package action

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/millrace-io/millrace/internal/admin/inspect"
	"github.com/millrace-io/millrace/internal/streams/changelog"
	"github.com/millrace-io/millrace/internal/streams/topology"
)

// Rescale gives a stopped application more partitions, and moves its state to match.
type Rescale struct {
	Held
	Partitions int32         `json:"partitions"`
	Grow       []Growth      `json:"grow"`
	Stores     []MovingStore `json:"stores"`
	// AcceptLate finishes even though records came in that will miss their state.
	AcceptLate bool `json:"-"`
}

// Growth is a topic that gets more partitions. From is the count that its keys were
// placed by, which a source may have outgrown already.
type Growth struct {
	Topic    string `json:"topic"`
	From     int32  `json:"from"`
	To       int32  `json:"to"`
	Internal bool   `json:"internal"`
}

// RescaleRequest is what the operator asks for, and knows.
type RescaleRequest struct {
	Partitions int32
	// Hash and Kinds, by store, settle what the records leave open. They are still
	// held against every record.
	Hash  changelog.Hash
	Kinds map[string]string
}

// PlanRescale reads every changelog that is to move.
func PlanRescale(ctx context.Context, cluster Cluster, app *inspect.Application, req RescaleRequest) (*Rescale, error) {
	plan := &Rescale{Partitions: req.Partitions, Grow: []Growth{}, Stores: []MovingStore{}}
	if err := plan.start(ctx, cluster, app, "rescale", plan); err != nil {
		return nil, err
	}
	if plan.Resumed {
		if plan.Partitions != req.Partitions {
			return nil, fmt.Errorf("a rescale of %q to %d partitions is unfinished; finish it first, with --partitions %[2]d", app.ID, plan.Partitions)
		}
		return plan, nil
	}
	run := plan.run()
	l, err := measure(ctx, cluster, app.ID, plan.topics())
	if err != nil {
		return nil, err
	}
	if err := plan.size(l); err != nil || len(plan.Grow) == 0 {
		return plan, err
	}
	if err := cmp.Or(plan.checkTasks(app, l), plan.checkOthers(ctx, cluster), l.settled(plan.topics()...)); err != nil {
		return nil, err
	}
	if err := plan.checkDrained(ctx, l); err != nil {
		return nil, err
	}
	if plan.Stores, err = proveStores(ctx, l, app, run, plan.Grow, req); err != nil {
		return nil, err
	}
	if err := plan.checkQuiet(ctx, cluster, l); err != nil {
		return nil, err
	}
	return plan, plan.grow(ctx, cluster, l, cluster.Admin.ValidateUpdatePartitions)
}

func (plan *Rescale) topics() []string {
	return sortedSet(append(plan.run().Inputs(), plan.run().Topology.Changelogs()...))
}

func (plan *Rescale) growth(topic string) (Growth, bool) {
	i, found := slices.BinarySearchFunc(plan.Grow, topic, func(g Growth, topic string) int { return strings.Compare(g.Topic, topic) })
	if !found {
		return Growth{}, false
	}
	return plan.Grow[i], true
}

// size gives each topic the count that it would have in a new application whose
// sources had the wanted count. None shrinks.
func (plan *Rescale) size(l *logs) error {
	run := plan.run()
	own := run.Topology.InternalTopics()
	fresh, err := run.Topology.Resolve(topology.Cluster{Matches: run.Matches, Partitions: func(topic string) int32 {
		if slices.Contains(own, topic) || l.count(topic) == 0 {
			return 0
		}
		return max(l.count(topic), plan.Partitions)
	}})
	if err != nil {
		return err
	}
	if fresh.Partitions == nil {
		return fmt.Errorf("the application could not run on %d partitions: %s", plan.Partitions, fresh.Detail)
	}
	final, narrowest := map[string]int32{}, int32(0)
	for _, topic := range plan.topics() {
		if l.count(topic) == 0 {
			return fmt.Errorf("topic %q does not exist; run the application once, stop it, and try again", topic)
		}
		g := Growth{topic, min(cmp.Or(run.Partitions[topic], l.count(topic)), l.count(topic)), max(fresh.Partitions[topic], l.count(topic)), slices.Contains(own, topic)}
		if final[topic] = g.To; g.From < g.To {
			plan.Grow = append(plan.Grow, g)
		}
		if g.From < g.To && g.To > plan.Partitions && !g.Internal {
			return fmt.Errorf("topic %q has %d partitions already, and cannot lose any; give --partitions %[2]d", topic, g.To)
		}
		if !g.Internal && (narrowest == 0 || g.From < narrowest) {
			narrowest = g.From
		}
	}
	if plan.Partitions < narrowest {
		return fmt.Errorf("every source has at least %d partitions, and a topic cannot lose any; give a higher --partitions", narrowest)
	}
	run.Partitions = final
	after, err := run.Topology.Resolve(topology.Cluster{Matches: run.Matches, Runs: []topology.Run{run}, Partitions: func(topic string) int32 { return final[topic] }})
	if err == nil && after.Readiness != topology.Ready {
		err = fmt.Errorf("the application could not run on %d partitions: %s", plan.Partitions, after.Detail)
	}
	return err
}

// checkTasks refuses the state that is not in a changelog, or follows no one count.
func (plan *Rescale) checkTasks(app *inspect.Application, l *logs) error {
	run := plan.run()
	for _, sub := range run.Topology.Subtopologies {
		inputs := sub.Inputs(run.Matches)
		i := slices.IndexFunc(inputs, func(topic string) bool { _, grows := plan.growth(topic); return grows })
		if i < 0 {
			continue
		}
		if unlogged := unloggedStores(app, sub); len(unlogged) > 0 {
			return fmt.Errorf("stores %q have no changelog, so their state cannot be moved; turn their logging on, or reset the application", unlogged)
		}
		first, _ := plan.growth(inputs[i])
		var emitted map[string]int64
		for _, topic := range slices.Concat(inputs, topology.Names(sub.Changelogs)) {
			if g, _ := plan.growth(topic); sub.Stateful() && (g.From != first.From || g.To != first.To) {
				return fmt.Errorf("the stores of subtopology %s are fed by topics with different partition counts, %q and %q, "+
					"so no rule says where a key's state is; repartition one of them in the application", sub.ID, first.Topic, topic)
			}
			for _, s := range l.spans[topic] {
				if s.committed >= 0 && emitted == nil {
					emitted = s.commit.Emitted
				} else if s.committed >= 0 && !maps.Equal(emitted, s.commit.Emitted) {
					return fmt.Errorf("subtopology %s emits results on window close, and its tasks have emitted up to different times, so a moved "+
						"window would be emitted twice or never; bring every partition of %q to the same time, or use suppress()", sub.ID, topic)
				}
			}
		}
	}
	return nil
}

// checkOthers refuses to move keys under another application's state, and to write
// tombstones where others read.
func (plan *Rescale) checkOthers(ctx context.Context, cluster Cluster) error {
	c, err := takeCensus(ctx, cluster)
	if err != nil {
		return err
	}
	groups, err := otherReaders(ctx, cluster, plan.Application)
	if err != nil {
		return err
	}
	changelogs := plan.run().Topology.Changelogs()
	for _, g := range plan.Grow {
		grown := int32(len(c.topics[g.Topic].Partitions)) == g.To // The harm, if any, is done.
		for _, other := range c.apps {
			for _, sub := range other.Subtopologies {
				if other.ID != plan.Application && !grown && len(sub.Changelogs) > 0 && slices.Contains(sub.Inputs(), g.Topic) {
					return errSharedSource(other.ID, g.Topic)
				}
			}
		}
		for _, reader := range groups[g.Topic] {
			if slices.Contains(changelogs, g.Topic) {
				return fmt.Errorf("%q is a table's changelog, so moving its keys writes tombstones to it, and group %q reads it too; "+
					"delete that group, or turn off the optimization that reuses source topics", g.Topic, reader.ID)
			}
			for name := range c.topics {
				// A classic group tells no topology, but its topics are named after it.
				if !grown && reader.Type != inspect.StreamsGroup && len(c.users[name]) == 0 && strings.HasPrefix(name, reader.ID+"-") && strings.HasSuffix(name, "-changelog") {
					return errSharedSource(reader.ID, g.Topic)
				}
			}
		}
	}
	return nil
}

func errSharedSource(app, topic string) error {
	return fmt.Errorf("application %q also has state on %q, which more partitions would break. Drain and stop both applications, "+
		"add the partitions yourself while nothing is written, and then rescale each", app, topic)
}

// otherReaders lists, by topic, the groups that read it.
func otherReaders(ctx context.Context, cluster Cluster, app string) (map[string][]inspect.Listing, error) {
	groups, err := cluster.Inspector.Groups(ctx)
	if err != nil {
		return nil, err
	}
	if len(groups.Warnings) > 0 {
		return nil, errIncomplete(groups.Warnings[0])
	}
	readers := map[string][]inspect.Listing{}
	for _, g := range groups.Items {
		if err := checkSeen(g.Listing, g.Progress); err != nil {
			return nil, err
		}
		for _, input := range g.Inputs {
			if g.ID != app {
				readers[input.Topic] = append(readers[input.Topic], g.Listing)
			}
		}
	}
	return readers, nil
}

func (plan *Rescale) checkDrained(ctx context.Context, l *logs) error {
	var behind []string
	for _, topic := range plan.run().Inputs() {
		g, grows := plan.growth(topic)
		for i, s := range l.spans[topic] {
			first, err := l.firstUnread(ctx, topic, int32(i))
			if err != nil {
				return err
			}
			if grows && int32(i) >= g.From && first != nil {
				return fmt.Errorf("%q was grown from %d partitions, and partition %d has been written to since, so its keys are in two places; "+
					"repartition it into %[2]d partitions in the application, or reset the application", topic, g.From, i)
			}
			if first != nil {
				behind = append(behind, fmt.Sprintf("partition %d of %q has offsets %d to %d unread", i, topic, first.Offset, s.stable-1))
			}
		}
	}
	if len(behind) > 0 {
		return fmt.Errorf("the input is not drained: %s. Stop the producers, let the application read to the end, and stop it", some(behind))
	}
	return nil
}

func (plan *Rescale) checkQuiet(ctx context.Context, cluster Cluster, before *logs) error {
	now, err := measure(ctx, cluster, plan.Application, plan.topics())
	if err != nil {
		return err
	}
	var written []string
	for _, topic := range plan.topics() {
		if !slices.EqualFunc(before.spans[topic], now.spans[topic], func(a, b span) bool { return a.end == b.end }) {
			written = append(written, fmt.Sprintf("%q", topic))
		}
	}
	if len(written) > 0 {
		return fmt.Errorf("the input is not quiet: something is writing to %s. Stop the producers, let the application read to the end, and stop it", some(written))
	}
	return nil
}

// some keeps a message short enough to read.
func some(items []string) string {
	const limit = 10
	if len(items) > limit {
		items = append(items[:limit:limit], fmt.Sprintf("and %d more", len(items)-limit))
	}
	return strings.Join(items, "; ")
}
