package migration

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/millrace-io/millrace/internal/cluster/metadata"
	"github.com/millrace-io/millrace/internal/cluster/peer"
	"github.com/millrace-io/millrace/internal/replica"
	"github.com/millrace-io/millrace/internal/replica/mirror"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

const (
	// lastLagWait is how long a finish waits for the copies, after the quiet time.
	lastLagWait = 5 * time.Second
	// forcedWait is how long a forced finish tries to do without force.
	forcedWait    = 4 * time.Second
	readCommitted = 1
)

// handover is what one finish moves.
type handover struct {
	all    bool
	topics []string // Sorted, as groups is.
	groups []string
	// source has those of the topics that the source still has, and ends where they end.
	source map[string]sourceTopic
	ends   offsets
	notes  []string
}

func (s *Steward) finish(ctx context.Context, req *Request, m *metadata.Migration) (*Report, error) {
	checking := ctx
	if req.Force {
		var cancel context.CancelFunc
		checking, cancel = context.WithTimeout(ctx, forcedWait+req.Quiet)
		defer cancel()
	}
	var h *handover
	v, err := s.survey(checking, m)
	if err == nil {
		if err := v.checkNames(Selection{Groups: req.Groups, Applications: req.Applications}); err != nil {
			return nil, err
		}
		h, err = s.settle(checking, req, v)
		m = v.migration
	}
	switch {
	case err != nil && !req.Force && h == nil:
		return nil, refuse("nothing was changed: %w. If the source is gone for good, finish with --force", err)
	case err != nil && !req.Force:
		return nil, refuse("nothing was changed: %w", err)
	case h == nil && len(req.Applications) > 0 && len(req.Topics) == 0:
		return nil, refuse("only the source can tell which topics the application writes, and %w; name them with --topics, or finish everything", err)
	case h == nil:
		h = s.choose(req.Selection, (&survey{}).internalTo(req.Applications), s.lastGroups(m))
	}
	if !h.all && len(h.topics)+len(h.groups) == 0 {
		return nil, refuse("nothing that is being copied has those names; see `millrace migrate status`")
	}

	r, progress, step := reportOn(m), s.progress(ctx), &peer.CopyRequest{End: h.all, Migration: new(*m)}
	r.Groups, r.Notes, r.Ended = append(r.Groups, h.groups...), h.notes, h.all && !req.Preview
	step.Migration.MovedTopics, step.Migration.MovedGroups = h.topics, h.groups
	for _, name := range h.topics {
		if t := s.cfg.Image().Topic(name); t != nil {
			r.Topics, step.Open = append(r.Topics, progress.of(t)), append(step.Open, peer.EpochAbove{TopicID: t.ID, Epoch: h.source[name].epoch})
		}
	}
	if err != nil {
		r.Notes = append(r.Notes, "forced, though "+err.Error())
		r.Notes = append(r.Notes, s.mayBeMissing(m, h, progress)...)
	}
	if req.Preview {
		return r, nil
	}
	if _, err := s.record(ctx, m, step); err != nil {
		return nil, err
	}
	s.pending = nil
	s.cfg.Logger.Info("Topics and groups have moved here", "source", r.Source, "topics", len(h.topics), "groups", len(h.groups), "forced", err != nil)
	if err == nil {
		// No check can keep a producer from waking while the topics open.
		if ends, err := v.source.bounds(ctx, h.source, replica.Latest, 0); err == nil && !maps.Equal(ends, h.ends) {
			r.Problems = append(r.Problems, "records reached the source during the finish and are not here: "+list(v.writers(ctx, h, ends), "; "))
		}
	}
	return r, nil
}

func (s *Steward) lastGroups(m *metadata.Migration) (groups []string) {
	s.note(m, func(f *findings) { groups = f.groups })
	return groups
}

// choose returns what a selection takes of the copies, and of the given groups.
func (s *Steward) choose(selection Selection, written func(topic string) bool, groups []string) *handover {
	h := &handover{all: selection.empty()}
	topic, group := matcher(selection.Topics), matcher(slices.Concat(selection.Groups, selection.Applications))
	for t := range s.cfg.Image().Topics() {
		if t.Copy.Phase == metadata.Copying && (h.all || topic(t.Name) || written(t.Name)) {
			h.topics = append(h.topics, t.Name)
		}
	}
	h.groups = slices.DeleteFunc(sortedSet(slices.Concat(groups, selection.Applications)), func(id string) bool { return !h.all && !group(id) })
	return h
}

