package cli

import (
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/millrace-io/millrace/internal/admin/inspect"
)

func groupCommand() *cobra.Command {
	return clientGroup("group", "Look at consumer groups of every type", groupListCommand, groupDescribeCommand)
}

// groupNames lists the groups of one type, or given "", of all.
func groupNames(groupType string) func(*session) ([]string, error) {
	return func(s *session) (names []string, err error) {
		list, err := s.inspector.Listings(s.ctx)
		for _, group := range list.Items {
			if groupType == "" || group.Type == groupType {
				names = append(names, group.ID)
			}
		}
		return names, err
	}
}

func groupListCommand(f *clientFlags) *cobra.Command {
	return &cobra.Command{
		Use:     "list",
		Short:   "List groups with their state and lag",
		Example: "  millrace group list",
		Args:    arguments(""),
		RunE: f.run(func(s *session, _ []string) error {
			list, err := s.inspector.Groups(s.ctx)
			if err != nil {
				return err
			}
			s.warn(list.Warnings)
			rows := newTable("GROUP", "TYPE", "STATE", "MEMBERS", "LAG")
			for _, g := range list.Items {
				rows.add(g.ID, g.Type, g.State, unlessDenied(g.Progress, len(g.Members)), progressText(g.Progress))
			}
			return s.report(list.Items, func() { s.table(rows, ifNone(list, "groups", "There are no groups.")) })
		}),
	}
}

func groupDescribeCommand(f *clientFlags) *cobra.Command {
	return &cobra.Command{
		Use:               "describe GROUP",
		Short:             "Show a group's members, and its lag in each partition",
		Example:           "  millrace group describe billing",
		Args:              arguments("GROUP"),
		ValidArgsFunction: f.complete(groupNames(""), false),
		RunE: f.run(func(s *session, args []string) error {
			g, err := s.inspector.Group(s.ctx, args[0])
			if err != nil {
				return err
			}
			s.warn(g.Warnings)
			return s.report(g, func() { printGroup(s.printer, g) })
		}),
	}
}

func printGroup(p printer, g *inspect.Group) {
	p.line("Group %s (%s) is %s, with %s. Broker %d coordinates it.", g.ID, g.Type, g.State, count(len(g.Members), "member"), g.Coordinator)
	if len(g.Members) > 0 {
		p.line("")
		rows := newTable("MEMBER", "CLIENT", "HOST", "ASSIGNMENT", "SOFTWARE")
		for _, m := range g.Members {
			var assigned []string
			for _, topic := range slices.Sorted(maps.Keys(m.Assignment)) {
				assigned = append(assigned, topic+":"+idList(slices.Sorted(slices.Values(m.Assignment[topic]))))
			}
			rows.add(m.ID, m.ClientID, m.Host, strings.Join(assigned, " "), m.Software)
		}
		p.table(rows, "")
	}
	p.line("")
	rows := newTable("TOPIC", "PARTITION", "COMMITTED", "END", "LAG", "MEMBER", "NOTE")
	for _, input := range g.Inputs {
		for _, at := range input.Partitions {
			rows.add(input.Topic, at.Partition, known(at.Committed), known(at.End), known(at.Lag), at.Member, at.Note)
		}
	}
	if !g.Withheld || len(g.Inputs) > 0 {
		p.table(rows, "It has no partitions and no committed offsets.")
	}
	if g.Withheld {
		p.line("It reads topics that you are %s.", notAllowed)
	}
}

func unlessDenied(p inspect.Progress, n int) string {
	if p.Denied {
		return ""
	}
	return strconv.Itoa(n)
}
