package cli

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
)

// maxLineBytes is the longest line that produce reads. The topic may allow less.
const maxLineBytes = 16 << 20

const anyPartition = -1

type produceFlags struct {
	separator, nullMarker string
	headers               []string
	partition             int32
}

func topicProduceCommand(f *clientFlags) *cobra.Command {
	var p produceFlags
	cmd := &cobra.Command{
		Use:   "produce TOPIC",
		Short: "Write each line of standard input as a record",
		Long: `Write each line of standard input as a record, and wait for every in-sync
replica to have it. Keys choose partitions as they do in Kafka's Java client.`,
		Example: `  echo 'hello world' | millrace topic produce lines
  millrace topic produce prices --key-separator = < prices.txt
  echo 'tea=NULL' | millrace topic produce prices --key-separator = --null-marker NULL`,
		Args:              arguments("TOPIC"),
		ValidArgsFunction: f.complete(topicNames, false),
		RunE:              f.run(func(s *session, args []string) error { return p.produce(s, args[0]) }),
	}
	flags := cmd.Flags()
	flags.StringVar(&p.separator, "key-separator", "", "the `text` between each line's key and value (default: no keys)")
	flags.StringVar(&p.nullMarker, "null-marker", "", "the `text` that stands for a null key or value, as in a tombstone")
	flags.StringArrayVar(&p.headers, "header", nil, "a header for every record, as `key=value`; may be repeated")
	flags.Int32Var(&p.partition, "partition", anyPartition, "write only to this `partition`")
	return cmd
}

func (p *produceFlags) produce(s *session, topic string) error {
	var headers []kgo.RecordHeader
	for _, header := range p.headers {
		key, value, ok := strings.Cut(header, "=")
		if !ok {
			return fmt.Errorf("--header %q is not a header; write it as key=value", header)
		}
		headers = append(headers, kgo.RecordHeader{Key: key, Value: []byte(value)})
	}
	if _, err := s.partitions(topic, p.partition); err != nil {
		return err
	}
	options := append(slices.Clone(s.options), kgo.RecordDeliveryTimeout(max(s.timeout, time.Second)), kgo.MaxBufferedBytes(2*maxLineBytes))
	if p.partition != anyPartition {
		options = append(options, kgo.RecordPartitioner(kgo.ManualPartitioner()))
	}
	producer, err := kgo.NewClient(options...)
	if err != nil {
		return err
	}
	defer producer.Close()

	// Reading stops at a signal or the first failure. What was read is still sent.
	reading, stopReading := context.WithCancel(s.cmd.Context())
	defer stopReading()
	var mu sync.Mutex
	var written int
	var failure error
	fail := func(line int, err error) {
		if errors.Is(err, kerr.MessageTooLarge) {
			err = fmt.Errorf("%w; shorten it to under 1 MB and the topic's max.message.bytes", err)
		}
		if failure == nil {
			failure = fmt.Errorf("line %d: %w", line, err)
		}
		stopReading()
	}
	lines, number := readLines(reading, s.cmd.InOrStdin()), 0
	for reading.Err() == nil {
		var line inputLine
		select {
		case line = <-lines:
		case <-reading.Done():
			line.err = io.EOF
		}
		if errors.Is(line.err, io.EOF) {
			break
		}
		number++
		record, err := p.record(line)
		if err != nil {
			mu.Lock()
			fail(number, err)
			mu.Unlock()
			break
		}
		record.Topic, record.Headers = topic, headers
		at := number
		producer.Produce(context.WithoutCancel(reading), record, func(_ *kgo.Record, err error) {
			mu.Lock()
			defer mu.Unlock()
			if err != nil {
				fail(at, err)
			} else {
				written++
			}
		})
	}
	flushing, cancel := context.WithTimeout(context.WithoutCancel(reading), s.timeout)
	defer cancel()
	err = producer.Flush(flushing)
	mu.Lock()
	defer mu.Unlock()
	if err = errors.Join(failure, err); err != nil {
		return fmt.Errorf("%w (%s acknowledged)", err, count(written, "record"))
	}
	return s.report(struct {
		Topic   string `json:"topic"`
		Records int    `json:"records"`
	}{topic, written}, func() { s.line("Wrote %s to %s.", count(written, "record"), topic) })
}

func (p *produceFlags) record(line inputLine) (*kgo.Record, error) {
	if line.err != nil {
		return nil, line.err
	}
	record := &kgo.Record{Value: line.text, Partition: p.partition}
	if p.separator != "" {
		var found bool
		if record.Key, record.Value, found = bytes.Cut(line.text, []byte(p.separator)); !found {
			return nil, fmt.Errorf("it has no %q; give every line a key, or drop --key-separator", p.separator)
		}
	}
	for _, field := range []*[]byte{&record.Key, &record.Value} {
		if p.nullMarker != "" && string(*field) == p.nullMarker {
			*field = nil
		}
	}
	return record, nil
}

type inputLine struct {
	text []byte
	err  error // io.EOF after the last line.
}

// readLines reads in the background, because a read of a terminal cannot be
// interrupted. For that reason nobody waits for it.
func readLines(ctx context.Context, in io.Reader) <-chan inputLine {
	lines := make(chan inputLine)
	go func() {
		scanner := bufio.NewScanner(in)
		scanner.Buffer(nil, maxLineBytes)
		for line := (inputLine{}); line.err == nil; {
			switch {
			case scanner.Scan():
				line.text = bytes.Clone(scanner.Bytes())
			case errors.Is(scanner.Err(), bufio.ErrTooLong):
				line.err = kerr.MessageTooLarge
			case scanner.Err() != nil:
				line.err = scanner.Err()
			default:
				line.err = io.EOF
			}
			select {
			case lines <- line:
			case <-ctx.Done():
				return
			}
		}
	}()
	return lines
}
