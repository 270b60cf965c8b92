package diagram

import (
	"fmt"
	"html"
	"strings"
	"unicode"
)

// look is how one kind of node is drawn.
type look struct {
	fill, stroke string
	// radius rounds the corners in SVG.
	radius                    float64
	dot                       string
	mermaidOpen, mermaidClose string
}

func lookOf(kind Kind) look {
	const rounded = `shape=box, style="filled,rounded"`
	switch kind {
	case Topic, Pattern:
		return look{"#e3f0fc", "#2f6fb0", 2, "shape=box, style=filled", "[[", "]]"}
	case Source, Sink:
		return look{"#e6f5ec", "#2e8555", 20, rounded, "([", "])"}
	case Store:
		return look{"#fdf3dc", "#a8741a", 2, "shape=cylinder, style=filled", "[(", ")]"}
	case Missing:
		return look{"#fdeaea", "#c0392b", 7, `shape=box, style="filled,dashed"`, "{{", "}}"}
	default:
		return look{"#ffffff", "#66707c", 7, rounded, "(", ")"}
	}
}

// DOT returns the graph in Graphviz's language.
func (g *Graph) DOT() string {
	// Graphviz reads both its own escapes and HTML's entities in a label, and has
	// a limit on the length of one quoted string.
	escaper := strings.NewReplacer(`\`, `\\`, `"`, `\"`, "&", "&amp;")
	quote := func(text string) string {
		const longest = 2000
		var parts []string
		for runes := []rune(Printable(text)); len(parts) == 0 || len(runes) > 0; {
			n := min(len(runes), longest)
			parts, runes = append(parts, `"`+escaper.Replace(string(runes[:n]))+`"`), runes[n:]
		}
		return strings.Join(parts, " + ")
	}
	var out strings.Builder
	out.WriteString("digraph topology {\n  graph [fontname=Helvetica, fontsize=11, labeljust=l, style=rounded, color=\"#aab2bd\"];\n")
	out.WriteString("  node [fontname=Helvetica, fontsize=11];\n  edge [color=\"#66707c\"];\n")
	for group, members := range g.members() {
		indent := "  "
		if group < len(g.Groups) {
			fmt.Fprintf(&out, "  subgraph cluster_%d {\n    label=%s;\n", group, quote(g.Groups[group].Label))
			indent = "    "
		}
		for _, i := range members {
			look := lookOf(g.Nodes[i].Kind)
			fmt.Fprintf(&out, "%sn%d [label=%s, %s, fillcolor=%q, color=%q];\n", indent, i, quote(g.Nodes[i].Name), look.dot, look.fill, look.stroke)
		}
		if group < len(g.Groups) {
			out.WriteString("  }\n")
		}
	}
	for _, edge := range g.Edges {
		style := ""
		if edge.State {
			style = " [style=dashed, arrowhead=none]"
		}
		fmt.Fprintf(&out, "  n%d -> n%d%s;\n", edge.From, edge.To, style)
	}
	out.WriteString("}\n")
	return out.String()
}

// Mermaid returns the graph as a flowchart.
func (g *Graph) Mermaid() string {
	var out strings.Builder
	out.WriteString("flowchart TB\n")
	for group, members := range g.members() {
		indent := "  "
		if group < len(g.Groups) {
			fmt.Fprintf(&out, "  subgraph g%d[%s]\n", group, mermaidLabel(g.Groups[group].Label))
			indent = "    "
		}
		for _, i := range members {
			look := lookOf(g.Nodes[i].Kind)
			fmt.Fprintf(&out, "%sn%d%s%s%s\n", indent, i, look.mermaidOpen, mermaidLabel(g.Nodes[i].Name), look.mermaidClose)
		}
		if group < len(g.Groups) {
			out.WriteString("  end\n")
		}
	}
	for _, edge := range g.Edges {
		arrow := "-->"
		if edge.State {
			arrow = "-.-"
		}
		fmt.Fprintf(&out, "  n%d %s n%d\n", edge.From, arrow, edge.To)
	}
	return out.String()
}

// mermaidLabel keeps only what is known to be plain, since Mermaid finds HTML,
// Markdown, icons, formulas and directives even between quotes. Punctuation is
// plain after a letter, where it can start neither a list nor emphasis.
func mermaidLabel(text string) string {
	if text == "" {
		return `" "`
	}
	var out strings.Builder
	var previous rune
	for i, r := range Printable(text) {
		plain := unicode.IsLetter(r) || unicode.IsDigit(r)
		switch r {
		case '-', '.', '_':
			plain = unicode.IsLetter(previous) || unicode.IsDigit(previous)
		case ' ':
			// "direction TB" is a statement wherever it stands.
			plain = i > 0 && unicode.IsLetter(previous) && !strings.HasSuffix(out.String(), "direction")
		}
		if previous = r; plain {
			out.WriteRune(r)
		} else {
			fmt.Fprintf(&out, "#%d;", r)
		}
	}
	return `"` + out.String() + `"`
}

// SVG lays the graph out and returns it as an image that needs nothing else.
func (g *Graph) SVG() string {
	g.Layout()
	escape := func(text string) string { return html.EscapeString(Printable(text)) }
	var out strings.Builder
	fmt.Fprintf(&out, `<svg xmlns="http://www.w3.org/2000/svg" width="%.0f" height="%.0f" viewBox="0 0 %.0[1]f %.0[2]f" `+
		`font-family="Menlo, Consolas, 'DejaVu Sans Mono', monospace" font-size="12" fill="#1c2430" xml:space="preserve">
<defs><marker id="arrow" viewBox="0 0 8 8" refX="8" refY="4" markerWidth="6" markerHeight="6" orient="auto"><path d="M0 0L8 4L0 8z" fill="#66707c"/></marker></defs>
<rect width="100%%" height="100%%" fill="#ffffff"/>
`, g.Width, g.Height)
	rect := func(box Box, radius float64, fill, stroke string) {
		fmt.Fprintf(&out, `<rect x="%.1f" y="%.1f" width="%.1f" height="%.1f" rx="%g" fill=%q stroke=%q/>`, box.X, box.Y, box.W, box.H, radius, fill, stroke)
	}
	for _, group := range g.Groups {
		rect(group.Box, 10, "#f6f7f9", "#cfd5dd")
		fmt.Fprintf(&out, `<text x="%.1f" y="%.1f" fill="#566070">%s</text>`+"\n", group.X+labelInset, group.Y+20, escape(group.Label))
	}
	for _, edge := range g.Edges {
		style := `stroke="#66707c" marker-end="url(#arrow)"`
		if edge.State {
			style = `stroke="#a8741a" stroke-dasharray="4 3"`
		}
		fmt.Fprintf(&out, `<path d=%q fill="none" stroke-width="1.3" %s/>`+"\n", edge.Path, style)
	}
	for _, node := range g.Nodes {
		look, middle := lookOf(node.Kind), node.X+node.W/2
		fmt.Fprintf(&out, `<g text-anchor="middle"><title>%s</title>`, escape(node.Name))
		rect(node.Box, look.radius, look.fill, look.stroke)
		baseline := node.Y + nodePadding + LineHeight - 4
		if node.Note != "" {
			fmt.Fprintf(&out, `<text x="%.1f" y="%.1f" font-size="10" fill=%q>%s</text>`, middle, baseline, look.stroke, escape(node.Note))
			baseline += LineHeight - 1
		}
		for i, line := range node.Lines {
			fmt.Fprintf(&out, `<text x="%.1f" y="%.1f">%s</text>`, middle, baseline+float64(i)*LineHeight, escape(line))
		}
		out.WriteString("</g>\n")
	}
	out.WriteString("</svg>\n")
	return out.String()
}
