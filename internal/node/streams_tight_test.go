package node_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestEveryReplicaKeepsAChangelogTightAndLeavesOtherTopicsAlone(t *testing.T) {
	const keys, writes = 10, 1000
	const changelog, table, lookalike = "app-my-store-changelog", "app-prices-changelog", "app-mine-changelog"
	bubble(t, 3, func(c rig) {
		for _, topic := range []string{changelog, table, lookalike} {
			c.create(topic, []int32{1, 2, 3}, "cleanup.policy=compact")
		}
		client := c.Client(kgo.ProducerBatchCompression(kgo.NoCompression()))
		expectTasks("1+0", &streamThread{t: c.t, client: client, id: "a", topology: fmt.Sprintf("0: source=%s changelog=%[1]s changelog=%s", table, changelog)})
		for _, topic := range []string{changelog, table, lookalike} {
			var records []*kgo.Record
			for i := range writes {
				records = append(records, &kgo.Record{Topic: topic, Key: fmt.Append(nil, i%keys), Value: fmt.Appendf(nil, "%0500d", i)})
			}
			c.must(client.ProduceSync(c.t.Context(), records...).FirstErr())
		}
		time.Sleep(10 * time.Second)

		for topic, want := range map[string]int{changelog: keys, table: writes, lookalike: writes} {
			records, err := c.read(1, topic)
			if c.must(err); len(records) != want || !strings.HasSuffix(records[want-1], fmt.Sprint(writes-1)) {
				c.t.Errorf("%s has %d records, want the last %d", topic, len(records), want)
			}
		}
		for _, id := range c.IDs() {
			asked := []kmsg.DescribeLogDirsRequestTopic{{Topic: changelog, Partitions: []int32{0}}}
			dirs := ask[*kmsg.DescribeLogDirsResponse](c, id, &kmsg.DescribeLogDirsRequest{Version: 4, Topics: asked}).Dirs
			if size := dirs[0].Topics[0].Partitions[0].Size; size > 10_000 {
				c.t.Errorf("node %d holds %d bytes", id, size)
			}
		}
	})
}

func TestCommittedOffsetsAreKeptTight(t *testing.T) {
	bubble(t, 1, func(c rig) {
		c.create("in", []int32{1})
		ask[kmsg.Response](c, 1, &kmsg.FindCoordinatorRequest{CoordinatorKey: "g"})
		for i := range int64(100) {
			ask[kmsg.Response](c, 1, &kmsg.OffsetCommitRequest{Version: 8, Group: "g", Generation: -1, Topics: []kmsg.OffsetCommitRequestTopic{{
				Topic: "in", Partitions: []kmsg.OffsetCommitRequestTopicPartition{{Offset: i, Metadata: new(strings.Repeat("x", 4000))}},
			}}})
		}
		time.Sleep(10 * time.Second)
		if records, err := c.read(1, "__consumer_offsets"); err != nil || len(records) != 1 {
			c.t.Errorf("the topic has %d records (%v)", len(records), err)
		}
	}, "offsets.topic.num.partitions=1")
}
