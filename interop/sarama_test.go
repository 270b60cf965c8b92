package interop

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/IBM/sarama"

	"github.com/millrace-io/millrace/interop/harness"
)

// saramaSteps takes the steps of clients_test.go, speaking as to that version of Kafka.
type saramaSteps struct{ version sarama.KafkaVersion }

func (s saramaSteps) run(t *testing.T, servers string) string {
	c := &saramaClient{t: t, seeds: strings.Split(servers, ","), version: s.version}
	c.produce(0, sarama.CompressionSnappy)
	c.read("readers", "in", clientsHalf)
	c.produce(clientsHalf, sarama.CompressionLZ4)
	c.read("readers", "in", clientsHalf)
	c.copy()
	c.read("auditors", "out", 2*clientsHalf)
	return c.printed.String()
}

type saramaClient struct {
	t       *testing.T
	seeds   []string
	version sarama.KafkaVersion
	printed strings.Builder
}

func (c *saramaClient) must(step string, err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatalf("%s: %v", step, err)
	}
}

func (c *saramaClient) config() *sarama.Config {
	config := sarama.NewConfig()
	config.Version = c.version
	config.Net.MaxOpenRequests = 1
	config.Producer.Idempotent = true
	config.Producer.RequiredAcks = sarama.WaitForAll
	config.Producer.Return.Successes = true
	config.Consumer.IsolationLevel = sarama.ReadCommitted
	config.Consumer.Offsets.Initial = sarama.OffsetOldest
	return config
}

func saramaMessage(topic, key, value string) *sarama.ProducerMessage {
	return &sarama.ProducerMessage{
		Topic: topic, Key: sarama.StringEncoder(key), Value: sarama.StringEncoder(value),
		Headers: []sarama.RecordHeader{{Key: []byte("n"), Value: []byte(key)}},
	}
}

func (c *saramaClient) produce(first int, codec sarama.CompressionCodec) {
	config := c.config()
	config.Producer.Compression = codec
	producer, err := sarama.NewSyncProducer(c.seeds, config)
	c.must("making a producer", err)
	defer producer.Close()
	var messages []*sarama.ProducerMessage
	for n := first; n < first+clientsHalf; n++ {
		messages = append(messages, saramaMessage("in", strconv.Itoa(n), fmt.Sprintf("value-%d", n)))
	}
	c.must("producing", producer.SendMessages(messages))
}

func (c *saramaClient) read(group, topic string, count int) {
	for _, message := range c.take(group, topic, count, true) {
		fmt.Fprintf(&c.printed, "%s %s\n", group, message.Value)
	}
}

// take joins a group, reads that many messages, and leaves.
func (c *saramaClient) take(group, topic string, count int, commit bool) (messages []*sarama.ConsumerMessage) {
	member, err := sarama.NewConsumerGroup(c.seeds, group, c.config())
	c.must("making a consumer", err)
	defer func() { c.must("leaving "+group, member.Close()) }()

	ctx, cancel := context.WithTimeout(c.t.Context(), harness.Patience)
	defer cancel()
	handler := saramaHandler{make(chan *sarama.ConsumerMessage), commit}
	ended := make(chan error, 1)
	go func() { ended <- member.Consume(ctx, []string{topic}, handler) }()
	for len(messages) < count {
		select {
		case message := <-handler.messages:
			messages = append(messages, message)
		case err := <-ended:
			c.t.Fatalf("the session in %s ended after %d messages of %d: %v", group, len(messages), count, err)
		}
	}
	cancel()
	c.must("consuming in "+group, <-ended)
	return messages
}

type saramaHandler struct {
	messages chan *sarama.ConsumerMessage
	commit   bool
}

func (saramaHandler) Setup(sarama.ConsumerGroupSession) error   { return nil }
func (saramaHandler) Cleanup(sarama.ConsumerGroupSession) error { return nil }

func (h saramaHandler) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	for message := range claim.Messages() {
		select {
		case h.messages <- message:
		case <-session.Context().Done():
			return nil
		}
		if h.commit {
			session.MarkMessage(message, "")
		}
	}
	return nil
}

func (c *saramaClient) copy() {
	var junk, copies []*sarama.ProducerMessage
	next := map[int32]int64{}
	for _, message := range c.take("copiers", "in", 2*clientsHalf, false) {
		junk = append(junk, saramaMessage("out", string(message.Key), "aborted"))
		copies = append(copies, saramaMessage("out", string(message.Key), string(message.Value)))
		next[message.Partition] = message.Offset + 1
	}
	var positions []*sarama.PartitionOffsetMetadata
	for partition, offset := range next {
		positions = append(positions, &sarama.PartitionOffsetMetadata{Partition: partition, Offset: offset, LeaderEpoch: -1})
	}

	config := c.config()
	config.Producer.Transaction.ID = "copier"
	producer, err := sarama.NewSyncProducer(c.seeds, config)
	c.must("making a transactional producer", err)
	defer producer.Close()
	transact := func(messages []*sarama.ProducerMessage, topic string, end func() error) {
		c.must("beginning", producer.BeginTxn())
		c.must("producing in a transaction", producer.SendMessages(messages))
		c.must("adding offsets", producer.AddOffsetsToTxn(map[string][]*sarama.PartitionOffsetMetadata{topic: positions}, "copiers"))
		c.must("ending a transaction", end())
	}
	transact(junk, "unread", producer.AbortTxn)
	transact(copies, "in", producer.CommitTxn)
}