// settle sees that the source is quiet and wholly copied, and takes the last offsets. It
// returns the handover even with an error, if it got as far as choosing one.
func (s *Steward) settle(ctx context.Context, req *Request, v *survey) (*handover, error) {
	written, err := v.writtenBy(ctx, req.Applications)
	if err == nil && !req.Preview {
		err = s.follow(ctx, v)
	}
	if err != nil {
		return nil, err
	}
	h := s.choose(req.Selection, matcher(written), slices.Collect(maps.Keys(v.offsets)))
	copies := s.copies(v.topics)
	h.source = maps.Clone(copies)
	maps.DeleteFunc(h.source, func(name string, _ sourceTopic) bool { return !has(h.topics, name) })
	obstacles := v.uncopied(h, copies, matcher(slices.Concat(req.Topics, written)))

	// The groups that move, and those that read a topic that does.
	concerned := func(group string, commits commits) bool {
		return has(h.groups, group) || slices.ContainsFunc(slices.Collect(maps.Keys(commits)), func(tp protocol.TopicPartition) bool { return has(h.topics, tp.Topic) })
	}
	before := v.offsets
	if h.ends, err = v.source.bounds(ctx, h.source, replica.Latest, 0); err != nil {
		return h, err
	}
	mirror.Pause(ctx, req.Quiet, nil)
	unstable, err := v.readOffsets(ctx, true)
	if err != nil {
		return h, err
	}
	last := maps.Clone(v.offsets)
	maps.DeleteFunc(last, func(group string, commits commits) bool { return !concerned(group, commits) })
	for _, group := range unstable {
		if concerned(group, before[group]) {
			obstacles = append(obstacles, fmt.Sprintf("an open transaction has offsets of group %q; let it end or time out", group))
		}
	}
	obstacles = slices.Concat(obstacles, v.unchosenInputs(h, req.Selection), v.groupsAtWork(ctx, h, before, last), s.peopledHere(ctx, last))

	// A group may also read topics that stay copies. Those need only have reached its offsets.
	read := maps.Clone(h.source)
	for _, commits := range last {
		for tp := range commits {
			if from, copied := copies[tp.Topic]; copied {
				read[tp.Topic] = from
			}
		}
	}
	ends, endsErr := v.source.bounds(ctx, read, replica.Latest, 0)
	stable, stableErr := v.source.bounds(ctx, h.source, replica.Latest, readCommitted)
	starts, startsErr := v.source.bounds(ctx, h.source, replica.Earliest, 0)
	if err := cmp.Or(endsErr, stableErr, startsErr); err != nil {
		return h, err
	}
	obstacles = append(obstacles, v.writers(ctx, h, ends)...)
	obstacles = append(obstacles, v.openTransactions(ctx, h, stable)...)
	if len(obstacles) == 0 {
		obstacles = s.awaitCopies(ctx, lastLagWait, starts, ends)
	}
	if len(obstacles) == 0 && !req.Preview {
		obstacles = s.commit(ctx, last, ends)
	}
	if len(obstacles) > 0 {
		return h, fmt.Errorf("the move is not safe yet:\n%s", list(obstacles, "\n"))
	}
	return h, nil
}

// uncopied names the topics that ought to move but have no copy, and notes the copies that
// have outlived their source.
func (v *survey) uncopied(h *handover, copies map[string]sourceTopic, chosen func(string) bool) (obstacles []string) {
	for _, name := range slices.Sorted(maps.Keys(v.all)) {
		_, followed := v.topics[name]
		if _, copied := copies[name]; !copied && (h.all && followed || chosen(name) && !has(v.migration.MovedTopics, name)) {
			obstacles = append(obstacles, fmt.Sprintf("topic %q has no copy here; see `millrace migrate status`, or add it with `millrace migrate start --topics`", name))
		}
	}
	for _, name := range h.topics {
		if _, exists := v.all[name]; !exists {
			h.notes = append(h.notes, fmt.Sprintf("the source no longer has topic %q; its copy is kept as it was", name))
		}
	}
	return obstacles
}

// unchosenInputs finds the groups that would move without some of their offsets. That stops one
// that was asked for by name, and is noted of the others.
func (v *survey) unchosenInputs(h *handover, s Selection) (obstacles []string) {
	for _, group := range h.groups {
		if len(v.unchosen[group]) == 0 {
			continue
		}
		line := fmt.Sprintf("group %q also reads %s, which is not copied", group, list(sortedSet(v.unchosen[group]), ", "))
		if slices.Contains(slices.Concat(s.Groups, s.Applications, v.migration.Applications), group) {
			obstacles = append(obstacles, line+"; add that with `millrace migrate start --topics`")
		} else {
			h.notes = append(h.notes, line)
		}
	}
	return obstacles
}

// mayBeMissing says what a forced finish leaves behind.
func (s *Steward) mayBeMissing(m *metadata.Migration, h *handover, progress progress) (notes []string) {
	var lagging, open []string
	heard, image := time.Now().UnixMilli(), s.cfg.Image()
	for _, name := range h.topics {
		for i := 0; image.Topic(name).Partition(int32(i)) != nil; i++ {
			tp := protocol.TopicPartition{Topic: name, Partition: int32(i)}
			p := progress[tp]
			if heard = min(heard, p.HeardMs); p.SourceEnd > p.HighWatermark {
				lagging = append(lagging, fmt.Sprintf("%d to %d of %q", p.HighWatermark, p.SourceEnd-1, tp))
			}
			if p.LastStable < p.HighWatermark {
				open = append(open, fmt.Sprintf("%q from offset %d", tp, p.LastStable))
			}
		}
	}
	if len(lagging) > 0 {
		notes = append(notes, "these offsets were not copied: "+list(lagging, ", "))
	}
	if heard > 0 {
		notes = append(notes, "whatever was written at the source after "+time.UnixMilli(heard).UTC().Format(time.RFC3339)+" may be missing")
	} else {
		notes = append(notes, "some partitions have not heard from the source since their leaders here took over, so it is not known how much they lack")
	}
	if len(open) > 0 {
		notes = append(notes, "open transactions are aborted, and may have been committed in other partitions: "+list(open, ", "))
	}
	s.note(m, func(f *findings) {
		when := "were never copied, or only by another broker at a time not known"
		if !f.offsetsAsOf.IsZero() {
			when = "are those of " + f.offsetsAsOf.UTC().Format(time.RFC3339)
		}
		notes = append(notes, "the groups' offsets "+when+"; what was processed after them is processed again")
	})
	return notes
}
