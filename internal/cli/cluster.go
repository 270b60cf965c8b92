package cli

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/millrace-io/millrace/internal/admin/inspect"
)

func clusterCommand() *cobra.Command {
	return clientGroup("cluster", "Look at the brokers, and retire one", clusterStatusCommand, clusterDrainCommand, clusterReleaseCommand)
}

func clusterStatusCommand(f *clientFlags) *cobra.Command {
	return &cobra.Command{
		Use:     "status",
		Short:   "Show the brokers, the quorum and the health of partitions",
		Example: "  millrace cluster status --bootstrap-server broker-1:9092,broker-2:9092",
		Args:    arguments(""),
		RunE: f.run(func(s *session, _ []string) error {
			c, err := s.inspector.Cluster(s.ctx)
			if err != nil {
				return err
			}
			s.warn(c.Warnings)
			return s.report(c, func() { printCluster(s.printer, c) })
		}),
	}
}

func printCluster(p printer, c *inspect.Cluster) {
	p.line("Cluster %s has %s and %s.", c.ID, count(len(c.Brokers), "broker"), count(c.Topics, "topic"))
	if c.InService < len(c.Brokers) {
		p.line("In service: %d of %d.", c.InService, len(c.Brokers))
	}
	if c.QuorumLost {
		p.line("The quorum is lost, so the health of its %s is not known.", count(c.Partitions, "partition"))
	} else {
		p.line("Of %s, %d offline and %d under-replicated.", count(c.Partitions, "partition"), c.Offline, c.UnderReplicated)
		if worse := ailments(inspect.Ailments{Unavailable: c.Unavailable, UnderMinISR: c.UnderMinISR}); worse != "" {
			p.line("Also taking no writes: %s.", worse)
		}
	}
	if c.Restricted {
		p.line("That leaves out any topics that you are %s.", notAllowed)
	}
	p.line("")
	rows := newTable("BROKER", "ADDRESS", "RACK", "STATE", "LEADERS", "REPLICAS", "SIZE", "REPAIRS", "SCRUBBED")
	for _, b := range c.Brokers {
		state := b.State
		if b.Fenced {
			state = cmp.Or(state, "UNKNOWN") + ", fenced"
		}
		repairs, scrubbed := "", ""
		if b.ClusterVersion > 0 {
			if repairs, scrubbed = fmt.Sprint(b.Repairs), "not yet"; !b.Scrubbed.IsZero() {
				scrubbed = time.Since(b.Scrubbed).Round(time.Second).String() + " ago"
			}
		}
		rows.add(b.ID, b.Address, b.Rack, state, b.Leaders, b.Replicas, byteSize(b.Bytes), repairs, scrubbed)
	}
	p.table(rows, "No broker is registered.")
	printTroubles(p, c)
	printBalance(p, c.Balance)
	if c.Quorum == nil {
		return
	}
	p.line("")
	rows = newTable("NODE", "QUORUM ROLE", "METADATA LAG")
	for _, m := range c.Quorum.Members {
		role := "observer"
		if m.ID == c.Quorum.Leader {
			role = fmt.Sprintf("leader in epoch %d", c.Quorum.Epoch)
		} else if m.Voter {
			role = "voter"
		}
		if m.Silent {
			role += ", silent"
		}
		rows.add(m.ID, role, known(m.Lag))
	}
	p.table(rows, "The quorum has no members.")
}

func ailments(a inspect.Ailments) string {
	var parts []string
	names := []string{"offline", "unavailable", "below the minimum in sync", "under-replicated"}
	for i, n := range []int{a.Offline, a.Unavailable, a.UnderMinISR, a.UnderReplicated - a.UnderMinISR} {
		if n > 0 {
			parts = append(parts, fmt.Sprintf("%d %s", n, names[i]))
		}
	}
	return strings.Join(parts, ", ")
}

func printTroubles(p printer, c *inspect.Cluster) {
	ranges := func(all []inspect.OffsetRange) string { return strings.Trim(fmt.Sprint(all), "[]") }
	rows, total, lost, upgrading := newTable("BROKER", "TOPIC", "PARTITION", "HEALTH", "UNREADABLE", "LOST", "CAUSE"), 0, false, false
	for _, b := range c.Brokers {
		total, upgrading = total+b.TroubleCount, upgrading || b.ClusterVersion == 1
		for _, t := range b.Troubles {
			rows.add(b.ID, t.Topic, t.Partition, t.Health, ranges(t.Unreadable), ranges(t.Lost), t.Cause)
			lost = lost || len(t.Lost) > 0
		}
	}
	if upgrading {
		p.heading("The cluster is at version 1, where no replica is mended, until every node has been upgraded and is running.")
	}
	if total > 0 {
		p.heading("Not serving: %s", count(total, "replica"))
		p.table(rows, "")
	}
	if lost {
		p.heading("No replica has the lost offsets. To give them up, see millrace repair.")
	}
}
