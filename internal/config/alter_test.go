package config

import (
	"errors"
	"math"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestEveryDefaultIsValid(t *testing.T) {
	for _, definitions := range table {
		for name, d := range definitions {
			if err := d.check(d.fallback); err != nil && d.fallback != null {
				t.Errorf("%s=%q: %v", name, d.fallback, err)
			}
			if d.doc == "" && !d.inert {
				t.Errorf("%s is undocumented", name)
			}
		}
	}
}

func TestTheStrongestSourceWins(t *testing.T) {
	var v *Values
	for _, layer := range []struct {
		source      Source
		name, value string
		want        int64
	}{
		{Static, "unrelated", "", 168 * hour},
		{Static, "log.retention.hours", "9223372036854775807", math.MaxInt64 / hour * hour},
		{Static, "log.retention.minutes", "-1", -1},
		{ClusterDefault, "log.retention.ms", "3", 3},
		{BrokerOverride, "log.retention.ms", "2", 2},
		{BrokerOverride, "retention.ms", "99", 2},
		{TopicOverride, "retention.ms", " 1 ", 1},
	} {
		if v = v.With(layer.source, map[string]string{layer.name: layer.value}); RetentionMs.Get(v) != layer.want {
			t.Errorf("with %s=%s, retention is %d, want %d", layer.name, layer.value, RetentionMs.Get(v), layer.want)
		}
	}
}

func TestAlter(t *testing.T) {
	change := func(op kmsg.IncrementalAlterConfigOp) func(name, value string) []Change {
		return func(name, value string) []Change { return []Change{{name, op, &value}} }
	}
	set, remove := change(kmsg.IncrementalAlterConfigOpSet), change(kmsg.IncrementalAlterConfigOpDelete)
	add, subtract := change(kmsg.IncrementalAlterConfigOpAppend), change(kmsg.IncrementalAlterConfigOpSubtract)
	for _, c := range []struct {
		source  Source
		changes []Change
		want    map[string]string
		err     error
	}{
		{TopicOverride, add("cleanup.policy", "compact,delete"), map[string]string{"cleanup.policy": "delete,compact"}, nil},
		{TopicOverride, subtract("cleanup.policy", "delete"), map[string]string{"cleanup.policy": ""}, nil},
		{TopicOverride, remove("no.such", ""), map[string]string{}, nil},
		{TopicOverride, set("no.such", "1"), nil, kerr.InvalidConfig},
		{TopicOverride, set("retention.ms", "-2"), nil, kerr.InvalidConfig},
		{TopicOverride, add("retention.ms", "1"), nil, kerr.InvalidConfig},
		{TopicOverride, set("remote.storage.enable", "true"), nil, kerr.InvalidConfig},
		{TopicOverride, set("leader.replication.throttled.replicas", "0:1,x"), nil, kerr.InvalidConfig},
		{TopicOverride, slices.Concat(set("min.compaction.lag.ms", "5"), set("max.compaction.lag.ms", "4")), nil, kerr.InvalidConfig},
		{TopicOverride, slices.Concat(set("retention.ms", "1"), remove("retention.ms", "")), nil, kerr.InvalidRequest},
		{TopicOverride, []Change{{Name: "retention.ms"}}, nil, kerr.InvalidRequest},
		{GroupOverride, set("streams.num.standby.replicas", "2"), map[string]string{"streams.num.standby.replicas": "2"}, nil},
		{GroupOverride, set("streams.num.standby.replicas", "3"), nil, kerr.InvalidConfig},
		{GroupOverride, set("streams.session.timeout.ms", "10000"), nil, kerr.InvalidConfig},
		{BrokerOverride, set("num.io.threads", "9"), nil, kerr.InvalidConfig},
		{ClusterDefault, set("no.such", "9"), nil, kerr.InvalidConfig},
		{ClusterDefault, set("listener.name.a.log.retention.ms", "9"), nil, kerr.InvalidConfig},
		{BrokerOverride, set("max.acls", "9"), nil, kerr.InvalidConfig},
		{BrokerOverride, set("unclean.leader.election.enable", "true"), nil, kerr.InvalidConfig},
		{BrokerOverride, set("node.id", "2"), nil, kerr.InvalidRequest},
		{BrokerOverride, set("min.insync.replicas", "2"), nil, kerr.InvalidConfig},
	} {
		got, err := Alter(c.source, nil, c.changes, nil)
		if !errors.Is(err, c.err) || err == nil && !cmp.Equal(got, c.want) {
			t.Errorf("%s %+v gave %v, %v; want %v, %v", c.source, c.changes, got, err, c.want, c.err)
		}
	}
}

func TestWhatAnEarlierReleaseStoredInVainBlocksNoChange(t *testing.T) {
	stored := map[string]string{"num.io.threads": "9", "max.acls": "9"}
	got, err := Alter(BrokerOverride, stored, []Change{{"log.retention.ms", kmsg.IncrementalAlterConfigOpSet, new("1")}, {Name: "max.acls", Op: kmsg.IncrementalAlterConfigOpDelete}}, nil)
	if want := map[string]string{"num.io.threads": "9", "log.retention.ms": "1"}; err != nil || !cmp.Equal(got, want) {
		t.Errorf("%v, %v", got, err)
	}
}

func TestDescribeShowsSourcesAndHidesSecrets(t *testing.T) {
	v := (*Values)(nil).With(Static, map[string]string{"log.retention.hours": "1", "ssl.key.password": "secret", "num.io.threads": "9"})
	v = v.With(ClusterDefault, map[string]string{"my.token": "secret"})
	find := func(entries []Entry, name string) *Entry {
		if i := slices.IndexFunc(entries, func(e Entry) bool { return e.Name == name }); i >= 0 {
			return &entries[i]
		}
		return nil
	}
	e := find(Describe(Topic, v), "retention.ms")
	if *e.Value != "3600000" || e.Source != Static || e.ReadOnly || len(e.ConfigSynonyms) != 2 || *e.ConfigSynonyms[1].Value != "168" {
		t.Errorf("retention.ms is %+v", e)
	}
	for _, name := range []string{"ssl.key.password", "my.token"} {
		if e := find(Describe(Broker, v), name); e.Value != nil || !e.IsSensitive || e.ConfigSynonyms[0].Value != nil {
			t.Errorf("%s shows as %+v", name, e)
		}
	}
	if e := find(Describe(Broker, v), "num.io.threads"); e != nil {
		t.Errorf("a setting that is not in force shows as %+v", e)
	}
	const lag = "streams.acceptable.recovery.lag"
	if find(Describe(Group, v), lag) != nil || find(Describe(Group, v.With(GroupOverride, map[string]string{lag: "1"})), lag) == nil {
		t.Errorf("%s should show only once it is set", lag)
	}
}
