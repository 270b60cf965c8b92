package cli

import (
	"github.com/spf13/cobra"

	"github.com/millrace-io/millrace/internal/admin/action"
)

func streamsOrphansCommand(f *clientFlags) *cobra.Command {
	return &cobra.Command{
		Use:   "orphans",
		Short: "List internal topics that no current topology uses",
		Long: `List the changelog and repartition topics that no current topology uses: those of
earlier versions, and others that are named like one. It deletes nothing.

An application on the classic protocol tells the broker no topology, so topics
that start with such a group's id are left out. One that has been stopped for so
long that its group has expired cannot be told from one that is gone.`,
		Example: "  millrace streams orphans",
		Args:    arguments(""),
		RunE: f.run(func(s *session, _ []string) error {
			orphans, unsure, err := action.FindOrphans(s.ctx, s.cluster())
			if err != nil {
				return err
			}
			if unsure > 0 {
				s.notice("left out %s that a group with no topology may use", count(unsure, "topic"))
			}
			rows := newTable("TOPIC", "APPLICATION", "SIZE", "EVIDENCE")
			for _, o := range orphans {
				evidence := "only its name"
				if o.Recorded {
					evidence = "an earlier topology had it"
				}
				rows.add(o.Topic, o.Application, byteSize(o.Bytes), evidence)
			}
			return s.report(orphans, func() { s.table(rows, "There are no orphans.") })
		}),
	}
}
