package cli

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/millrace-io/millrace/internal/admin/diagram"
	"github.com/millrace-io/millrace/internal/admin/inspect"
	"github.com/millrace-io/millrace/internal/streams/overview"
	"github.com/millrace-io/millrace/internal/streams/topology"
	"github.com/millrace-io/millrace/topologystore"
)

var topologyFormats = []string{"text", "mermaid", "dot", "svg"}

func streamsTopologyCommand(f *clientFlags) *cobra.Command {
	var format, version string
	cmd := f.forApplication(&cobra.Command{
		Use:   "topology APP",
		Short: "Print or draw an application's topology",
		Long: `Print or draw an application's topics, processors and stores. If it has sent no
description, as before Kafka Streams 4.4, its subtopologies and their topics are
shown instead.`,
		Example: `  millrace streams topology orders
  millrace streams topology orders --format svg > orders.svg
  millrace streams topology orders --format dot | dot -Tpng > orders.png`,
		PreRunE: func(*cobra.Command, []string) error {
			if !slices.Contains(topologyFormats, format) {
				return fmt.Errorf("there is no format %q; choose from %s", format, strings.Join(topologyFormats, ", "))
			}
			return nil
		},
	}, func(s *session, app *inspect.Application) error {
		described := app.Description
		if version != "" {
			i, err := findDescription(app, version)
			if err != nil {
				return err
			}
			described = app.Descriptions[i].Description
		}
		if described == nil {
			s.notice("%s has sent no description, so its processors are not shown; "+
				"that takes Kafka Streams 4.4 with topology.description.push.enabled, and a broker that stores descriptions", app.ID)
		}
		text := draw(described, app.Subtopologies, format)
		return s.report(struct {
			Application string                     `json:"application"`
			Description *topologystore.Description `json:"description"`
			Format      string                     `json:"format"`
			Text        string                     `json:"text"`
		}{app.ID, described, format, text}, func() { fmt.Fprint(s.out, text) })
	})
	cmd.Flags().StringVar(&format, "format", "text", "the `format`: "+strings.Join(topologyFormats, ", "))
	cmd.Flags().StringVar(&version, "version", "", "an earlier build, by the start of its `id` from streams diff")
	_ = cmd.RegisterFlagCompletionFunc("format", cobra.FixedCompletions(topologyFormats, cobra.ShellCompDirectiveNoFileComp))
	return cmd
}

func draw(described *topologystore.Description, subtopologies []overview.Subtopology, format string) string {
	var graph *diagram.Graph
	var text string
	if described != nil {
		graph, text = diagram.FromDescription(described), diagram.Text(described)
	} else {
		outline := overview.Outline(subtopologies)
		graph, text = diagram.FromTopology(outline, nil), diagram.TopologyText(outline)
	}
	switch format {
	case "mermaid":
		return graph.Mermaid()
	case "dot":
		return graph.DOT()
	case "svg":
		return graph.SVG()
	default:
		return text
	}
}

func findDescription(app *inspect.Application, prefix string) (int, error) {
	var hashes []string
	var matches []int
	for i, d := range app.Descriptions {
		if hashes = append(hashes, d.Build); strings.HasPrefix(d.Hash, prefix) || strings.HasPrefix(d.Build, prefix) {
			matches = append(matches, i)
		}
	}
	if len(matches) != 1 {
		return 0, fmt.Errorf("%q names %s of %q; choose from %q", prefix, count(len(matches), "description"), app.ID, hashes)
	}
	return matches[0], nil
}

func short(hash string) string { return topology.Version(hash).Short() }

// difference is what streams diff reports. From and To are hashes in History.
type difference struct {
	Application string           `json:"application"`
	History     []release        `json:"history"`
	From        string           `json:"from,omitempty"`
	To          string           `json:"to,omitempty"`
	Changes     []diagram.Change `json:"changes"`
	// Topics is the last change to sources and internal topics, if there was one.
	Topics  *topicChanges     `json:"topics,omitempty"`
	Refusal *overview.Refusal `json:"refusal,omitempty"`
	// Refused compares the refused build's topics with those of the last that ran. It sent no processors.
	Refused *refusedBuild `json:"refused,omitempty"`
}

type refusedBuild struct {
	Build   string            `json:"build"`
	Against string            `json:"against"`
	Changes []topology.Change `json:"changes"`
}

type release struct {
	Hash      string    `json:"hash"`
	FirstSeen time.Time `json:"firstSeen"`
	Build     string    `json:"build"`
}

type topicChanges struct {
	FirstSeen time.Time         `json:"firstSeen"`
	Changes   []topology.Change `json:"changes"`
}

