package millracetest_test

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-io/millrace/millracetest"
)

// An Example function has no testing.T, so these examples are tests.

func TestWithOneBroker(t *testing.T) {
	broker := millracetest.Start(t, "num.partitions=4")

	client, err := kgo.NewClient(kgo.SeedBrokers(broker.Addr()), kgo.AllowAutoTopicCreation(), kgo.RecordPartitioner(kgo.ManualPartitioner()))
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	order := &kgo.Record{Topic: "orders", Partition: 3, Value: []byte("two coffees")}
	if err := client.ProduceSync(t.Context(), order).FirstErr(); err != nil {
		t.Fatal(err)
	}
}

func TestWithABrokerThatStops(t *testing.T) {
	brokers := millracetest.StartCluster(t)

	client, err := kgo.NewClient(kgo.SeedBrokers(brokers[0].Addr(), brokers[1].Addr()), kgo.AllowAutoTopicCreation(), kgo.DefaultProduceTopic("orders"))
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	if err := client.ProduceSync(t.Context(), kgo.StringRecord("before")).FirstErr(); err != nil {
		t.Fatal(err)
	}
	if err := brokers[0].Close(t.Context()); err != nil {
		t.Fatal(err)
	}
	after, err := client.ProduceSync(t.Context(), kgo.StringRecord("after")).First()
	if err != nil || after.Offset != 1 {
		t.Fatalf("the second record went to offset %d: %v", after.Offset, err)
	}
}
