package cli

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"
	"unicode/utf8"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

type consumeFlags struct {
	fromBeginning, untilEnd, uncommitted, raw bool
	separator                                 string
	partition                                 int32
	offset                                    int64
	limit                                     uint
}

func topicConsumeCommand(f *clientFlags) *cobra.Command {
	var c consumeFlags
	cmd := &cobra.Command{
		Use:   "consume TOPIC",
		Short: "Print a topic's records",
		Long: `Print a topic's records as they come, one to a line, until Ctrl-C. It joins no
group and commits nothing. Control characters and bytes that are not UTF-8 are
shown as escapes unless --raw is given. With --json, each line is an object that
also has the partition, offset, timestamp and headers.`,
		Example: `  millrace topic consume orders
  millrace topic consume prices --until-end --key-separator =
  millrace topic consume orders --partition 2 --offset 1500 --max-messages 1 --json`,
		Args:              arguments("TOPIC"),
		ValidArgsFunction: f.complete(topicNames, false),
		RunE:              f.run(func(s *session, args []string) error { return c.consume(s, args[0]) }),
	}
	flags := cmd.Flags()
	flags.BoolVar(&c.fromBeginning, "from-beginning", false, "start at the oldest record instead of the next one")
	flags.Int64Var(&c.offset, "offset", -1, "start at this `offset`")
	flags.Int32Var(&c.partition, "partition", anyPartition, "read only this `partition`")
	flags.BoolVar(&c.untilEnd, "until-end", false, "print what is there, from the beginning or --offset, and exit")
	flags.UintVarP(&c.limit, "max-messages", "n", 0, "exit after this `number` of records")
	flags.StringVar(&c.separator, "key-separator", "", "print each key, followed by this `text`")
	flags.BoolVar(&c.uncommitted, "uncommitted", false, "include the records of open and aborted transactions")
	flags.BoolVar(&c.raw, "raw", false, "print keys and values byte for byte")
	cmd.MarkFlagsMutuallyExclusive("from-beginning", "offset")
	return cmd
}

// span returns where to start in each partition, and where each ends now. With
// --until-end it leaves out those that have nothing to read.
func (c *consumeFlags) span(s *session, topic string) (starts, ends map[int32]int64, err error) {
	partitions, err := s.partitions(topic, c.partition)
	if err != nil {
		return nil, nil, err
	}
	var stable kadm.ListedOffsets
	if !c.uncommitted {
		// Where this fails, the end is the high watermark, which is never before it.
		stable, _ = s.admin.ListCommittedOffsets(s.ctx, topic)
	}
	starts, ends = map[int32]int64{}, map[int32]int64{}
	for _, p := range partitions {
		partition, first, end := p.Partition, p.Start, p.End
		if listed, found := stable.Lookup(topic, partition); found && listed.Err == nil {
			end = listed.Offset
		}
		start := end
		switch {
		case first < 0 || end < 0:
			return nil, nil, fmt.Errorf("partition %d of %q has no leader that answers; see `millrace cluster status`, or choose another with --partition", partition, topic)
		case c.offset > end && len(partitions) == 1:
			return nil, nil, fmt.Errorf("partition %d of %q ends at offset %d; give a lower --offset", partition, topic, end)
		case c.offset >= 0:
			start = min(max(c.offset, first), end)
		case c.fromBeginning || c.untilEnd:
			start = first
		}
		if start < end || !c.untilEnd {
			starts[partition], ends[partition] = start, end
		}
	}
	return starts, ends, nil
}

// quietPoll is how long --until-end waits for a record before it asks whether any
// is left.
const quietPoll = 200 * time.Millisecond

