package console

import (
	"context"
	"slices"
	"time"

	"github.com/millrace-io/millrace/internal/admin/diagram"
	"github.com/millrace-io/millrace/internal/admin/inspect"
	"github.com/millrace-io/millrace/internal/streams/description"
	"github.com/millrace-io/millrace/internal/streams/overview"
)

// liveNote keeps room in a box for the numbers that the page writes there.
const liveNote = "999.9k/s · lag ≥ 999.9k"

// missingNote does the same for a topic that has no numbers.
const missingNote = "does not exist"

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

// release is one description, and what changed from the one that it replaced.
type release struct {
	Build     string    `json:"build,omitempty"`
	FirstSeen time.Time `json:"firstSeen,omitzero"`
	Since     time.Time `json:"since,omitzero"`
	// Replaced is a build, if that is still kept.
	Replaced string           `json:"replaced,omitempty"`
	Changes  []diagram.Change `json:"changes,omitempty"`
}

func draw(app *inspect.Application) *drawing {
	d := &drawing{Graph: graphOf(app)}
	inputs := map[string]string{}
	for _, sub := range app.Subtopologies {
		for _, topic := range sub.RepartitionSources {
			inputs[topic], inputs[app.DescribedAs(topic)] = topic, topic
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
	for i, node := range d.Graph.Nodes {
		if node.Kind == diagram.Topic && node.Note != liveNote {
			d.Graph.Nodes[i].Note = missingNote
		}
	}
	layOut(d.Graph)
	for i, version := range app.Descriptions {
		r := release{Build: version.Build, FirstSeen: version.FirstSeen, Since: version.Since}
		if before := app.Predecessor(i); before >= 0 {
			r.Replaced, r.Changes = app.Descriptions[before].Build, diagram.Compare(app.Descriptions[before].Description, version.Description)
		}
		d.Releases = append(d.Releases, r)
	}
	return d
}

func layOut(g *diagram.Graph) {
	g.Layout()
	for i, node := range g.Nodes {
		if node.Note == liveNote || node.Note == missingNote {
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
	Readings   []reading `json:"readings"`
	Warnings   []string  `json:"warnings,omitempty"`
	Restricted bool      `json:"restricted,omitempty"`

	topics map[string]int // Indexes of nodes.
	known  map[string]inspect.Topic
}

// reading is a group's state and lag, or the sum of a topic's end offsets.
type reading struct {
	State    string `json:"state,omitempty"`
	Problems int    `json:"problems,omitempty"`
	Missing  bool   `json:"missing,omitempty"`
	// Withheld is set if ACLs hide some of it.
	Withheld bool `json:"withheld,omitempty"`
	inspect.Lags
	End int64 `json:"end"`
	inspect.Ailments
}

func readingOf(l inspect.Listing, p inspect.Progress) reading {
	return reading{State: l.State, Withheld: p.Withheld || p.Denied, Lags: p.Lags}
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
		Readings: []reading{}, topics: map[string]int{}, known: map[string]inspect.Topic{}, Restricted: groups.Restricted || topics.Restricted,
		Warnings: slices.Compact(slices.Sorted(slices.Values(slices.Concat(apps.Warnings, groups.Warnings, topics.Warnings)))),
	}
	for _, topic := range topics.Items {
		f.known[topic.Name] = topic
	}
	for _, app := range apps.Items {
		reads, writes := app.Borders()
		r := readingOf(app.Listing, app.Progress)
		r.Problems = len(app.Problems) + min(len(app.MissingOutputs), 1) + min(len(app.Unwritable), 1)
		f.connect(f.add(applicationNode, app.ID, r), reads, writes)
	}
	for _, g := range groups.Items {
		if g.Type == inspect.StreamsGroup || len(g.Inputs) == 0 && !g.Withheld && !g.Denied {
			continue
		}
		var reads []string
		for _, input := range g.Inputs {
			reads = append(reads, input.Topic)
		}
		f.connect(f.add(groupNode, g.ID, readingOf(g.Listing, g.Progress)), reads, nil)
	}
	layOut(f.Graph)
	return f, nil
}

func (f *flow) add(kind diagram.Kind, name string, r reading) int {
	f.Graph.Nodes = append(f.Graph.Nodes, diagram.Node{Kind: kind, Name: name, Note: liveNote, Group: diagram.NoGroup})
	f.Readings = append(f.Readings, r)
	return len(f.Readings) - 1
}

func (f *flow) topic(name string) int {
	// Two hidden topics need not be the same one.
	if name == description.Withheld {
		return f.add(diagram.Topic, name, reading{Withheld: true, End: inspect.Unknown})
	}
	if _, found := f.topics[name]; !found {
		topic, exists := f.known[name]
		f.topics[name] = f.add(diagram.Topic, name, reading{End: topic.End, Ailments: topic.Ailments, Missing: !exists})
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
