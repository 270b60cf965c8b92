package console

import (
	"maps"
	"net/http"
	"slices"

	"github.com/millrace-io/millrace/internal/admin/inspect"
	"github.com/millrace-io/millrace/internal/auth"
	"github.com/millrace-io/millrace/internal/metrics"
)

// metrics covers only the groups that this node coordinates, so that sums over a
// cluster count each once.
func (s *Server) metrics(w http.ResponseWriter, r *http.Request, caller auth.Caller) {
	var page metrics.Page
	s.cfg.Metrics(r.Context(), caller, &page)
	if in, err := s.cfg.Inspector(caller); err == nil {
		groups, err := in.Groups(r.Context(), s.cfg.NodeID)
		failures := len(groups.Warnings)
		if err != nil {
			failures++
		}
		page.Gauge("millrace_group_scrape_failures", "Reads that failed in this scrape, leaving groups or lags out.")(float64(failures))
		writeGroups(&page, groups.Items)
	}
	w.Header().Set("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
	_ = page.WriteText(w) // A scraper that has left needs no answer.
}

func writeGroups(page *metrics.Page, groups []inspect.Group) {
	byState := map[[2]string]float64{}
	for _, g := range groups {
		byState[[2]string{g.Type, g.State}]++
	}
	count := page.Gauge("millrace_groups", "Groups that this node coordinates.")
	for _, key := range slices.SortedFunc(maps.Keys(byState), func(a, b [2]string) int { return slices.Compare(a[:], b[:]) }) {
		count(byState[key], "type", key[0], "state", key[1])
	}
	state := page.Gauge("millrace_group_state", "1 for the state that a group is in.")
	for _, g := range groups {
		state(1, "group", g.ID, "type", g.Type, "state", g.State)
	}
	members := page.Gauge("millrace_group_members", "A group's members.")
	for _, g := range groups {
		if !g.Denied {
			members(float64(len(g.Members)), "group", g.ID, "type", g.Type)
		}
	}
	lag := page.Gauge("millrace_group_lag_records", "Offsets of a topic beyond a group's commits.")
	unknown := page.Gauge("millrace_group_lag_unknown_partitions", "Partitions that a group's lag leaves out, as for want of a commit.")
	for _, g := range groups {
		for _, input := range g.Inputs {
			labels := []string{"group", g.ID, "type", g.Type, "topic", input.Topic}
			if unknown(float64(input.UnknownLags), labels...); input.End != inspect.Unknown && (input.UnknownLags == 0 || hasCommit(input)) {
				lag(float64(input.KnownLag), labels...)
			}
		}
	}
}

func hasCommit(input inspect.Input) bool {
	return slices.ContainsFunc(input.Partitions, func(at inspect.Position) bool { return at.Committed >= 0 && at.Lag >= 0 })
}
