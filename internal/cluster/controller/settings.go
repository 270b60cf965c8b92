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
		m.noticeInert(a.Resource, m.image.Overrides(a.Resource), overrides)
		m.alterOverrides(a, overrides)
	}
	return results
}

// noticeInert logs the overrides that are new to a resource and have no effect.
func (m *machine) noticeInert(r metadata.Resource, before, overrides map[string]string) {
	scope := config.Broker
	switch r.Type {
	case metadata.TopicResource:
		scope = config.Topic
	case metadata.GroupResource:
		scope = config.Group
	case metadata.SubscriptionResource:
		scope = config.Subscription
	}
	added := maps.Clone(overrides)
	for name := range before {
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
	current := m.image.Overrides(a.Resource)
	if a.Replace {
		current = nil
	}
	next, err := config.Alter(source, current, a.Changes, below)
	if err != nil {
		return nil, err
	}
	m.keepMinISR(a, next, below)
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
	case r.Type == metadata.SubscriptionResource:
		return config.SubscriptionOverride, nil, m.admitSubscription(r)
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

// maxSubscriptions bounds the work of each push of a client's metrics.
const maxSubscriptions = 100

func (m *machine) admitSubscription(r metadata.Resource) error {
	switch {
	case r.Name == "":
		return protocol.Errorf(kerr.InvalidRequest, "the subscription's name is empty; name it")
	case m.image.ClusterVersion() < metadata.Version2:
		return protocol.Errorf(kerr.InvalidRequest, "a node of an earlier release could not read a subscription; finish the upgrade first")
	case m.image.Overrides(r) == nil && len(m.image.Subscriptions()) >= maxSubscriptions:
		return protocol.Errorf(kerr.InvalidRequest, "there are %d subscriptions to clients' metrics, which is the limit; delete one", maxSubscriptions)
	}
	return nil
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
		after = func(t *metadata.Topic) *config.Values {
			next := *t
			next.Overrides = overrides
			return next.Settings(m.settings())
		}
	case r == metadata.ClusterDefaults:
		topics = slices.Collect(m.image.Topics())
		after = func(t *metadata.Topic) *config.Values {
			return t.Settings(m.static.With(config.ClusterDefault, overrides))
		}
	}

	allowsUnclean := false
	for _, t := range topics {
		v := after(t)
		allowsUnclean = allowsUnclean || !m.edit(t).unclean && config.UncleanLeaderElection.Get(v)
		m.forgetEligible(t, v)
	}
	m.write(settingsRecord(r, overrides))
	if allowsUnclean {
		m.electLeaderless()
	}
}
