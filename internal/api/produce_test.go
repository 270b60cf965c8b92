package api

import (
	"bytes"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// Whatever kmsg can read and write again, our own decoder reads alike.
func FuzzProduceDecoding(f *testing.F) {
	for version := int16(3); version <= 13; version++ {
		partition := kmsg.ProduceRequestTopicPartition{Partition: 2, Records: []byte("records")}
		partition.UnknownTags.Set(9, []byte("tag"))
		f.Add(uint8(version-3), (&kmsg.ProduceRequest{
			Version: version, TransactionID: new("id"), Acks: -1, TimeoutMillis: 5,
			Topics: []kmsg.ProduceRequestTopic{
				{Topic: "a", TopicID: [16]byte{1}, Partitions: []kmsg.ProduceRequestTopicPartition{partition, {}}},
				{Topic: "b", TopicID: [16]byte{2}},
			},
		}).AppendTo(nil))
	}
	f.Fuzz(func(t *testing.T, version uint8, body []byte) {
		want := kmsg.ProduceRequest{Version: int16(3 + version%11)}
		if hostile := (produceCall{version: want.Version}); hostile.decode(body) == nil && len(hostile.Writes) > len(body) {
			t.Fatalf("%d bytes became %d writes", len(body), len(hostile.Writes))
		}
		if want.ReadFrom(body) != nil {
			return
		}
		got := produceCall{version: want.Version}
		if err := got.decode(want.AppendTo(nil)); err != nil {
			t.Fatal(err)
		}
		next := 0
		for _, topic := range want.Topics {
			for _, p := range topic.Partitions {
				ref := got.refs[next]
				if ref.Topic != topic.Topic || ref.TopicID != topic.TopicID || ref.Partition != p.Partition || !bytes.Equal(got.Writes[next].Records, p.Records) {
					t.Fatalf("write %d is %+v, want %q %+v", next, ref, topic.Topic, p)
				}
				next++
			}
		}
		if next != len(got.Writes) || len(got.topics) != len(want.Topics) || got.Acks != want.Acks {
			t.Fatalf("read %+v, want %+v", got, want)
		}
	})
}
