package action

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-io/millrace/internal/admin/inspect"
	"github.com/millrace-io/millrace/internal/streams/changelog"
	"github.com/millrace-io/millrace/internal/streams/topology"
)

// Versioned is the kind of a versioned store. The other kinds are changelog.Layouts.
const Versioned = "versioned"

// MovingStore is a changelog whose keys move.
type MovingStore struct {
	Growth
	Store string `json:"store"`
	// Rule is nil if the changelog has no values.
	Rule *changelog.Rule `json:"rule,omitempty"`
	// Records counts those with values.
	Records int64 `json:"records"`
	// History is set for a versioned store.
	History *History `json:"history,omitempty"`
}

// History is a versioned store's, in milliseconds. See changelog.Versions.
type History struct {
	Retention int64 `json:"retention"`
	Horizon   int64 `json:"horizon"`
}

// part leaves out what a table has yet to read of its source.
func (s MovingStore) part(in span) (from, end int64) {
	if s.Internal {
		return whole(in)
	}
	return processed(in)
}

// proveStores tells of every store that it cannot prove, so that one more try is enough.
func proveStores(ctx context.Context, l *logs, app *inspect.Application, run topology.Run, grow []Growth, req RescaleRequest) ([]MovingStore, error) {
	declared := map[string]topology.InternalTopic{}
	for _, sub := range run.Topology.Subtopologies {
		for _, topic := range sub.Changelogs {
			declared[topic.Name] = topic
		}
	}
	kinds := map[string]string{}
	for _, name := range slices.Sorted(maps.Keys(req.Kinds)) {
		topic, err := findChangelog(app, name, run.Topology.Changelogs())
		if err != nil {
			return nil, err
		}
		kinds[topic] = req.Kinds[name]
	}
	stores := []MovingStore{}
	var unproven error
	for _, g := range grow {
		topic, isStore := declared[g.Topic]
		if !isStore {
			continue
		}
		store, evidence := MovingStore{Growth: g, Store: storeName(app, g.Topic)}, changelog.NewEvidence(g.From)
		oldest, newest := int64(math.MaxInt64), int64(0)
		err := l.scan(ctx, "Checking", g.Topic, store.part, func(r *kgo.Record) bool {
			evidence.Add(r.Partition, r.Key, r.Value, markOf(r))
			oldest, newest = min(oldest, r.Timestamp.UnixMilli()), max(newest, r.Timestamp.UnixMilli())
			return true
		})
		if err != nil {
			return nil, err
		}
		if store.Records = evidence.Values; store.Records > 0 {
			name, kind := store.Store, kinds[g.Topic]
			unproven = errors.Join(unproven, store.prove(name, kind, req.Hash, evidence), store.findHistory(name, kind, topic, oldest, newest))
		}
		stores = append(stores, store)
	}
	return stores, unproven
}

func (s *MovingStore) prove(name, kind string, hash changelog.Hash, evidence *changelog.Evidence) error {
	layout := changelog.Layout(kind)
	if strings.HasPrefix(kind, Versioned) {
		layout = changelog.KeyValue
	}
	fitting := evidence.Rules()
	if len(fitting) == 0 {
		return fmt.Errorf("no known rule explains which partition each key of store %q is in. Its input has a partitioner other than Java's or "+
			"librdkafka's, or the store is not keyed by its records' keys; to grow the input, repartition it into %d partitions ahead of the store", name, s.From)
	}
	if len(fitting) == 1 && evidence.Proves(fitting[0]) && (kind == "" || layout == fitting[0].Layout) {
		s.Rule = &fitting[0]
		return nil
	}
	var texts []string
	for _, rule := range fitting {
		texts = append(texts, rule.String())
	}
	stated := slices.DeleteFunc(slices.Clone(fitting), func(r changelog.Rule) bool {
		return hash != "" && (r.Hash != hash || r.PrimaryHash != "" && r.PrimaryHash != hash) || kind != "" && r.Layout != layout
	})
	switch {
	case len(stated) == 0:
		return fmt.Errorf("the records of store %q contradict --hash or --store; they fit only %s", name, some(texts))
	case len(stated) > 1 || hash == "":
		return fmt.Errorf("store %q has too few keys or partitions to prove its rule; it fits %s. Say which with --hash HASH --store %s=KIND", name, some(texts), name)
	}
	s.Rule = &stated[0]
	return nil
}

// findHistory asks what kind the store is only if that changes what is written.
func (s *MovingStore) findHistory(name, kind string, topic topology.InternalTopic, oldest, newest int64) error {
	retention, likely := changelog.HistoryOf(topic)
	if stated, found := strings.CutPrefix(kind, Versioned+":"); found {
		duration, err := time.ParseDuration(stated)
		if err != nil || duration < 0 {
			return fmt.Errorf("%q is no history retention; write --store %s=versioned:24h", stated, name)
		}
		retention = duration.Milliseconds()
	} else if kind == Versioned && !likely {
		return fmt.Errorf("the topology does not tell the history retention of store %q; give it, as in --store %[1]s=versioned:24h", name)
	} else if kind != Versioned {
		if kind == "" && !s.Internal && oldest < newest {
			return fmt.Errorf("table %q has its source as its changelog, so nothing tells whether it is versioned, and a versioned one would drop "+
				"old records that move. Say what it is with --store %[1]s=key-value, or as in --store %[1]s=versioned:24h", name)
		}
		if kind == "" && likely && oldest < newest-retention {
			return fmt.Errorf("store %q has the compaction lag of a versioned store with a history of %s, and older records than that, "+
				"which such a store needs moved another way. Say what it is with --store %[1]s=versioned or --store %[1]s=key-value", name, time.Duration(retention)*time.Millisecond)
		}
		return nil
	}
	s.History = &History{retention, newest - retention}
	return nil
}

// CheckKind says whether text names a kind of store.
func CheckKind(text string) error {
	if slices.Contains(changelog.Layouts, changelog.Layout(text)) || text == Versioned || strings.HasPrefix(text, Versioned+":") {
		return nil
	}
	return fmt.Errorf("%q is no kind of store; choose from %v, versioned, or versioned:HISTORY", text, changelog.Layouts)
}
