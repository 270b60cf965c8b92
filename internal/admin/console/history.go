package console

import (
	"cmp"
	"context"
	"maps"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/millrace-io/millrace/internal/admin/inspect"
	"github.com/millrace-io/millrace/internal/auth"
)

const (
	samplePeriod = 5 * time.Second
	historySpan  = 15 * time.Minute
	maxHistories = 1000
	// A cluster that is slow to read is left alone for restFactor times as long.
	restFactor = 10
	maxRest    = time.Minute
)

// history is the recent past of the cluster's groups. Each console keeps its own, so a
// change of coordinator leaves no gap.
type history struct {
	mu     sync.Mutex
	groups map[string]*series
}

type series struct {
	samples []sample
	// topics has all that a sample covers, each as it was last read.
	topics     map[string]topicEnd
	generation int32
}

type topicEnd struct{ at, end int64 }

// sample is a group at one time. Rate is since the sample before, and leaves out
// repartition topics. Either number may be inspect.Unknown.
type sample struct {
	At   int64   `json:"at"` // Unix milliseconds.
	Rate float64 `json:"rate"`
	Lag  int64   `json:"lag"`
	// Partial is set if Lag lacks some partitions.
	Partial    bool `json:"partial,omitempty"`
	Rebalanced bool `json:"rebalanced,omitempty"`
}

func (s *Server) keepHistory(ctx context.Context) {
	for rest := samplePeriod; ; {
		select {
		case <-time.After(rest):
		case <-ctx.Done():
			return
		}
		in, err := s.cfg.Inspector(auth.Self)
		if err != nil {
			continue
		}
		began := time.Now()
		reading, cancel := context.WithTimeout(ctx, readTimeout)
		groups, _ := in.Groups(reading) // What cannot be read is a gap.
		cancel()
		s.history.add(time.Now(), groups.Items)
		rest = min(max(samplePeriod, restFactor*time.Since(began)), maxRest)
	}
}

// add prefers the groups that have members.
func (h *history) add(now time.Time, groups []inspect.Group) {
	slices.SortStableFunc(groups, func(a, b inspect.Group) int { return cmp.Compare(min(len(b.Members), 1), min(len(a.Members), 1)) })
	h.mu.Lock()
	defer h.mu.Unlock()
	kept := map[string]*series{}
	for _, g := range groups[:min(len(groups), maxHistories)] {
		kept[g.ID] = cmp.Or(h.groups[g.ID], &series{topics: map[string]topicEnd{}})
		kept[g.ID].add(now, &g)
	}
	for id, s := range h.groups {
		if kept[id] == nil && len(kept) < maxHistories && now.Sub(time.UnixMilli(s.samples[len(s.samples)-1].At)) < historySpan {
			kept[id] = s
			s.add(now, nil)
		}
	}
	h.groups = kept
}

func (s *series) add(now time.Time, g *inspect.Group) {
	next := sample{At: now.UnixMilli(), Rate: inspect.Unknown, Lag: inspect.Unknown}
	if g == nil {
		// One empty sample breaks the line.
		if last := s.samples[len(s.samples)-1]; last.Lag != inspect.Unknown || last.Rate != inspect.Unknown {
			s.samples = append(s.samples, next)
		}
		return
	}
	if g.Lag != inspect.Unknown || g.KnownLag > 0 {
		next.Lag, next.Partial = g.KnownLag, g.Lag == inspect.Unknown
	}
	if n := len(s.samples); n > 0 {
		next.Rate, next.Rebalanced = s.rate(g.Inputs, s.samples[n-1].At, next.At), g.Generation != s.generation
	}
	for _, input := range g.Inputs {
		s.topics[input.Topic] = topicEnd{next.At, input.End}
	}
	oldest := next.At - historySpan.Milliseconds()
	maps.DeleteFunc(s.topics, func(_ string, t topicEnd) bool { return t.at < oldest })
	s.samples = append(slices.DeleteFunc(s.samples, func(old sample) bool { return old.At < oldest }), next)
	s.generation = g.Generation
}

func (s *series) rate(inputs []inspect.Input, from, to int64) float64 {
	if len(inputs) == 0 || to <= from {
		return inspect.Unknown
	}
	var grown int64
	for _, input := range inputs {
		switch last := s.topics[input.Topic]; {
		case input.Repartition:
		case last.at != from || last.end < 0 || input.End < last.end:
			return inspect.Unknown
		default:
			grown += input.End - last.end
		}
	}
	return float64(grown) * 1000 / float64(to-from)
}

// past has the samples of groups, the oldest first.
type past struct {
	Now    int64               `json:"now"`
	SpanMs int64               `json:"spanMs"`
	Groups map[string][]sample `json:"groups"`
}

// serveHistory leaves out a group unless the caller may describe it and all that it has read.
func (s *Server) serveHistory(w http.ResponseWriter, r *http.Request, caller auth.Caller) {
	answer := past{time.Now().UnixMilli(), historySpan.Milliseconds(), map[string][]sample{}}
	s.history.mu.Lock()
	for _, id := range r.URL.Query()["group"] {
		if of := s.history.groups[id]; of != nil && answer.Groups[id] == nil && s.mayPlot(caller, id, of) {
			answer.Groups[id] = slices.Clone(of.samples)
		}
	}
	s.history.mu.Unlock()
	reply(w, http.StatusOK, answer)
}

func (s *Server) mayPlot(caller auth.Caller, id string, of *series) bool {
	for topic := range of.topics {
		if !s.cfg.Describes(caller, auth.Topic(topic)) {
			return false
		}
	}
	return s.cfg.Describes(caller, auth.Group(id))
}
