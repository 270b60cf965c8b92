package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/admin/diagram"
	"github.com/millrace-io/millrace/internal/admin/inspect"
	"github.com/millrace-io/millrace/internal/cluster/peer"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

const drainPoll = 500 * time.Millisecond

func clusterDrainCommand(f *clientFlags) *cobra.Command {
	var cancel bool
	cmd := &cobra.Command{
		Use:   "drain ID",
		Short: "Empty a broker, and unregister it",
		Long: `Move every replica off a broker, running or not, and then unregister it. The controller
does the moving, so it goes on if this command is interrupted; run it again to finish.`,
		Example: "  millrace cluster drain 4",
		Args:    arguments("ID"),
		RunE: f.run(func(s *session, args []string) error {
			number, err := strconv.ParseInt(args[0], 10, 32)
			if err != nil {
				return fmt.Errorf("%q is not a broker's id; see millrace cluster status", args[0])
			}
			id := int32(number)
			if !cancel {
				return s.drain(id)
			}
			status, err := s.inspector.Balance(s.ctx, &peer.BalanceRequest{Keep: &id})
			if err != nil {
				return err
			}
			return s.report(status, func() { s.line("Broker %d takes replicas again. If it was unregistered, restart it.", id) })
		}),
	}
	cmd.Flags().BoolVar(&cancel, "cancel", false, "let the broker take replicas again")
	return cmd
}

func (s *session) drain(id int32) error {
	ctx := s.cmd.Context()
	status, err := s.inspector.Balance(s.ctx, &peer.BalanceRequest{Drain: &id})
	if err != nil {
		return err
	}
	for said, heard := "", time.Now(); ; {
		i := slices.IndexFunc(status.Draining, func(l peer.Leaving) bool { return l.Broker == id })
		if i < 0 || status.Draining[i].Replicas == 0 {
			break
		}
		if progress := drainProgress(status, status.Draining[i]); progress != said {
			said = progress
			fmt.Fprintln(s.errOut, diagram.Printable(progress))
		}
		select {
		case <-time.After(drainPoll):
		case <-ctx.Done():
			return fmt.Errorf("interrupted; broker %d is still being drained. Run this again to finish, or with --cancel", id)
		}
		// The controller may be changing.
		if next, err := s.inspector.Balance(ctx, &peer.BalanceRequest{}); err == nil {
			status, heard = next, time.Now()
		} else if time.Since(heard) > s.timeout {
			return err
		}
	}

	ctx, cancel := context.WithTimeout(ctx, s.timeout)
	defer cancel()
	// An empty broker that was told to stay meanwhile is left registered.
	if slices.ContainsFunc(status.Draining, func(l peer.Leaving) bool { return l.Broker == id }) {
		resp, err := (&kmsg.UnregisterBrokerRequest{BrokerID: id}).RequestWith(ctx, s.client)
		if err == nil {
			err = protocol.FromWire(resp.ErrorCode, resp.ErrorMessage)
		}
		if err != nil && !errors.Is(err, kerr.BrokerIDNotRegistered) {
			return err
		}
	}
	c, err := s.inspector.Cluster(ctx)
	if err != nil {
		return err
	}
	if !slices.ContainsFunc(status.Draining, func(l peer.Leaving) bool { return l.Broker == id }) && slices.ContainsFunc(c.Brokers, func(b inspect.Broker) bool { return b.ID == id }) {
		return fmt.Errorf("someone has cancelled the drain of broker %d", id)
	}
	voter := c.Quorum != nil && slices.ContainsFunc(c.Quorum.Members, func(m inspect.QuorumMember) bool { return m.ID == id && m.Voter })
	return s.report(map[string]any{"broker": id, "voter": voter}, func() {
		s.line("Broker %d is empty and unregistered.", id)
		if voter {
			s.line("It is still a voter. Take it out with kafka-metadata-quorum remove-controller, and then stop it.")
		} else {
			s.line("Stop its process.")
		}
	})
}

func drainProgress(status *peer.Balance, left peer.Leaving) string {
	causes := slices.Clone(status.Stuck)
	if status.Paused {
		causes = append(causes, "balance.enable is false")
	}
	for _, move := range status.Moves {
		if move.Stall != "" && slices.Contains(move.Removing, left.Broker) && !slices.Contains(causes, move.Stall) {
			causes = append(causes, move.Stall)
		}
	}
	return strings.Join(append([]string{fmt.Sprintf("%s and %s left", count(left.Replicas, "replica"), byteSize(left.Bytes))}, causes...), "; ")
}

func clusterReleaseCommand(f *clientFlags) *cobra.Command {
	return &cobra.Command{
		Use:     "release TOPIC...",
		Short:   "Let the controller move partitions that were placed by hand",
		Example: "  millrace cluster release orders",
		Args:    cobra.MinimumNArgs(1),
		RunE: f.run(func(s *session, topics []string) error {
			status, err := s.inspector.Balance(s.ctx, &peer.BalanceRequest{Release: topics})
			if err != nil {
				return err
			}
			return s.report(status, func() { s.line("The controller now places the partitions of %s.", count(len(topics), "topic")) })
		}),
	}
}

func printBalance(p printer, b *peer.Balance) {
	if b == nil {
		return
	}
	if b.Paused {
		p.heading("Balancing, healing and draining are paused: balance.enable is false.")
	}
	for _, left := range b.Draining {
		p.heading("Broker %d is being drained, and has %s and %s left. millrace cluster drain %[1]d unregisters it once it is empty.",
			left.Broker, count(left.Replicas, "replica"), byteSize(left.Bytes))
	}
	if b.MoveCount+b.Planned > 0 {
		p.heading("Moving %s, with %d more planned (%s).", count(b.MoveCount, "partition"), b.Planned, byteSize(b.PlannedBytes))
	}
	if len(b.Moves) > 0 {
		rows := newTable("TOPIC", "PARTITION", "FROM", "TO", "REASON", "LEFT", "STALLED")
		for _, move := range b.Moves {
			rows.add(move.Topic, move.Partition, idList(move.Removing), idList(move.Adding), move.Reason, byteSize(move.BytesLeft), move.Stall)
		}
		p.table(rows, "")
	}
	p.section("Waiting", b.Waiting)
	p.section("Stuck", b.Stuck)
}
