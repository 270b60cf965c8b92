package millracetest_test

import (
	"os"
	"strconv"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"go.uber.org/goleak"

	"github.com/millrace-io/millrace/millracetest"
)

// roundTrip writes a record and reads it back in a group.
func roundTrip(t *testing.T, addr, topic string) {
	t.Helper()
	client, err := kgo.NewClient(kgo.SeedBrokers(addr), kgo.DefaultProduceTopic(topic))
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	if _, err := kadm.NewClient(client).CreateTopic(t.Context(), 1, -1, nil, topic); err != nil {
		t.Fatal(err)
	}
	if err := client.ProduceSync(t.Context(), kgo.StringRecord("hello")).FirstErr(); err != nil {
		t.Fatal(err)
	}
	reader, err := kgo.NewClient(kgo.SeedBrokers(addr), kgo.ConsumeTopics(topic), kgo.ConsumerGroup("reader"))
	if err != nil {
		t.Fatal(err)
	}
	defer reader.Close()
	if got := reader.PollFetches(t.Context()).Records(); len(got) != 1 || string(got[0].Value) != "hello" {
		t.Fatalf("read %v", got)
	}
}

func TestFiftyBrokersLeaveNothingBehind(t *testing.T) {
	// The first socket opens the runtime's poller, which stays.
	t.Run("first", func(t *testing.T) { millracetest.Start(t) })
	defer goleak.VerifyNone(t, goleak.IgnoreCurrent())
	before, _ := os.ReadDir("/dev/fd")
	t.Run("fifty, at once", func(t *testing.T) {
		for i := range 50 {
			roundTrip(t, millracetest.Start(t).Addr(), "topic"+strconv.Itoa(i))
		}
	})
	if after, _ := os.ReadDir("/dev/fd"); len(after) > len(before) {
		t.Errorf("%d files were open before and %d after", len(before), len(after))
	}
}

func TestAClusterOutlivesOneBroker(t *testing.T) {
	defer goleak.VerifyNone(t, goleak.IgnoreCurrent())
	t.Run("three", func(t *testing.T) {
		brokers := millracetest.StartCluster(t)
		roundTrip(t, brokers[0].Addr(), "before")
		if err := brokers[0].Close(t.Context()); err != nil {
			t.Fatal(err)
		}
		roundTrip(t, brokers[1].Addr(), "after")
	})
}
