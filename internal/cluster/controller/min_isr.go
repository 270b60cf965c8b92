package controller

import (
	"log/slog"
	"maps"
	"slices"
	"strconv"

	"github.com/millrace-io/millrace/internal/cluster/metadata"
	"github.com/millrace-io/millrace/internal/config"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// A topic's min.insync.replicas has a default that follows its replicas. From
// Version2 that has a record of its own, and every setting wins over it. Before,
// the only place that every node reads is among the topic's own settings.

// defaultMinISR lets a topic that can afford it lose a broker's disk and stay
// writable with one broker down.
func defaultMinISR(factor int) int32 {
	if factor >= fullReplication {
		return 2
	}
	return 1
}

func defaultMinISROf(t *metadata.Topic) int32 {
	factor := fullReplication
	for _, p := range t.Partitions {
		factor = min(factor, len(p.Replicas))
	}
	return defaultMinISR(factor)
}

func (m *machine) storesDefaults() bool { return m.image.ClusterVersion() >= metadata.Version2 }

// giveDefaultMinISR completes a topic that is about to be created.
func (m *machine) giveDefaultMinISR(t *metadata.Topic, factor int) {
	if m.storesDefaults() {
		t.DefaultMinISR = defaultMinISR(factor)
	} else if !config.MinInsyncReplicas.IsSet(t.Settings(m.settings())) {
		t.Overrides[config.MinInsyncReplicas.Name()] = strconv.Itoa(int(defaultMinISR(factor)))
	}
}

// updateDefaultMinISR records the default that a topic's replicas call for.
func (m *machine) updateDefaultMinISR(t *metadata.Topic) {
	next := *t
	if next.DefaultMinISR = defaultMinISROf(t); m.storesDefaults() && next.DefaultMinISR != t.DefaultMinISR {
		m.forgetEligible(t, next.Settings(m.settings()))
		m.write(metadata.Record{DefaultMinISR: &metadata.DefaultMinISR{TopicID: t.ID, Replicas: next.DefaultMinISR}})
	}
}

// followReplicas follows the end of a topic's last reassignment. The minimum rises
// only now, or writes would stop until the copies were made.
func (m *machine) followReplicas(t *metadata.Topic) {
	if t.DefaultMinISR > 0 {
		m.updateDefaultMinISR(t)
	}
}

// forgetEligible precedes a change of settings. Under another minimum the high
// watermark may pass the eligible replicas.
func (m *machine) forgetEligible(t *metadata.Topic, after *config.Values) {
	e := m.edit(t)
	if int(config.MinInsyncReplicas.Get(after)) == e.minISR {
		return
	}
	for i, p := range t.Partitions {
		if len(p.ELR) > 0 {
			cleared := *p
			cleared.ELR = nil
			e.store(int32(i), cleared)
		}
	}
	e.finish()
}

// keepMinISR puts back what an alteration must not take away.
func (m *machine) keepMinISR(a Alteration, next map[string]string, below *config.Values) {
	key := config.MinInsyncReplicas
	if _, named := next[key.Name()]; named {
		return
	}
	if a.Resource == metadata.ClusterDefaults && key.IsSet(m.static) {
		next[key.Name()] = strconv.Itoa(int(key.Get(m.static)))
	}
	if a.Resource.Type != metadata.TopicResource || key.IsSet(below) {
		return
	}
	t := m.image.Topic(a.Resource.Name)
	switch value, had := t.Overrides[key.Name()]; {
	case had && a.Replace && t.DefaultMinISR == 0:
		// The client may never have known of the value stored at creation.
		next[key.Name()] = value
	case had && !m.storesDefaults():
		next[key.Name()] = strconv.Itoa(int(defaultMinISROf(t)))
	}
}

// alterOverrides is setOverrides for a client's change, which brings topics from
// before Version2 into line.
func (m *machine) alterOverrides(a Alteration, overrides map[string]string) {
	name := config.MinInsyncReplicas.Name()
	touched := m.image.Overrides(a.Resource)[name] != overrides[name] ||
		slices.ContainsFunc(a.Changes, func(c config.Change) bool { return c.Name == name && !a.Replace })
	var storedAtCreation []string
	switch {
	case !touched || !m.storesDefaults():
	case a.Resource.Type == metadata.TopicResource:
		m.updateDefaultMinISR(m.image.Topic(a.Resource.Name))
	case a.Resource == metadata.ClusterDefaults:
		wanted := config.MinInsyncReplicas.Get(m.static.With(config.ClusterDefault, overrides))
		for t := range m.image.Topics() {
			own, has := t.Overrides[name]
			switch usual := defaultMinISROf(t); {
			case t.DefaultMinISR > 0:
			case !has:
				m.updateDefaultMinISR(t)
			// Someone may have chosen the very same value, so it gives way only upwards.
			case own == strconv.Itoa(int(usual)) && wanted > usual && !m.choosesMinISR(t.Name):
				storedAtCreation = append(storedAtCreation, t.Name)
			}
		}
	}
	m.setOverrides(a.Resource, overrides)
	for _, topic := range storedAtCreation {
		m.updateDefaultMinISR(m.image.Topic(topic))
		rest := maps.Clone(m.image.Topic(topic).Overrides)
		delete(rest, name)
		m.setOverrides(metadata.Resource{Type: metadata.TopicResource, Name: topic}, rest)
	}
}

func (m *machine) choosesMinISR(topic string) bool {
	return topic == protocol.TransactionTopic && config.TransactionTopicMinISR.IsSet(m.static)
}

// shareMinISR copies a static min.insync.replicas into the log. Eligible leaders
// are safe only if the controller and every broker use the same value.
func (m *machine) shareMinISR() {
	minISR := config.MinInsyncReplicas
	if !minISR.IsSet(m.static) {
		return
	}
	static, stored := minISR.Get(m.static), m.image.Overrides(metadata.ClusterDefaults)
	if _, shared := stored[minISR.Name()]; !shared {
		overrides := map[string]string{minISR.Name(): strconv.Itoa(int(static))}
		maps.Copy(overrides, stored)
		m.setOverrides(metadata.ClusterDefaults, overrides)
	} else if inForce := minISR.Get(m.settings()); inForce != static {
		m.report(slog.LevelWarn, "The cluster's stored min.insync.replicas overrides this node's; alter or delete it as a default for all brokers",
			slog.Int("stored", int(inForce)), slog.Int("static", int(static)))
	}
}
