package metadata

import (
	"bytes"
	"cmp"
	"maps"
	"slices"

	"github.com/millrace-io/millrace/internal/auth"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// Delta is the difference between two images.
type Delta struct {
	// Topics lists the deleted topics and then the rest, each by name, so a
	// recreated topic's deletion comes before its creation.
	Topics []TopicDelta
	// Brokers lists the ids whose registration came, changed or went.
	Brokers []int32
	// BrokerSettings is set if the cluster's defaults or any broker's overrides
	// changed, and with them perhaps the settings of every topic and group.
	BrokerSettings bool
	// Groups lists the groups whose overrides changed.
	Groups []string
	// ACLs lists those that came or went.
	ACLs []auth.ACL
}

// TopicDelta is the change to one topic id.
type TopicDelta struct {
	Old *Topic // Nil if the topic was created.
	New *Topic // Nil if it was deleted.
	// Partitions lists those of New that were added or changed, in order.
	Partitions []int32
	// Settings is set if New's overrides, default or Copy differ from Old's.
	Settings bool
}

// Diff compares any two images, such as the last one published and a snapshot.
// It visits all of both.
func Diff(old, next *Image) *Delta {
	b := builder{Image: next}
	for _, m := range []*Image{old, next} {
		for t := range m.Topics() {
			b.touchedTopics = append(b.touchedTopics, t.ID)
		}
		b.touchedBrokers = append(b.touchedBrokers, m.brokers.Keys()...)
		b.touchedGroups = append(b.touchedGroups, m.groupSettings.Keys()...)
		b.touchedACLs = append(b.touchedACLs, m.acls.Keys()...)
	}
	return b.delta(old)
}

func (b *builder) delta(old *Image) *Delta {
	d := &Delta{BrokerSettings: !slices.Equal(old.brokerSettings.Keys(), b.brokerSettings.Keys()) ||
		!slices.EqualFunc(old.brokerSettings.Values(), b.brokerSettings.Values(), maps.Equal)}

	slices.SortFunc(b.touchedTopics, func(x, y protocol.UUID) int { return bytes.Compare(x[:], y[:]) })
	for _, id := range slices.Compact(b.touchedTopics) {
		if t, changed := diffTopic(old.TopicByID(id), b.TopicByID(id)); changed {
			d.Topics = append(d.Topics, t)
		}
	}
	slices.SortFunc(d.Topics, func(x, y TopicDelta) int {
		switch {
		case x.New != nil && y.New != nil:
			return cmp.Compare(x.New.Name, y.New.Name)
		case x.New != nil:
			return 1
		case y.New != nil:
			return -1
		default:
			return cmp.Compare(x.Old.Name, y.Old.Name)
		}
	})

	slices.Sort(b.touchedBrokers)
	d.Brokers = slices.DeleteFunc(slices.Compact(b.touchedBrokers), func(id int32) bool {
		return old.Broker(id).Equal(b.Broker(id))
	})
	slices.Sort(b.touchedGroups)
	d.Groups = slices.DeleteFunc(slices.Compact(b.touchedGroups), func(id string) bool {
		return maps.Equal(old.groupSettings.get(id), b.groupSettings.get(id))
	})
	slices.Sort(b.touchedACLs)
	for _, key := range slices.Compact(b.touchedACLs) {
		if was, is := old.acls.get(key), b.acls.get(key); was != is {
			d.ACLs = append(d.ACLs, cmp.Or(was, is))
		}
	}
	return d
}

func diffTopic(old, next *Topic) (d TopicDelta, changed bool) {
	d = TopicDelta{Old: old, New: next}
	if next == nil || old == next {
		return d, old != next
	}
	for i, p := range next.Partitions {
		if before := old.Partition(int32(i)); before == nil || !before.Equal(p) {
			d.Partitions = append(d.Partitions, int32(i))
		}
	}
	if old == nil {
		d.Settings = len(next.Overrides) > 0 || next.DefaultMinISR > 0 || next.Copy.Phase != Native
		return d, true
	}
	d.Settings = !maps.Equal(old.Overrides, next.Overrides) || old.DefaultMinISR != next.DefaultMinISR || old.Copy != next.Copy
	return d, d.Settings || len(d.Partitions) > 0
}
