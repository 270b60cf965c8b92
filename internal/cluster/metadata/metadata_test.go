package metadata

import (
	"bytes"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"pgregory.net/rapid"

	"github.com/millrace-io/millrace/internal/auth"
	"github.com/millrace-io/millrace/internal/config"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

func topicID(n int) protocol.UUID { return protocol.UUID{1, byte(n), byte(n >> 8), byte(n >> 16)} }

func createTopic(n int, name string, partitions int) []Record {
	records := []Record{{Topic: &TopicRecord{ID: topicID(n), Name: name}}}
	for i := range partitions {
		records = append(records, setLeader(n, int32(i), 1))
	}
	return records
}

func setLeader(topic int, index, leader int32) Record {
	return Record{Partition: &PartitionRecord{topicID(topic), index, &Partition{Replicas: []int32{1, 2}, ISR: []int32{leader}, Leader: leader}}}
}

func apply(t interface{ Fatal(...any) }, m *Image, records ...Record) (*Image, *Delta) {
	next, delta, err := m.Apply(records)
	if err != nil {
		t.Fatal(err)
	}
	return next, delta
}

var (
	sampleACL     = auth.ACL{Type: 2, Name: "orders", Pattern: 3, Principal: "User:alice", Host: "*", Operation: auth.Write, Permission: 3}
	sampleAccount = auth.Account{User: "alice", Mechanism: auth.SHA512}
)

// sample uses every field of every kind of record that a snapshot holds.
func sample() []Record {
	return []Record{
		{ClusterID: &protocol.UUID{7}},
		{Feature: &Feature{StreamsVersion, 1}},
		{Broker: &Broker{
			ID: 1, Epoch: 2, Incarnation: protocol.UUID{3}, Listeners: []Listener{{"OUTSIDE", "example.test", 9092, config.SSL}},
			Features: []FeatureRange{{StreamsVersion, 0, 1}}, Rack: "east", Directories: []protocol.UUID{{4}},
			Fenced: true, InControlledShutdown: true, DirectoryFailed: true,
		}},
		{Topic: &TopicRecord{ID: topicID(1), Name: "orders"}},
		{Partition: &PartitionRecord{topicID(1), 0, &Partition{
			Replicas: []int32{1, 2, 3, 4}, ISR: []int32{1}, Leader: 1, LeaderEpoch: 5, PartitionEpoch: 6,
			ELR: []int32{2}, LastKnownELR: []int32{1}, Adding: []int32{3}, Removing: []int32{4}, Recovering: true,
		}}},
		{Settings: &SettingsRecord{Resource{TopicResource, "orders"}, map[string]string{"retention.ms": "1"}}},
		{Settings: &SettingsRecord{ClusterDefaults, map[string]string{"log.retention.ms": "2", "log.segment.bytes": "2000000"}}},
		{Settings: &SettingsRecord{Resource{BrokerResource, "1"}, map[string]string{"log.retention.ms": "3"}}},
		{Settings: &SettingsRecord{Resource{GroupResource, "not UTF-8: \xff"}, map[string]string{"streams.num.standby.replicas": "1"}}},
		{NextProducerID: new(int64(2000))},
		{ACL: &sampleACL},
		{Credential: &auth.Credential{Account: sampleAccount, Iterations: 4096, Salt: []byte{1}, StoredKey: []byte{2}, ServerKey: []byte{3}}},
	}
}

func sampleWithRemovals() []Record {
	return append(sample(), Record{RemoveBroker: new(int32(0))}, Record{RemoveTopic: new(topicID(1))},
		Record{RemoveACL: &sampleACL}, Record{RemoveCredential: &sampleAccount})
}

// contents is all that a reader can see of an image.
func contents(m *Image) []any {
	all := []any{
		m.Offset, m.ClusterID, m.Identity, m.NextProducerID, m.PartitionCount(),
		slices.Collect(m.Features()), slices.Collect(m.Brokers()), m.brokerSettings.Keys(), m.brokerSettings.Values(),
		slices.Collect(m.ACLs()), slices.Collect(m.Credentials()),
	}
	for t := range m.Topics() {
		all = append(all, t, m.TopicByID(t.ID), m.Colliding(t.Name))
	}
	for _, group := range m.ConfiguredGroups() {
		all = append(all, group, m.Overrides(Resource{GroupResource, group}))
	}
	return all
}

func difference(a, b any) string { return cmp.Diff(a, b, cmpopts.EquateEmpty()) }

func TestASnapshotKeepsTheIdentityAndTopicsDefaults(t *testing.T) {
	image, _ := apply(t, Empty(), sample()...)
	image, delta := apply(t, image, Record{Identity: &Identity{"prod", []byte{1}}}, Record{DefaultMinISR: &DefaultMinISR{topicID(1), 2}})
	restored, err := DecodeSnapshot(image.EncodeSnapshot())
	if err != nil || restored.Identity.Name != "prod" || restored.Topic("orders").DefaultMinISR != 2 || !delta.Topics[0].Settings {
		t.Fatalf("%+v, %+v, %v", restored, delta, err)
	}
}

func TestFormat1StaysReadable(t *testing.T) {
	image, _ := apply(t, Empty(), sample()...)
	batch, err := os.ReadFile("testdata/batch.v1")
	if err != nil {
		t.Fatal(err)
	}
	if records, err := DecodeRecords(batch); err != nil || difference(sampleWithRemovals(), records) != "" {
		t.Errorf("the stored batch reads as %v, %v", records, err)
	}
	snapshot, err := os.ReadFile("testdata/snapshot.v1")
	if err != nil {
		t.Fatal(err)
	}
	stored, err := DecodeSnapshot(snapshot)
	if err != nil {
		t.Fatal(err)
	}
	if diff := difference(contents(image), contents(stored)); diff != "" {
		t.Error(diff)
	}
}

func TestWhatANewerBuildWroteIsRefusedByName(t *testing.T) {
	if _, err := DecodeRecords([]byte{format + 1, 0x80}); err == nil || !strings.Contains(err.Error(), "newer Millrace") {
		t.Errorf("a later format gave %v", err)
	}
	records, err := DecodeRecords([]byte{format, 0x81, 0xa1, 0x17, 0x01}) // [{23: 1}]
	if err == nil {
		_, _, err = Empty().Apply(records)
	}
	if err == nil || !strings.Contains(err.Error(), "newer Millrace") {
		t.Errorf("an unknown kind of record gave %v", err)
	}
}

func TestRecordsThatDoNotFitAreRefused(t *testing.T) {
	image, _ := apply(t, Empty(), append(sample(), createTopic(2, "a.b", 1)...)...)
	for name, r := range map[string]Record{
		"another cluster":   {ClusterID: &protocol.UUID{8}},
		"taken name":        {Topic: &TopicRecord{ID: topicID(9), Name: "a_b"}},
		"taken id":          {Topic: &TopicRecord{ID: topicID(1), Name: "other"}},
		"gap in partitions": setLeader(1, 2, 1),
		"unknown topic":     setLeader(9, 0, 1),
		"no replicas":       {Partition: &PartitionRecord{topicID(1), 0, &Partition{}}},
		"remove nothing":    {RemoveTopic: new(topicID(9))},
		"configure nothing": {Settings: &SettingsRecord{Resource: Resource{TopicResource, "other"}}},
	} {
		if _, _, err := image.Apply([]Record{r}); err == nil {
			t.Errorf("%s was applied", name)
		}
	}
}

func TestSettingsStack(t *testing.T) {
	image, _ := apply(t, Empty(), sample()...)
	static := (*config.Values)(nil).With(config.Static, map[string]string{"log.retention.ms": "4"})
	got := []int64{
		config.RetentionMs.Get(image.Topic("orders").Settings(image.BrokerSettings(static, 1))),
		config.RetentionMs.Get(image.Topic("other").Settings(image.BrokerSettings(static, 2))),
		config.RetentionMs.Get(image.Topic("other").Settings(image.BrokerSettings(static, 1))),
		config.RetentionMs.Get(Empty().Topic("other").Settings(Empty().BrokerSettings(static, 1))),
	}
	if want := []int64{1, 2, 3, 4}; !slices.Equal(got, want) {
		t.Errorf("topic, cluster, broker and static values are %v, want %v", got, want)
	}
}

func TestDeltaPutsADeletionBeforeItsNamesake(t *testing.T) {
	old, _ := apply(t, Empty(), slices.Concat(createTopic(1, "z", 1), createTopic(2, "b", 3), createTopic(3, "same", 1))...)
	next, delta := apply(t, old, append([]Record{setLeader(2, 1, 2), {RemoveTopic: new(topicID(1))}}, createTopic(4, "z", 2)...)...)
	want := &Delta{Topics: []TopicDelta{
		{Old: old.Topic("z")},
		{Old: old.Topic("b"), New: next.Topic("b"), Partitions: []int32{1}},
		{New: next.Topic("z"), Partitions: []int32{0, 1}},
	}}
	if diff := difference(want, delta); diff != "" {
		t.Error(diff)
	}
	if next.Topic("same") != old.Topic("same") || next.Topic("b").Partitions[0] != old.Topic("b").Partitions[0] {
		t.Error("what did not change was copied")
	}
}

func drawRecord(t *rapid.T, m *Image) Record {
	small := func() int { return rapid.IntRange(0, 3).Draw(t, "n") }
	overrides := func() map[string]string {
		return rapid.MapOfN(rapid.StringN(0, 1, 4), rapid.StringN(0, 1, 4), 0, 2).Draw(t, "overrides")
	}
	name := fmt.Sprint("t", small())
	topic := m.Topic(name)
	switch kind := rapid.IntRange(0, 11).Draw(t, "kind"); {
	case kind >= 10:
		acl, account := &auth.ACL{Name: name}, auth.Account{User: name}
		return []Record{{ACL: acl}, {RemoveACL: acl}, {Credential: &auth.Credential{Account: account}}, {RemoveCredential: &account}}[small()]
	case kind == 0:
		return Record{Feature: &Feature{name, int16(small())}}
	case kind == 1:
		return Record{Broker: &Broker{ID: int32(small()), Epoch: int64(small()), Fenced: small() > 1}}
	case kind == 2:
		return Record{RemoveBroker: new(int32(small()))}
	case kind == 3:
		return Record{NextProducerID: new(int64(small()))}
	case kind == 4:
		return Record{Settings: &SettingsRecord{rapid.SampledFrom([]Resource{ClusterDefaults, {BrokerResource, "1"}, {GroupResource, name}}).Draw(t, "resource"), overrides()}}
	case topic == nil:
		return Record{Topic: &TopicRecord{ID: topicID(int(m.Offset) + 1), Name: name}}
	case kind == 5:
		return Record{RemoveTopic: &topic.ID}
	case kind == 6:
		return Record{Settings: &SettingsRecord{Resource{TopicResource, name}, overrides()}}
	default:
		return Record{Partition: &PartitionRecord{topic.ID, int32(min(small(), len(topic.Partitions))), &Partition{Replicas: []int32{1}, Leader: int32(small())}}}
	}
}

func TestReplayAndSnapshotGiveTheSameImage(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		// One image takes each record as it is; the other takes them in stored
		// batches, and now and then goes through a snapshot.
		direct, replayed := Empty(), Empty()
		for range rapid.IntRange(1, 12).Draw(t, "batches") {
			var batch []Record
			for range rapid.IntRange(0, 8).Draw(t, "records") {
				batch = append(batch, drawRecord(t, direct))
				direct, _ = apply(t, direct, batch[len(batch)-1])
			}
			stored, err := DecodeRecords(EncodeRecords(batch))
			if err != nil {
				t.Fatal(err)
			}
			old, before := replayed, replayed.EncodeSnapshot()
			var delta *Delta
			replayed, delta = apply(t, old, stored...)
			if !bytes.Equal(old.EncodeSnapshot(), before) {
				t.Fatal("Apply changed the old image")
			}
			if rapid.Bool().Draw(t, "snapshot") {
				if replayed, err = DecodeSnapshot(replayed.EncodeSnapshot()); err != nil {
					t.Fatal(err)
				}
			}
			if diff := difference(contents(direct), contents(replayed)) + difference(Diff(old, replayed), delta); diff != "" {
				t.Fatal(diff)
			}
		}
	})
}

