package action

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-io/millrace/internal/admin/inspect"
	"github.com/millrace-io/millrace/internal/streams/changelog"
	"github.com/millrace-io/millrace/internal/streams/overview"
	"github.com/millrace-io/millrace/internal/streams/topology"
	"github.com/millrace-io/millrace/topologystore"
)

// Adoption carries state and unread records over to the names that a release has for them.
type Adoption struct {
	Held
	Copies []Copy `json:"copies"`
}

// Copy is a changelog's records, or a repartition topic's unread ones.
type Copy struct {
	Pair
	Repartition bool `json:"repartition"`
	// Offsets is the span that is copied, and at least the number of records.
	Offsets int64 `json:"offsets"`
	// Replaces is set if the new changelog has records, which are deleted first.
	Replaces bool `json:"replaces"`
}

// PlanAdoption proposes pairs from the described build or, if that is nil, from the
// one last refused. The explicit pairs, of topics or stores, come before those.
func PlanAdoption(ctx context.Context, cluster Cluster, app *inspect.Application, build *topologystore.Description, explicit map[string]string) (*Adoption, error) {
	plan := &Adoption{Copies: []Copy{}}
	if err := plan.start(ctx, cluster, app, "adopt", plan); err != nil || plan.Resumed {
		return plan, err
	}
	last := plan.run().Topology
	var proposed []topology.Rename
	switch {
	case build != nil:
		proposed = topology.Renames(bare(last), bare(topologyOf(app.ID, build, last, app.Description)))
	case plan.state.Refused != nil:
		proposed = topology.Renames(last, plan.state.Refused)
	case len(explicit) == 0:
		return nil, fmt.Errorf("the coordinator knows of no refused build of %q, so there may be nothing left to adopt; "+
			"start the new build once, or give --topology FILE or --pair OLD=NEW", app.ID)
	}
	names, err := plan.pairs(proposed, explicit)
	if err != nil {
		return nil, err
	}
	for _, old := range slices.Sorted(maps.Keys(names)) {
		plan.Copies = append(plan.Copies, Copy{Pair: Pair{old, names[old]}, Repartition: !slices.Contains(last.Changelogs(), old)})
	}
	l, err := measure(ctx, cluster, app.ID, plan.topics())
	if err != nil {
		return nil, err
	}
	c, err := takeCensus(ctx, cluster)
	if err != nil {
		return nil, err
	}
	for i := range plan.Copies {
		if err := plan.inspect(ctx, l, c, &plan.Copies[i], names); err != nil {
			return nil, err
		}
	}
	return plan, plan.create(ctx, cluster, l, cluster.Admin.ValidateCreateTopics)
}

func (plan *Adoption) pairs(proposed []topology.Rename, explicit map[string]string) (map[string]string, error) {
	app, last := plan.Application, plan.run().Topology
	own, names, taken := last.InternalTopics(), map[string]string{}, map[string]bool{}
	for _, old := range slices.Sorted(maps.Keys(explicit)) {
		name := explicit[old]
		for _, suffix := range []string{"-changelog", "-repartition"} {
			if topic := app + "-" + old + suffix; slices.Contains(own, topic) {
				names[topic] = app + "-" + name + suffix
				taken[names[topic]], explicit = true, without(explicit, old)
			}
		}
		if _, isTopic := explicit[old]; !isTopic {
			continue
		}
		if !slices.Contains(own, old) {
			return nil, fmt.Errorf("%.300q is no store or internal topic of the build that last ran; it may be adopted already. That build has %q", old, own)
		}
		names[old], taken[name] = name, true
	}
	for _, rename := range proposed {
		if names[rename.Old] == "" && !taken[rename.New] {
			names[rename.Old] = rename.New
		}
	}
	maps.DeleteFunc(names, func(old, name string) bool { return old == name })
	seen := map[string]bool{}
	for _, old := range slices.Sorted(maps.Keys(names)) {
		switch name := names[old]; {
		case !strings.HasPrefix(name, app+"-"):
			return nil, fmt.Errorf("%.300q is not named like an internal topic of %q; give the whole topic names, or both stores' names", name, app)
		case seen[name] || slices.Contains(last.Topics(), name) && names[name] == "":
			return nil, fmt.Errorf("the state of %q would take the place of what %q has or gets; say where that goes with --pair", old, name)
		default:
			seen[name] = true
		}
	}
	return names, nil
}

