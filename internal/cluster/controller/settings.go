package controller

import (
	"log/slog"
	"maps"
	"slices"
	"strconv"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/millrace-io/millrace/internal/cluster/metadata"
	"github.com/millrace-io/millrace/internal/config"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// Alteration is the changes to one resource's settings.
type Alteration struct {
	Resource metadata.Resource
	Changes  []config.Change
	// Replace drops the overrides that Changes does not name.
	Replace bool
}

func (m *machine) alterSettings(alterations []Alteration, validateOnly bool) []error {
	results := make([]error, len(alterations))
	for i, a := range alterations {
		overrides, err := m.altered(a)
		if results[i] = err; err != nil || validateOnly {
			continue
		}
		m.noticeInert(a.Resource, overrides)
		m.setOverrides(a.Resource, overrides)
	}
	return results
}

// noticeInert logs the overrides that are new to a resource and have no effect.
func (m *machine) noticeInert(r metadata.Resource, overrides map[string]string) {
	scope := config.Broker
	switch r.Type {
	case metadata.TopicResource:
		scope = config.Topic
	case metadata.GroupResource:
		scope = config.Group
	}
	added := maps.Clone(overrides)
	for name := range m.image.Overrides(r) {
		delete(added, name)
	}
	for _, notice := range config.Notices(scope, added) {
		m.report(slog.LevelInfo, notice, slog.String(scope.String(), r.Name))
	}
}

func (m *machine) altered(a Alteration) (map[string]string, error) {
	source, below, err := m.layerOf(a.Resource)
	if err != nil {
		return nil, err
	}
	stored := m.image.Overrides(a.Resource)
	current := stored
	if a.Replace {
		current = nil
	}
	next, err := config.Alter(source, current, a.Changes, below)
	if err != nil {
		return nil, err
	}
	minISR := config.MinInsyncReplicas
	if _, named := next[minISR.Name()]; !named {
		switch value, had := stored[minISR.Name()]; {
		case source == config.ClusterDefault && minISR.IsSet(m.static):
			next[minISR.Name()] = strconv.Itoa(int(minISR.Get(m.static)))
		case source == config.TopicOverride && a.Replace && had && !minISR.IsSet(below):
			// The client may never have known of the value stored at creation.
			next[minISR.Name()] = value
		}
	}
	return next, nil
}

// layerOf returns the source of a resource's overrides, and those below it.
func (m *machine) layerOf(r metadata.Resource) (config.Source, *config.Values, error) {
	switch {
	case r.Type == metadata.TopicResource:
		if m.image.Topic(r.Name) == nil {
			return 0, nil, unknownTopic(r.Name)
		}
		return config.TopicOverride, m.settings(), nil
	case r.Type == metadata.GroupResource:
		if r.Name == "" {
			return 0, nil, protocol.Errorf(kerr.InvalidRequest, "groups have no default resource; name a group, or set the broker's group.* setting")
		}
		return config.GroupOverride, m.settings(), nil
	case r == metadata.ClusterDefaults:
		return config.ClusterDefault, m.static, nil
	case r.Type == metadata.BrokerResource:
		id, err := strconv.ParseInt(r.Name, 10, 32)
		if err != nil || id < 0 || strconv.Itoa(int(id)) != r.Name {
			return 0, nil, protocol.Errorf(kerr.InvalidRequest, "%.250q is not a broker id; give a number, or an empty name for all brokers", r.Name)
		}
		if m.image.Broker(int32(id)) == nil && m.image.Overrides(r) == nil {
			return 0, nil, protocol.Errorf(kerr.InvalidRequest, "no broker is registered with id %d", id)
		}
		return config.BrokerOverride, m.settings(), nil
	default:
		return 0, nil, protocol.Errorf(kerr.InvalidRequest, "resources of type %s have no settings here; name a topic, broker or group", r.Type)
	}
}

func settingsRecord(r metadata.Resource, overrides map[string]string) metadata.Record {
	return metadata.Record{Settings: &metadata.SettingsRecord{Resource: r, Overrides: overrides}}
}

// setOverrides stores a resource's settings, with what they mean for elections.
func (m *machine) setOverrides(r metadata.Resource, overrides map[string]string) {
	if maps.Equal(m.image.Overrides(r), overrides) {
		return
	}
	var topics []*metadata.Topic
	var after func(*metadata.Topic) *config.Values
	switch {
	case r.Type == metadata.TopicResource:
		topics = []*metadata.Topic{m.image.Topic(r.Name)}
		after = func(*metadata.Topic) *config.Values { return m.settings().With(config.TopicOverride, overrides) }
	case r == metadata.ClusterDefaults:
		topics = slices.Collect(m.image.Topics())
		after = func(t *metadata.Topic) *config.Values {
			return t.Settings(m.static.With(config.ClusterDefault, overrides))
		}
	}

	allowsUnclean := false
	for _, t := range topics {
		e, v := m.edit(t), after(t)
		allowsUnclean = allowsUnclean || !e.unclean && config.UncleanLeaderElection.Get(v)
		if int(config.MinInsyncReplicas.Get(v)) == e.minISR {
			continue
		}
		// Under another minimum the high watermark may pass the eligible replicas.
		for i, p := range t.Partitions {
			if len(p.ELR) > 0 {
				cleared := *p
				cleared.ELR = nil
				e.store(int32(i), cleared)
			}
		}
		e.finish()
	}
	m.write(settingsRecord(r, overrides))
	if allowsUnclean {
		m.electLeaderless()
	}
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
