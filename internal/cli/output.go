package cli

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
	"unicode/utf16"

	"github.com/spf13/cobra"

	"github.com/millrace-io/millrace/internal/admin/diagram"
	"github.com/millrace-io/millrace/internal/admin/inspect"
)

// printer makes all that it prints printable, since most of it was named or
// written by other people. A failed write shows in flush.
type printer struct {
	out    *bufio.Writer
	errOut io.Writer
	json   bool
}

func newPrinter(cmd *cobra.Command, json bool) printer {
	return printer{bufio.NewWriter(cmd.OutOrStdout()), cmd.ErrOrStderr(), json}
}

func (p printer) flush() error { return p.out.Flush() }

func (p printer) line(format string, args ...any) {
	fmt.Fprintln(p.out, diagram.Printable(fmt.Sprintf(format, args...)))
}

// heading starts a section of a report.
func (p printer) heading(format string, args ...any) {
	fmt.Fprintln(p.out)
	p.line(format, args...)
}

func (p printer) notice(format string, args ...any) {
	fmt.Fprintln(p.errOut, "notice:", diagram.Printable(fmt.Sprintf(format, args...)))
}

// warn says why a list may be incomplete.
func (p printer) warn(warnings []string) {
	for _, warning := range warnings {
		p.notice("%s", warning)
	}
}

// table collects rows under a header.
type table [][]string

func newTable(header ...string) table { return table{header} }

func (t *table) add(cells ...any) {
	row := make([]string, len(cells))
	for i, cell := range cells {
		if row[i] = diagram.Printable(fmt.Sprint(cell)); row[i] == "" {
			row[i] = "-"
		}
	}
	*t = append(*t, row)
}

// table prints the rows, or if there are none, the text for that.
func (p printer) table(t table, ifEmpty string) {
	if len(t) == 1 {
		p.line("%s", ifEmpty)
		return
	}
	columns := tabwriter.NewWriter(p.out, 0, 0, 2, ' ', 0)
	for _, row := range t {
		fmt.Fprintln(columns, strings.Join(row, "\t"))
	}
	_ = columns.Flush()
}

// report prints the value if JSON was asked for, and otherwise calls text.
func (p printer) report(value any, text func()) error {
	if !p.json {
		text()
		return nil
	}
	return p.encode(value, "  ")
}

// encode also escapes the characters that JSON allows and terminals act on.
func (p printer) encode(value any, indent string) error {
	var encoded strings.Builder
	encoder := json.NewEncoder(&encoded)
	encoder.SetIndent("", indent)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		return err
	}
	for _, r := range encoded.String() {
		if r == '\n' || strconv.IsGraphic(r) {
			_, _ = p.out.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(p.out, `\u%04x`, unit)
		}
	}
	return nil
}

// known leaves out the -1 that stands for an unknown number.
func known[N int32 | int64](n N) string {
	if n < 0 {
		return ""
	}
	return strconv.FormatInt(int64(n), 10)
}

// lagText tells a lag of which some partitions are unknown from one that is whole.
func lagText(l inspect.Lags) string {
	switch {
	case l.Lag != inspect.Unknown:
		return known(l.Lag)
	case l.KnownLag > 0:
		return ">=" + known(l.KnownLag)
	default:
		return "unknown"
	}
}

// notAllowed stands for what ACLs hide.
const notAllowed = "not allowed to see"

func progressText(p inspect.Progress) string {
	if p.Denied || p.Withheld && p.KnownLag == 0 {
		return notAllowed
	}
	return lagText(p.Lags)
}

// ifNone is what to say of a list without items, which need not mean that there are none.
func ifNone[T any](list inspect.List[T], noun, none string) string {
	switch {
	case len(list.Warnings) > 0:
		return "No " + noun + " could be read."
	case list.Restricted:
		return "You are " + notAllowed + " any " + noun + " that there may be."
	default:
		return none
	}
}

func count[N int | int16 | int32 | int64](n N, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", n, noun)
}

func byteSize(n int64) string {
	if n < 0 {
		return ""
	}
	size, units := float64(n), []string{"B", "KiB", "MiB", "GiB", "TiB"}
	if n < 1024 {
		return fmt.Sprintf("%d B", n)
	}
	for size >= 1024 && len(units) > 1 {
		size, units = size/1024, units[1:]
	}
	return fmt.Sprintf("%.1f %s", size, units[0])
}

func idList(ids []int32) string {
	return strings.ReplaceAll(strings.Trim(fmt.Sprint(ids), "[]"), " ", ",")
}

func clock(t time.Time) string { return t.Local().Format(time.DateTime) }