func without(pairs map[string]string, key string) map[string]string {
	pairs = maps.Clone(pairs)
	delete(pairs, key)
	return pairs
}

func (plan *Adoption) topics() []string {
	topics := plan.run().Inputs()
	for _, c := range plan.Copies {
		topics = append(topics, c.Old, c.New)
	}
	return sortedSet(topics)
}

func (c Copy) part(s span) (from, end int64) {
	if c.Repartition {
		return unread(s)
	}
	return whole(s)
}

// inspect completes a copy, and refuses one that would not leave New as Old is.
func (plan *Adoption) inspect(ctx context.Context, l *logs, census *census, c *Copy, names map[string]string) error {
	c.Offsets = l.size(c.Old, l.count(c.Old), c.part)
	for _, user := range census.users[c.New] {
		if user != plan.Application {
			return fmt.Errorf("application %q uses %q; give the store another name", user, c.New)
		}
	}
	if l.count(c.Old) > 0 && l.count(c.New) > 0 && l.count(c.Old) != l.count(c.New) {
		return fmt.Errorf("%q has %d partitions and %q has %d; delete the latter if nothing needs it, or give the store a name of its own", c.Old, l.count(c.Old), c.New, l.count(c.New))
	}
	holds, err := l.holds(ctx, c.New)
	if err = cmp.Or(err, l.settled(c.Old, c.New)); err != nil || !holds {
		return err
	}
	if c.Repartition {
		if names[c.New] == "" {
			return fmt.Errorf("%q has unread records of an earlier build, which would be passed over; delete it if nothing needs them", c.New)
		}
		return nil
	}
	c.Replaces = true
	if alike, err := plan.alike(ctx, l, c.Pair); alike || err != nil {
		return err
	}
	return fmt.Errorf("%q has the records of a versioned store, or of another kind of store than %q, and they cannot be deleted in place; "+
		"give the new build's store a name of its own, or delete the topic and each instance's copy of the store if nothing needs them", c.New, c.Old)
}

// alike reports whether the store that restores New can take New's tombstones.
func (plan *Adoption) alike(ctx context.Context, l *logs, p Pair) (bool, error) {
	declared := map[string]topology.InternalTopic{}
	for _, run := range plan.state.Runs {
		for _, sub := range run.Topology.Subtopologies {
			for _, topic := range sub.Changelogs {
				declared[topic.Name] = topic
			}
		}
	}
	_, versioned := changelog.HistoryOf(declared[p.Old])
	if other, known := declared[p.New]; versioned || known && !slices.Equal(other.Configs, declared[p.Old].Configs) {
		return false, nil
	}
	var layouts [2][]changelog.Layout
	for i, topic := range []string{p.Old, p.New} {
		evidence := changelog.NewEvidence(max(l.count(topic), 1))
		err := l.scan(ctx, "Checking", topic, whole, func(r *kgo.Record) bool {
			evidence.Add(r.Partition, r.Key, r.Value, markOf(r))
			return true
		})
		if err != nil {
			return false, err
		}
		for _, rule := range evidence.Rules() {
			layouts[i] = append(layouts[i], rule.Layout)
		}
	}
	return len(layouts[0]) == 0 || len(layouts[1]) == 0 || slices.ContainsFunc(layouts[0], func(l changelog.Layout) bool { return slices.Contains(layouts[1], l) }), nil
}