func streamsDiffCommand(f *clientFlags) *cobra.Command {
	var from, to string
	var renamings bool
	cmd := f.forApplication(&cobra.Command{
		Use:   "diff APP",
		Short: "Show what an application's last release changed",
		Long: `Compare an application's current description with the one it replaced, or any two of
the last ten. Nodes that the DSL merely renumbered are counted, not listed. The
last change to its topics follows. Apache Kafka keeps no history to compare.`,
		Example: "  millrace streams diff orders\n  millrace streams diff orders --from 3fa9 --to 77c0",
	}, func(s *session, app *inspect.Application) error {
		onlyRefused := to != "" && app.Refusal != nil && strings.HasPrefix(app.Refusal.Version, to)
		if onlyRefused {
			to = ""
		}
		d, err := compareReleases(app, from, to)
		if err == nil && app.Refusal != nil && to == "" {
			d.Refused, err = compareRefused(s, app, from)
		}
		if err != nil {
			return err
		}
		return s.report(d, func() {
			if !onlyRefused {
				d.print(s.printer, renamings)
			}
			if r := d.Refused; r != nil {
				s.heading("From %s to the refused build %s, of which only the topics are known:", r.Against, r.Build)
				printTopicChanges(s.printer, r.Changes)
			}
			printRefusal(s.printer, app)
		})
	})
	cmd.Flags().StringVar(&from, "from", "", "the older build, by the start of its `id` (default: the one that --to replaced)")
	cmd.Flags().StringVar(&to, "to", "", "the newer build, by the start of its `id` (default: the current one)")
	cmd.Flags().BoolVar(&renamings, "renumbered", false, "list the nodes that were only renumbered")
	return cmd
}

// compareRefused starts from the last topology that ran, unless from names another.
func compareRefused(s *session, app *inspect.Application, from string) (*refusedBuild, error) {
	state, err := s.inspector.Operations(s.ctx, app)
	if err != nil || state.Refused == nil || len(state.Runs) == 0 {
		return nil, err
	}
	older := state.Runs[len(state.Runs)-1].Topology
	for _, run := range state.Runs {
		if version, _, _ := strings.Cut(from, "."); from != "" && strings.HasPrefix(string(run.Topology.Version()), version) {
			older = run.Topology
		}
	}
	return &refusedBuild{state.Refused.Version().Short(), older.Version().Short(), topology.Compare(older, state.Refused).Changes}, nil
}

func compareReleases(app *inspect.Application, from, to string) (d *difference, err error) {
	if !app.Detailed {
		return nil, fmt.Errorf("only Millrace keeps the earlier topologies of %q; here, save the output of `millrace streams topology` for each release", app.ID)
	}
	d = &difference{Application: app.ID, History: []release{}, Changes: []diagram.Change{}, Refusal: app.Refusal}
	for _, described := range app.Descriptions {
		d.History = append(d.History, release{described.Hash, described.FirstSeen, described.Build})
	}
	newer := len(app.Descriptions) - 1
	if to != "" {
		if newer, err = findDescription(app, to); err != nil {
			return nil, err
		}
	}
	older := app.Predecessor(newer)
	if from != "" {
		if older, err = findDescription(app, from); err != nil {
			return nil, err
		}
	}
	if older >= 0 {
		before, after := app.Descriptions[older], app.Descriptions[newer]
		d.From, d.To, d.Changes = before.Hash, after.Hash, append(d.Changes, diagram.Compare(before.Description, after.Description)...)
	}
	if n := len(app.Versions); n > 1 && from == "" && to == "" {
		d.Topics = &topicChanges{app.Versions[n-1].FirstSeen, app.Versions[n-1].Changes}
	}
	return d, nil
}

func (d *difference) print(p printer, renamings bool) {
	rows := newTable("BUILD", "FIRST SEEN")
	builds := map[string]string{}
	for _, r := range d.History {
		if builds[r.Hash] = r.Build; r.Hash != "" {
			rows.add(r.Build, clock(r.FirstSeen))
		}
	}
	p.table(rows, "The broker holds no history of its descriptions.")
	switch {
	case d.From != "":
		p.heading("From %s to %s:", builds[d.From], builds[d.To])
	case len(rows) > 1:
		p.heading("There is no earlier description to compare with.")
	}
	signs := map[diagram.ChangeKind]string{diagram.Added: "+", diagram.Removed: "-", diagram.Changed: "~", diagram.Renamed: "="}
	renamed := 0
	for _, change := range d.Changes {
		if change.Kind == diagram.Renamed && !renamings {
			renamed++
		} else {
			p.line("  %s %s", signs[change.Kind], change.Text)
		}
	}
	if renamed > 0 {
		p.line("  = %s renumbered", count(renamed, "node"))
	} else if d.From != "" && len(d.Changes) == 0 {
		p.line("  no node differs")
	}
	if d.Topics == nil {
		return
	}
	p.heading("Its topics last changed in the version first seen at %s:", clock(d.Topics.FirstSeen))
	printTopicChanges(p, d.Topics.Changes)
}

func printTopicChanges(p printer, changes []topology.Change) {
	for _, change := range changes {
		if change.Unsafe {
			p.line("  ! %s (cannot roll out while the older version runs)", change.Text)
		} else {
			p.line("  ~ %s", change.Text)
		}
	}
}
