package console

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/millrace-io/millrace/internal/admin/diagram"
	"github.com/millrace-io/millrace/internal/admin/inspect"
	"github.com/millrace-io/millrace/internal/streams/overview"
)

// liveNote keeps room in a box for the numbers that the page writes there.
const liveNote = "999.9k/s · lag 999.9k"

// The kinds of node that only the data flow has.
const (
	applicationNode diagram.Kind = "application"
	groupNode       diagram.Kind = "group"
)

// drawing is an application's topology, laid out, and how it came to be.
type drawing struct {
	Graph    *diagram.Graph `json:"graph"`
	Releases []release      `json:"releases,omitempty"`
}

// release is one description, and what changed since the one before it.
type release struct {
	Hash      string           `json:"hash,omitempty"`
	Build     string           `json:"build,omitempty"`
	FirstSeen time.Time        `json:"firstSeen,omitzero"`
	Changes   []diagram.Change `json:"changes,omitempty"`
}

func draw(app *inspect.Application) *drawing {
	d := &drawing{Graph: graphOf(app)}
	inputs := map[string]string{}
	for _, sub := range app.Subtopologies {
		for _, topic := range sub.RepartitionSources {
			inputs[topic], inputs[describedAs(app, topic)] = topic, topic
		}
		for _, topic := range sub.Sources {
			inputs[topic] = topic
		}
	}
	for i, node := range d.Graph.Nodes {
		if topic, isInput := inputs[node.Name]; isInput && node.Kind == diagram.Topic {
			d.Graph.Nodes[i].Name, d.Graph.Nodes[i].Note = topic, liveNote
		}
	}
	layOut(d.Graph)
	for i, version := range app.Descriptions {
		r := release{Hash: version.Hash, Build: version.Build, FirstSeen: version.FirstSeen}
		if i > 0 {
			r.Changes = diagram.Compare(app.Descriptions[i-1].Description, version.Description)
		}
		d.Releases = append(d.Releases, r)
	}
	return d
}

// describedAs drops the application's prefix from an internal topic, as the client
// does in a description.
func describedAs(app *inspect.Application, topic string) string {
	return strings.TrimPrefix(topic, app.ID+"-")
}

func layOut(g *diagram.Graph) {
	g.Layout()
	for i, node := range g.Nodes {
		if node.Note == liveNote {
			g.Nodes[i].Note = string(node.Kind)
		}
	}
}

func graphOf(app *inspect.Application) *diagram.Graph {
	if app.Description != nil {
		return diagram.FromDescription(app.Description)
	}
	return diagram.FromTopology(overview.Outline(app.Subtopologies), nil)
}

// flow is how applications and other groups feed each other through topics.
type flow struct {
	Graph *diagram.Graph `json:"graph"`
	// Readings has an entry for each of the graph's nodes.
	Readings []reading `json:"readings"`
	Warnings []string  `json:"warnings,omitempty"`

	topics map[string]int // Indexes of nodes.
	ends   map[string]int64
}

// reading is a group's state and lag, or the sum of a topic's end offsets.
type reading struct {
	State    string `json:"state,omitempty"`
	Problems int    `json:"problems,omitempty"`
	Missing  bool   `json:"missing,omitempty"`
	Lag      int64  `json:"lag"`
	End      int64  `json:"end"`
}

func readFlow(ctx context.Context, in *inspect.Inspector) (*flow, error) {
	apps, err := in.Applications(ctx)
	if err != nil {
		return nil, err
	}
	groups, err := in.Groups(ctx)
	if err != nil {
		return nil, err
	}
	topics, err := in.Topics(ctx)
	if err != nil {
		return nil, err
	}
	f := &flow{
		Graph:    &diagram.Graph{Nodes: []diagram.Node{}, Edges: []diagram.Edge{}, Groups: []diagram.Group{}},
		Readings: []reading{}, topics: map[string]int{}, ends: map[string]int64{},
		Warnings: slices.Compact(slices.Sorted(slices.Values(slices.Concat(apps.Warnings, groups.Warnings, topics.Warnings)))),
	}
	for _, topic := range topics.Items {
		f.ends[topic.Name] = topic.End
	}
	for _, app := range apps.Items {
		reads, writes := borders(&app)
		f.connect(f.add(applicationNode, app.ID, reading{State: app.State, Problems: len(app.Problems), Lag: app.Lag}), reads, writes)
	}
	for _, g := range groups.Items {
		if g.Type == inspect.StreamsGroup || len(g.Inputs) == 0 {
			continue
		}
		var reads []string
		for _, input := range g.Inputs {
			reads = append(reads, input.Topic)
		}
		f.connect(f.add(groupNode, g.ID, reading{State: g.State, Lag: g.Lag}), reads, nil)
	}
	layOut(f.Graph)
	return f, nil
}

// borders returns the topics that lead into and out of an application. Only a
// description tells what it writes, and what its global stores read.
func borders(app *inspect.Application) (reads, writes []string) {
	internal := map[string]bool{"": true}
	for _, sub := range app.Subtopologies {
		reads = append(reads, sub.Sources...)
		for _, topic := range sub.RepartitionSources {
			internal[topic], internal[describedAs(app, topic)] = true, true
		}
	}
	if d := app.Description; d != nil {
		for _, sub := range d.Subtopologies {
			for _, node := range sub.Nodes {
				if !internal[node.SinkTopic] {
					writes = append(writes, node.SinkTopic)
				}
			}
		}
		for _, global := range d.GlobalStores {
			reads = append(reads, global.Source.SourceTopics...)
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(reads))), slices.Compact(slices.Sorted(slices.Values(writes)))
}

func (f *flow) add(kind diagram.Kind, name string, r reading) int {
	f.Graph.Nodes = append(f.Graph.Nodes, diagram.Node{Kind: kind, Name: name, Note: liveNote, Group: diagram.NoGroup})
	f.Readings = append(f.Readings, r)
	return len(f.Readings) - 1
}

func (f *flow) topic(name string) int {
	if _, found := f.topics[name]; !found {
		end, exists := f.ends[name]
		f.topics[name] = f.add(diagram.Topic, name, reading{End: end, Missing: !exists})
	}
	return f.topics[name]
}

func (f *flow) connect(node int, reads, writes []string) {
	for _, name := range reads {
		f.Graph.Edges = append(f.Graph.Edges, diagram.Edge{From: f.topic(name), To: node})
	}
	for _, name := range writes {
		f.Graph.Edges = append(f.Graph.Edges, diagram.Edge{From: node, To: f.topic(name)})
	}
}
