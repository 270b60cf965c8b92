package cli

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/millrace-io/millrace/internal/admin/action"
	"github.com/millrace-io/millrace/internal/admin/inspect"
)

func topicCommand() *cobra.Command {
	return clientGroup("topic", "Manage, write and read topics",
		topicListCommand, topicCreateCommand, topicDescribeCommand, topicDeleteCommand, topicProduceCommand, topicConsumeCommand)
}

func topicNames(s *session) ([]string, error) { return s.inspector.TopicNames(s.ctx) }

// partitions returns the one that was chosen, or for anyPartition, all.
func (s *session) partitions(name string, chosen int32) ([]inspect.Partition, error) {
	topic, err := s.inspector.Topic(s.ctx, name)
	switch {
	case err != nil:
		return nil, err
	case chosen == anyPartition:
		return topic.Partitions, nil
	case chosen < 0 || int(chosen) >= len(topic.Partitions):
		return nil, fmt.Errorf("topic %q has no partition %d; choose from 0 to %d", name, chosen, len(topic.Partitions)-1)
	default:
		return topic.Partitions[chosen : chosen+1], nil
	}
}

func topicListCommand(f *clientFlags) *cobra.Command {
	var all bool
	cmd := &cobra.Command{
		Use:     "list",
		Short:   "List topics",
		Example: "  millrace topic list\n  millrace topic list --all --json",
		Args:    arguments(""),
		RunE: f.run(func(s *session, _ []string) error {
			list, err := s.inspector.Topics(s.ctx)
			if err != nil {
				return err
			}
			s.warn(list.Warnings)
			topics := slices.DeleteFunc(list.Items, func(t inspect.Topic) bool { return t.Internal && !all })
			rows := newTable("TOPIC", "PARTITIONS", "REPLICAS", "RECORDS", "SIZE", "TROUBLE")
			for _, t := range topics {
				rows.add(t.Name, len(t.Partitions), t.ReplicationFactor, known(t.Records), byteSize(t.Bytes), ailments(t.Ailments))
			}
			return s.report(topics, func() {
				s.table(rows, ifNone(list, "topics", "There are no topics. Make one with `millrace topic create NAME`."))
			})
		}),
	}
	cmd.Flags().BoolVar(&all, "all", false, "include the brokers' own topics, such as __consumer_offsets")
	return cmd
}

type createdTopic struct {
	Name              string `json:"name"`
	Partitions        int32  `json:"partitions"`
	ReplicationFactor int16  `json:"replicationFactor"`
}

func topicCreateCommand(f *clientFlags) *cobra.Command {
	var partitions int32
	var replicas int16
	var settings []string
	var ifNotExists bool
	cmd := &cobra.Command{
		Use:   "create TOPIC...",
		Short: "Create topics",
		Example: `  millrace topic create orders payments --partitions 4
  millrace topic create prices --config cleanup.policy=compact --replication-factor 3`,
		Args:              arguments("TOPIC..."),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: f.run(func(s *session, names []string) error {
			configs := map[string]*string{}
			for _, setting := range settings {
				key, value, ok := strings.Cut(setting, "=")
				if !ok {
					return fmt.Errorf("--config %q is not a setting; write it as key=value", setting)
				}
				configs[key] = &value
			}
			answers, err := s.admin.CreateTopics(s.ctx, partitions, replicas, configs, sortedSet(names)...)
			if err != nil {
				return err
			}
			created := []createdTopic{}
			for _, name := range slices.Sorted(maps.Keys(answers)) {
				answer := answers[name]
				switch exists := errors.Is(answer.Err, kerr.TopicAlreadyExists); {
				case answer.Err == nil:
					created = append(created, createdTopic{answer.Topic, answer.NumPartitions, answer.ReplicationFactor})
				case !exists:
					err = errors.Join(err, fmt.Errorf("cannot create %q: %w", answer.Topic, action.WithMessage(answer.Err, answer.ErrMessage)))
				case !ifNotExists:
					err = errors.Join(err, fmt.Errorf("topic %q exists already; choose another name, or add --if-not-exists", answer.Topic))
				}
			}
			return errors.Join(err, s.report(created, func() {
				for _, t := range created {
					s.line("Created %s with %s of %s.", t.Name, count(t.Partitions, "partition"), count(t.ReplicationFactor, "replica"))
				}
			}))
		}),
	}
	flags := cmd.Flags()
	flags.Int32Var(&partitions, "partitions", -1, "the `number` of partitions, or -1 for the broker's default")
	flags.Int16Var(&replicas, "replication-factor", -1, "the `number` of copies, or -1 for the broker's default")
	flags.StringArrayVar(&settings, "config", nil, "a topic setting as `key=value`; may be repeated")
	flags.BoolVar(&ifNotExists, "if-not-exists", false, "leave a topic that exists as it is")
	return cmd
}

func topicDescribeCommand(f *clientFlags) *cobra.Command {
	var all bool
	cmd := &cobra.Command{
		Use:               "describe TOPIC",
		Short:             "Show a topic's partitions and settings",
		Example:           "  millrace topic describe orders\n  millrace topic describe orders --all-settings",
		Args:              arguments("TOPIC"),
		ValidArgsFunction: f.complete(topicNames, false),
		RunE: f.run(func(s *session, args []string) error {
			t, err := s.inspector.Topic(s.ctx, args[0])
			if err != nil {
				return err
			}
			s.warn(t.Warnings)
			return s.report(t, func() {
				s.line("Topic %s (id %s)", t.Name, t.ID)
				s.line("")
				rows := newTable("PARTITION", "LEADER", "REPLICAS", "IN SYNC", "START", "END", "SIZE", "TROUBLE")
				for _, p := range t.Partitions {
					rows.add(p.Partition, known(p.Leader), idList(p.Replicas), idList(p.ISR), known(p.Start), known(p.End), byteSize(p.Bytes), p.Health)
				}
				s.table(rows, "It has no partitions.")
				s.line("")
				rows = newTable("SETTING", "VALUE")
				for _, setting := range t.Settings {
					if all || setting.Overridden {
						rows.add(setting.Name, setting.Value)
					}
				}
				if t.Settings == nil {
					s.line("You are %s its settings.", notAllowed)
					return
				}
				s.table(rows, "It has no settings of its own.")
			})
		}),
	}
	cmd.Flags().BoolVar(&all, "all-settings", false, "include the settings that have their default")
	return cmd
}

func topicDeleteCommand(f *clientFlags) *cobra.Command {
	return &cobra.Command{
		Use:               "delete TOPIC...",
		Short:             "Delete topics and their records",
		Long:              "Delete topics and their records, for good. If one of the names is wrong, nothing is deleted.",
		Example:           "  millrace topic delete scratch-1 scratch-2",
		Args:              arguments("TOPIC..."),
		ValidArgsFunction: f.complete(topicNames, true),
		RunE: f.run(func(s *session, names []string) error {
			for _, name := range names {
				if topic, err := s.inspector.Topic(s.ctx, name); err != nil {
					return err
				} else if topic.Internal {
					return fmt.Errorf("%q holds the brokers' own state, so it stays; leave it out", name)
				}
			}
			deleted, err := action.DeleteTopics(s.ctx, s.cluster(), sortedSet(names))
			return errors.Join(err, s.report(deleted, func() {
				for _, name := range deleted {
					s.line("Deleted %s.", name)
				}
			}))
		}),
	}
}

func sortedSet(names []string) []string { return slices.Compact(slices.Sorted(slices.Values(names))) }