func manyTopics(t testing.TB, count int) *Image {
	var records []Record
	for i := range count {
		records = append(records, createTopic(i, fmt.Sprint("topic-", i), 1)...)
	}
	image, _ := apply(t, Empty(), records...)
	return image
}

func TestForksOfOneImageAreIndependent(t *testing.T) {
	base := manyTopics(t, 200)
	var forks sync.WaitGroup
	for leader := range int32(4) {
		forks.Go(func() {
			next, _, err := base.Apply([]Record{setLeader(7, 0, leader+10)})
			if err != nil || next.Topic("topic-7").Partitions[0].Leader != leader+10 || base.Topic("topic-7").Partitions[0].Leader != 1 {
				t.Errorf("fork %d sees another's change, or failed: %v", leader, err)
			}
		})
	}
	forks.Wait()
}

func TestCreatingATopicDoesNotCopyTheRest(t *testing.T) {
	cost := func(topics int) float64 {
		image, records := manyTopics(t, topics), createTopic(topics, "new", 1)
		return testing.AllocsPerRun(10, func() { apply(t, image, records...) })
	}
	if few, many := cost(100), cost(20_000); many > 2*few {
		t.Errorf("a topic takes %.0f allocations among 100 and %.0f among 20,000", few, many)
	}
}

func BenchmarkCreateTopic(b *testing.B) {
	for _, topics := range []int{1000, 100_000} {
		b.Run(fmt.Sprint("among ", topics), func(b *testing.B) {
			image, records := manyTopics(b, topics), createTopic(topics, "new", 1)
			b.ReportAllocs()
			for b.Loop() {
				apply(b, image, records...)
			}
		})
	}
}

func BenchmarkTopicByID(b *testing.B) {
	image := manyTopics(b, 10_000)
	b.ReportAllocs()
	for i := 0; b.Loop(); i++ {
		image.TopicByID(topicID(i % 10_000))
	}
}

func FuzzDecode(f *testing.F) {
	image, _ := apply(f, Empty(), sample()...)
	f.Add(EncodeRecords(sampleWithRemovals()))
	f.Add(image.EncodeSnapshot())
	f.Fuzz(func(t *testing.T, data []byte) {
		image, _ := DecodeSnapshot(data)
		if records, err := DecodeRecords(data); err == nil {
			image, _, _ = Empty().Apply(records)
		}
		if image == nil {
			return
		}
		again, err := DecodeSnapshot(image.EncodeSnapshot())
		if err != nil {
			t.Fatal(err)
		}
		if diff := difference(contents(image), contents(again)); diff != "" {
			t.Error(diff)
		}
	})
}
