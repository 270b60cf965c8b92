package migration

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/cluster/controller"
	"github.com/millrace-io/millrace/internal/cluster/metadata"
	"github.com/millrace-io/millrace/internal/cluster/peer"
	"github.com/millrace-io/millrace/internal/config"
)

// inherited lists the settings that decide which records a topic keeps and takes. Where the
// two clusters' defaults differ, the copy gets the source's as its own.
var inherited = []string{
	config.CleanupPolicy.Name(), config.RetentionMs.Name(), config.RetentionBytes.Name(), config.DeleteRetentionMs.Name(),
	config.MinCompactionLagMs.Name(), config.MaxCompactionLagMs.Name(), config.MaxMessageBytes.Name(), config.CompressionType.Name(),
	config.TimestampType.Name(), config.TimestampBeforeMaxMs.Name(), config.TimestampAfterMaxMs.Name(),
}

// local lists those that name a cluster's brokers, so that each side has its own.
var local = []string{config.LeaderThrottledReplicas.Name(), config.FollowerThrottledReplicas.Name()}

// leftBehind gathers the resources that lose a setting, by the setting and the reason.
type leftBehind map[string][]string

func (l leftBehind) lines(kind string) (lines []string) {
	for _, setting := range slices.Sorted(maps.Keys(l)) {
		slices.Sort(l[setting])
		lines = append(lines, fmt.Sprintf("%s (%s %s)", setting, kind, list(l[setting], ", ")))
	}
	return lines
}

func (s *Steward) readSettings(ctx context.Context, v *survey) error {
	image := s.cfg.Image()
	cluster := image.ClusterSettings(s.cfg.Settings)
	factor := int(config.DefaultReplicationFactor.Get(controller.WithClusterDefaults(cluster, image)))
	defaults := map[string]string{}
	for _, entry := range config.Describe(config.Topic, cluster) {
		if entry.Value != nil && slices.Contains(inherited, entry.Name) {
			defaults[entry.Name] = *entry.Value
		}
	}

	described, err := v.source.describe(ctx, metadata.TopicResource, slices.Sorted(maps.Keys(v.topics)))
	if err != nil {
		return err
	}
	left := leftBehind{}
	v.topicSettings = map[string]map[string]string{}
	for name, entries := range described {
		here, replicas := image.Topic(name), factor
		overrides := chosenSettings(entries, config.TopicOverride, defaults)
		for _, setting := range local {
			if delete(overrides, setting); here != nil && here.Overrides[setting] != "" {
				overrides[setting] = here.Overrides[setting]
			}
		}
		if here != nil {
			replicas = len(here.Partitions[0].Replicas) - len(here.Partitions[0].Adding)
		}
		minISR := config.MinInsyncReplicas.Name()
		if wanted, _ := strconv.Atoi(overrides[minISR]); wanted > replicas {
			reason := fmt.Sprintf("setting %s=%d: a copy has fewer replicas than that", minISR, wanted)
			left[reason] = append(left[reason], strconv.Quote(name))
			delete(overrides, minISR)
		}
		v.topicSettings[name] = left.sift(name, overrides, config.TopicOverride, config.Topic, cluster)
	}
	v.notCopied = append(v.notCopied, left.lines("topic")...)
	return v.readGroupSettings(ctx, cluster)
}

func (v *survey) readGroupSettings(ctx context.Context, cluster *config.Values) error {
	versions, err := v.source.newest(ctx)
	// Groups have had settings since Kafka 4.0, and a list of those that do since 4.1.
	if err != nil || versions[kmsg.ConsumerGroupHeartbeat] < 1 {
		return err
	}
	groups, followed := v.groupsWithOffsets(), v.followed()
	if versions[kmsg.ListConfigResources] >= 1 {
		req := kmsg.NewPtrListConfigResourcesRequest()
		req.ResourceTypes = []int8{int8(metadata.GroupResource)}
		if resp, err := req.RequestWith(ctx, v.source.client); err == nil && resp.ErrorCode == 0 {
			groups = nil
			for _, r := range resp.ConfigResources {
				groups = append(groups, r.Name)
			}
		}
	}
	groups = slices.DeleteFunc(sortedSet(groups), func(id string) bool { return id == "" || !followed(id) })
	described, err := v.source.describe(ctx, metadata.GroupResource, groups)
	if err != nil {
		return err
	}
	left := leftBehind{}
	v.groupSettings = map[string]map[string]string{}
	for _, id := range groups {
		if entries, readable := described[id]; readable {
			v.groupSettings[id] = left.sift(id, chosenSettings(entries, config.GroupOverride, nil), config.GroupOverride, config.Group, cluster)
		} else {
			const reason = "settings: the source's user lacks DESCRIBE_CONFIGS"
			left[reason] = append(left[reason], strconv.Quote(id))
		}
	}
	v.notCopied = append(v.notCopied, left.lines("group")...)
	return nil
}

func groupResource(id string) metadata.Resource {
	return metadata.Resource{Type: metadata.GroupResource, Name: id}
}

// chosenSettings returns those that are the resource's own, or differ from the given defaults.
func chosenSettings(entries []config.Entry, own config.Source, defaults map[string]string) map[string]string {
	chosen := map[string]string{}
	for _, entry := range entries {
		if ours, matters := defaults[entry.Name]; entry.Value != nil && (entry.Source == own || matters && ours != *entry.Value) {
			chosen[entry.Name] = *entry.Value
		}
	}
	return chosen
}

// sift returns the overrides that work here, and notes the others.
func (l leftBehind) sift(resource string, overrides map[string]string, own config.Source, scope config.Scope, cluster *config.Values) map[string]string {
	if config.Validate(own, overrides, cluster) == nil && len(config.Notices(scope, overrides)) == 0 {
		return overrides
	}
	kept := map[string]string{}
	for _, name := range slices.Sorted(maps.Keys(overrides)) {
		kept[name] = overrides[name]
		reason := fmt.Sprintf("setting %s=%s: ", name, overrides[name])
		if err := config.Validate(own, kept, cluster); err != nil {
			reason += err.Error()
		} else if len(config.Notices(scope, kept)) > 0 {
			reason += "it has no effect in Millrace"
		} else {
			continue
		}
		l[reason] = append(l[reason], strconv.Quote(resource))
		delete(kept, name)
	}
	return kept
}

// planGroups keeps what is set only here, such as the settings that Kafka lacks.
func (s *Steward) planGroups(v *survey, step *peer.CopyRequest) {
	step.Groups = map[string]map[string]string{}
	for id, overrides := range v.groupSettings {
		here, merged := s.cfg.Image().Overrides(groupResource(id)), map[string]string{}
		maps.Copy(merged, here)
		if maps.Copy(merged, overrides); !maps.Equal(here, merged) {
			step.Groups[id] = merged
		}
	}
}