// create makes each missing topic like the one that it succeeds.
func (plan *Adoption) create(ctx context.Context, cluster Cluster, l *logs, create func(context.Context, int32, int16, map[string]*string, ...string) (kadm.CreateTopicResponses, error)) error {
	for _, c := range plan.Copies {
		if l.count(c.New) > 0 || l.count(c.Old) == 0 {
			continue
		}
		old, err := cluster.Inspector.Topic(ctx, c.Old)
		if err != nil {
			return err
		}
		if len(old.Settings) == 0 {
			return fmt.Errorf("cannot read the settings of %q, which %q must get: %w", c.Old, c.New, kerr.TopicAuthorizationFailed)
		}
		configs := map[string]*string{}
		for _, setting := range old.Settings {
			if setting.Overridden {
				configs[setting.Name] = &setting.Value
			}
		}
		answers, err := create(ctx, l.count(c.Old), int16(old.ReplicationFactor), configs, c.New)
		if answer := answers[c.New]; err != nil || answer.Err != nil && !errors.Is(answer.Err, kerr.TopicAlreadyExists) {
			return fmt.Errorf("cannot create %q: %w", c.New, cmp.Or(err, WithMessage(answer.Err, answer.ErrMessage)))
		}
	}
	return nil
}

// Run only appends, so a store that takes over another's name and directory is right too.
func (plan *Adoption) Run(ctx context.Context, cluster Cluster) error {
	if len(plan.Copies) == 0 {
		plan.Executed = true
		return nil
	}
	if err := plan.take(ctx, cluster, plan); err != nil {
		return err
	}
	step := overview.Step{Renamed: map[string]string{}}
	for _, c := range plan.Copies {
		step.Renamed[c.Old] = c.New
	}
	return plan.finish(ctx, cluster, step, plan.carry(ctx, cluster))
}

func (plan *Adoption) carry(ctx context.Context, cluster Cluster) error {
	l, err := measure(ctx, cluster, plan.Application, plan.topics())
	if err != nil {
		return err
	}
	if err := plan.create(ctx, cluster, l, cluster.Admin.CreateTopics); err != nil {
		return err
	}
	var targets []string
	created := func() (err error) {
		if l, err = measure(ctx, cluster, plan.Application, plan.topics()); err != nil {
			return err
		}
		targets = nil
		for _, c := range plan.Copies {
			if l.count(c.New) < l.count(c.Old) {
				return fmt.Errorf("%q has not appeared: %w", c.New, kerr.UnknownTopicOrPartition)
			} else if l.count(c.New) > 0 {
				targets = append(targets, c.New)
			}
		}
		return nil
	}
	if err := retry(ctx, created); err != nil {
		return err
	}
	return plan.transact(ctx, cluster, targets, func(t *transaction) (kadm.Offsets, error) {
		// An earlier run's transaction has ended only now.
		if err := retry(ctx, created); err != nil {
			return nil, err
		}
		return plan.write(ctx, l, t)
	})
}

// write reads each topic as it was before the transaction, so names may shift in a chain.
func (plan *Adoption) write(ctx context.Context, l *logs, t *transaction) (kadm.Offsets, error) {
	var offsets kadm.Offsets
	for _, topic := range plan.run().Inputs() {
		if spans := l.spans[topic]; len(spans) > 0 { // As it is, but for the plan's id.
			offsets.Add(offsetAt(topic, 0, spans[0].committed, spans[0].commit))
		}
	}
	mark := []kgo.RecordHeader{{Key: changelog.MarkHeader, Value: []byte{}}}
	for _, c := range plan.Copies {
		var err error
		if c.Replaces {
			err = l.scan(ctx, "Clearing", c.New, whole, func(r *kgo.Record) bool { return r.Value == nil || t.erase(ctx, r, mark) })
		}
		if err == nil {
			err = l.scan(ctx, "Copying", c.Old, c.part, func(r *kgo.Record) bool { return t.copyTo(ctx, c.New, r.Partition, r) })
		}
		if err = cmp.Or(err, t.failure()); err != nil {
			return nil, err
		}
		for i, s := range l.spans[c.Old] {
			if c.Repartition { // A rollback must not read them again.
				offsets.Add(offsetAt(c.Old, int32(i), s.stable, s.commit))
			}
		}
	}
	for _, c := range plan.Copies {
		for i, s := range l.spans[c.Old] {
			if c.Repartition {
				offsets.Add(kadm.Offset{Topic: c.New, Partition: int32(i)})
				offsets[c.New][int32(i)] = offsetAt(c.New, int32(i), l.spans[c.New][i].stable, s.commit)
			}
		}
	}
	return offsets, nil
}
