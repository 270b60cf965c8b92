package api

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/auth"
	"github.com/millrace-io/millrace/internal/replica"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

type activeProducer = kmsg.DescribeProducersResponseTopicPartitionActiveProducer

func (a *Partitions) describeProducers(c *Call, req *kmsg.DescribeProducersRequest) *kmsg.DescribeProducersResponse {
	resp := kmsg.NewPtrDescribeProducersResponse()
	for _, t := range req.Topics {
		topic := kmsg.DescribeProducersResponseTopic{Topic: t.Topic}
		for _, index := range t.Partitions {
			producers, err := a.activeProducers(c, replica.Ref{Topic: t.Topic, Partition: index})
			topic.Partitions = append(topic.Partitions, kmsg.DescribeProducersResponseTopicPartition{
				Partition: index, ErrorCode: protocol.Code(err), ErrorMessage: protocol.Message(err), ActiveProducers: producers,
			})
		}
		resp.Topics = append(resp.Topics, topic)
	}
	return resp
}

func (a *Partitions) activeProducers(c *Call, ref replica.Ref) (active []activeProducer, err error) {
	if err := protocol.CheckTopicName(ref.Topic); err != nil {
		return nil, err
	}
	p, err := a.Replicas.Find(ref, topicAccess(c, auth.Read))
	if err != nil {
		return nil, err
	}
	producers, err := p.Producers()
	for _, producer := range producers {
		active = append(active, activeProducer{
			ProducerID: producer.ID, ProducerEpoch: int32(producer.Epoch), LastSequence: producer.LastSequence,
			LastTimestamp: producer.LastTimestamp, CoordinatorEpoch: producer.CoordinatorEpoch, CurrentTxnStartOffset: int64(producer.TxnStart),
		})
	}
	return active, err
}