func (c *consumeFlags) consume(s *session, topic string) error {
	positions, ends, err := c.span(s, topic)
	if err != nil || len(positions) == 0 {
		return err
	}
	starts := map[int32]kgo.Offset{}
	for partition, start := range positions {
		starts[partition] = kgo.NewOffset().At(start)
	}
	// A transaction's marker may be all that lies before the end.
	options := append(slices.Clone(s.options), kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{topic: starts}), kgo.KeepControlRecords())
	if !c.uncommitted {
		options = append(options, kgo.FetchIsolationLevel(kgo.ReadCommitted()))
	}
	consumer, err := kgo.NewClient(options...)
	if err != nil {
		return err
	}
	defer consumer.Close()
	for printed := uint(0); len(positions) > 0; {
		fetches, err := c.poll(s, consumer, topic, positions)
		if s.cmd.Context().Err() != nil {
			return nil
		} else if err != nil {
			return fmt.Errorf("reading partitions %s of %q: %w", idList(slices.Sorted(maps.Keys(positions))), topic, err)
		}
		for record := range fetches.RecordsAll() {
			positions[record.Partition] = record.Offset + 1
			if record.Attrs.IsControl() || c.untilEnd && record.Offset >= ends[record.Partition] {
				continue
			}
			if err := c.print(s.printer, record); err != nil {
				return err
			}
			if printed++; printed == c.limit {
				return nil
			}
		}
		for partition, position := range positions {
			if c.untilEnd && position >= ends[partition] {
				delete(positions, partition)
				consumer.PauseFetchPartitions(map[string][]int32{topic: {partition}})
			}
		}
		if err := s.flush(); err != nil {
			return err
		}
	}
	return nil
}

// poll waits for records. With --until-end it also returns once it has moved a
// position past records that the consumer passes over without a word.
func (c *consumeFlags) poll(s *session, consumer *kgo.Client, topic string, positions map[int32]int64) (kgo.Fetches, error) {
	if !c.untilEnd {
		fetches := consumer.PollFetches(s.cmd.Context())
		return fetches, fetches.Err()
	}
	ctx, cancel := context.WithTimeout(s.cmd.Context(), s.timeout)
	defer cancel()
	for before := maps.Clone(positions); maps.Equal(before, positions); {
		polling, cancel := context.WithTimeout(ctx, quietPoll)
		fetches := consumer.PollFetches(polling)
		cancel()
		if err := fetches.Err(); !errors.Is(err, context.DeadlineExceeded) || ctx.Err() != nil {
			return fetches, err
		}
		if err := s.inspector.SkipUnseen(ctx, topic, positions, !c.uncommitted); err != nil {
			return nil, err
		}
	}
	return nil, nil
}

func (c *consumeFlags) print(p printer, record *kgo.Record) error {
	if p.json {
		return p.encode(newRecordView(record), "")
	}
	orNull := func(field []byte) string {
		if field == nil {
			return "null"
		}
		return string(field)
	}
	text := orNull(record.Value)
	if c.separator != "" {
		text = orNull(record.Key) + c.separator + text
	}
	if c.raw {
		fmt.Fprintln(p.out, text)
	} else {
		p.line("%s", text)
	}
	return nil
}

// recordView has each key and value as text, or else in Base64.
type recordView struct {
	Topic     string    `json:"topic"`
	Partition int32     `json:"partition"`
	Offset    int64     `json:"offset"`
	Timestamp time.Time `json:"timestamp"`
	pairView
	Headers []pairView `json:"headers,omitempty"`
}

type pairView struct {
	Key         *string `json:"key"`
	KeyBase64   []byte  `json:"keyBase64,omitempty"`
	Value       *string `json:"value"`
	ValueBase64 []byte  `json:"valueBase64,omitempty"`
}

func newRecordView(r *kgo.Record) recordView {
	// JSON has no spelling for a time beyond the year 9999.
	latest := time.Date(9999, 12, 31, 0, 0, 0, 0, time.UTC).UnixMilli()
	at := time.UnixMilli(min(max(r.Timestamp.UnixMilli(), -1), latest)).UTC()
	view := recordView{Topic: r.Topic, Partition: r.Partition, Offset: r.Offset, Timestamp: at, pairView: newPairView(r.Key, r.Value)}
	for _, header := range r.Headers {
		view.Headers = append(view.Headers, newPairView([]byte(header.Key), header.Value))
	}
	return view
}

func newPairView(key, value []byte) (view pairView) {
	either := func(field []byte) (*string, []byte) {
		if field == nil || !utf8.Valid(field) {
			return nil, field
		}
		return new(string(field)), nil
	}
	view.Key, view.KeyBase64 = either(key)
	view.Value, view.ValueBase64 = either(value)
	return view
}
