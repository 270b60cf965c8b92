package action

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-io/millrace/internal/admin/inspect"
	"github.com/millrace-io/millrace/internal/streams/changelog"
	"github.com/millrace-io/millrace/internal/streams/overview"
	"github.com/millrace-io/millrace/internal/streams/topology"
)

// MaxHistory bounds the records that a lookup keeps.
const MaxHistory = 200

// KeyState is what a store's changelog has committed for a key.
type KeyState struct {
	Application string           `json:"application"`
	Changelog   string           `json:"changelog"`
	Layout      changelog.Layout `json:"layout"`
	// Latest is nil if the key was never written. Its value is nil once it is deleted.
	Latest *Entry `json:"latest"`
	// History is the last few records, the newest first.
	History []Entry `json:"history"`
	// Task is empty if the key's partition is not known, and Owner nil if no instance runs it.
	Task  string `json:"task,omitempty"`
	Owner *Owner `json:"owner,omitempty"`
}

// Entry is a record, with the window or the like that its key also names.
type Entry struct {
	inspect.Record
	Detail string `json:"detail,omitempty"`
}

// Owner is the thread that runs a task.
type Owner struct {
	Process  string `json:"process"`
	Host     string `json:"host"`
	Endpoint string `json:"endpoint,omitempty"`
	ClientID string `json:"clientId"`
}

// LookUp reads a whole changelog, since only all its records tell how it lays keys out.
func LookUp(ctx context.Context, cluster Cluster, app *inspect.Application, store string, key []byte, history int) (*KeyState, error) {
	topic, err := findChangelog(app, store, overview.Outline(app.Subtopologies).Changelogs())
	if err != nil {
		return nil, err
	}
	sub := app.Subtopologies[slices.IndexFunc(app.Subtopologies, func(s overview.Subtopology) bool { return slices.Contains(s.Changelogs, topic) })]
	l, err := measure(ctx, cluster, app.ID, []string{topic})
	if err != nil {
		return nil, err
	}
	part, count := whole, max(l.count(topic), 1)
	if slices.Contains(sub.Sources, topic) {
		part = processed
	}
	versioned, err := isVersioned(ctx, cluster, app, topic)
	if err != nil {
		return nil, err
	}
	// Of each layout: the matches in the partition being read, and those of the last
	// partition that the key has not moved out of.
	type trail struct {
		entries []Entry
		latest  Entry
	}
	present, found := map[changelog.Layout]*trail{}, map[changelog.Layout]*trail{}
	evidence := changelog.NewEvidence(count)
	for partition := range l.count(topic) {
		_, err := l.scanPartition(ctx, "Reading", topic, partition, part, func(r *kgo.Record) bool {
			mark := markOf(r)
			evidence.Add(partition, r.Key, r.Value, mark)
			for _, layout := range changelog.Layouts {
				if part, fits := layout.RecordKey(r.Key); !fits || !bytes.Equal(part, key) {
					continue
				} else if mark != nil {
					delete(present, layout)
					continue
				}
				t, entry := cmp.Or(present[layout], &trail{}), Entry{inspect.Show(r), layout.Detail(r.Key)}
				if t.entries = append(t.entries[max(len(t.entries)+1-history, 0):], entry); !versioned || !entry.Time.Before(t.latest.Time) {
					t.latest = entry
				}
				present[layout] = t
			}
			return true
		})
		if err != nil {
			return nil, err
		}
		for layout, t := range present {
			if found[layout] == nil || !t.latest.Time.Before(found[layout].latest.Time) {
				found[layout] = t
			}
		}
		clear(present)
	}
	state := &KeyState{Application: app.ID, Changelog: topic, Layout: changelog.KeyValue, History: []Entry{}}
	rules, partition := evidence.Rules(), int32(-1)
	if i := slices.IndexFunc(rules, func(r changelog.Rule) bool { return found[r.Layout] != nil }); i >= 0 {
		state.Layout = rules[i].Layout
	} else if len(rules) == 1 {
		state.Layout, partition = rules[0].Layout, rules[0].Hash.Partition(key, count)
	} else if i := slices.IndexFunc(changelog.Layouts, func(l changelog.Layout) bool { return found[l] != nil }); i >= 0 && len(rules) == 0 {
		state.Layout = changelog.Layouts[i]
	}
	if t := found[state.Layout]; t != nil {
		slices.Reverse(t.entries)
		state.Latest, state.History, partition = &t.latest, t.entries, t.latest.Partition
	}
	if partition >= 0 {
		state.Task, state.Owner = fmt.Sprintf("%s_%d", sub.ID, partition), ownerOf(app, sub.ID, partition)
	}
	return state, nil
}

func isVersioned(ctx context.Context, cluster Cluster, app *inspect.Application, name string) (bool, error) {
	topic, err := cluster.Inspector.Topic(ctx, name)
	if err != nil {
		return false, err
	}
	var declared topology.InternalTopic
	for _, setting := range topic.Settings {
		declared.Configs = append(declared.Configs, topology.Config{Key: setting.Name, Value: setting.Value})
	}
	_, versioned := changelog.HistoryOf(declared)
	return versioned && strings.HasPrefix(name, app.ID+"-"), nil
}

func ownerOf(app *inspect.Application, subtopology string, partition int32) *Owner {
	for _, instance := range app.Instances {
		for _, m := range instance.Members {
			if slices.ContainsFunc(m.Tasks, func(t overview.Task) bool {
				return t.Role == overview.Active && t.Subtopology == subtopology && t.Partition == partition
			}) {
				return &Owner{instance.Process, instance.Host, instance.Endpoint, m.ClientID}
			}
		}
	}
	return nil
}
