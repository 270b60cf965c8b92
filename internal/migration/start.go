package migration

import (
	"context"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/millrace-io/millrace/internal/cluster/metadata"
	"github.com/millrace-io/millrace/internal/cluster/peer"
)

// start begins a migration, or gives the present one more to follow, a new rate or new settings.
func (s *Steward) start(ctx context.Context, req *Request, present *metadata.Migration) (*Report, error) {
	m := &metadata.Migration{StartedMs: time.Now().UnixMilli()}
	if present != nil {
		*m = *present
	}
	if len(req.Source) > 0 {
		m.Source = req.Source
	}
	if req.BytesPerSecond != nil {
		m.BytesPerSecond = max(*req.BytesPerSecond, 0)
	}
	if m.Source["bootstrap.servers"] == "" {
		return nil, refuse("the source is not named; give its brokers with --from")
	}
	m.SourceCluster = ""
	v, err := s.glance(ctx, m)
	switch {
	case err != nil:
		return nil, refuse("broker %d cannot use the source at %s: %w; check --from, and give its TLS and SASL settings with --from-config",
			s.cfg.NodeID, m.Source["bootstrap.servers"], err)
	case v.cluster == s.cfg.ClusterID():
		return nil, refuse("the source has this cluster's id, %s; give --from the other cluster's brokers", v.cluster)
	case present != nil && v.cluster != present.SourceCluster:
		return nil, refuse("this cluster already follows %s, which is another cluster; finish or abort that migration first", present.Source["bootstrap.servers"])
	}
	if m.SourceCluster = v.cluster; present == nil || !req.empty() {
		if err := v.widen(ctx, m, req.Selection); err != nil {
			return nil, err
		}
	}
	if err := s.complete(ctx, v); err != nil {
		return nil, refuse("%w", err)
	}
	// What turned up since the migration began does not stand in the way of a new rate or password.
	if taken := s.planTopics(ctx, v, &peer.CopyRequest{}); len(taken) > 0 && (present == nil || !req.empty()) {
		return nil, refuse("nothing was started:\n%s", list(taken, "\n"))
	}

	r := reportOn(m)
	r.Groups, r.NotCopied = append(r.Groups, slices.Sorted(maps.Keys(v.offsets))...), v.notCopied
	for _, name := range slices.Sorted(maps.Keys(v.topics)) {
		r.Topics = append(r.Topics, Topic{Name: name, Partitions: int(v.topics[name].partitions), Lag: unknown})
	}
	if len(req.Applications) > 0 {
		r.Notes = append(r.Notes, "Kafka does not show an application's global tables, nor an output that it has not written for a day; add any with --topics")
	}
	if req.Preview {
		return r, nil
	}
	if _, err := s.record(ctx, m, &peer.CopyRequest{Begin: true, Migration: m, ProducerID: new(int64(0))}); err != nil {
		return nil, err
	}
	s.cfg.Logger.Info("Following another cluster", "source", r.Source, "topics", len(r.Topics), "groups", len(r.Groups))
	if err := s.follow(ctx, v); err != nil {
		v.problems = append(v.problems, err.Error()) // The next round tries again.
	}
	r.Problems = v.problems
	s.note(m, func(f *findings) { f.groups, f.problems, f.notCopied = r.Groups, r.Problems, r.NotCopied })
	return r, nil
}

// abort deletes the copies. Unless forced, it first sees that the source still has each topic.
func (s *Steward) abort(ctx context.Context, req *Request, m *metadata.Migration) (*Report, error) {
	r, step, progress := reportOn(m), &peer.CopyRequest{End: true}, s.progress(ctx)
	var atSource map[string]sourceTopic
	if !req.Force {
		v, err := s.glance(ctx, m)
		if err != nil {
			return nil, refuse("%w. The copies may be all that is left: keep them with `millrace migrate finish --force`, or delete them with --force", err)
		}
		atSource = v.all
	}
	var onlyHere []string
	for t := range s.cfg.Image().Topics() {
		if t.Copy.Phase != metadata.Copying {
			continue
		}
		if r.Topics, step.Discard = append(r.Topics, progress.of(t)), append(step.Discard, t.ID); !req.Force && atSource[t.Name].id != t.Copy.SourceID {
			onlyHere = append(onlyHere, strconv.Quote(t.Name))
		}
	}
	if len(onlyHere) > 0 {
		return nil, refuse("the source no longer has %s; keep the copy with `millrace migrate finish --topics`, or delete it with --force", list(onlyHere, ", "))
	}
	if req.Preview {
		return r, nil
	}
	_, err := s.record(ctx, m, step)
	if r.Ended = true; err == nil {
		s.cfg.Logger.Info("The migration was aborted", "source", r.Source, "deleted", len(r.Topics))
	}
	return r, err
}
