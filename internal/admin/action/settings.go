package action

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/wire/protocol"
)

const streamsPrefix = "streams."

// Settings changes an application's group settings, which take effect while it runs.
type Settings struct {
	Application string          `json:"application"`
	Executed    bool            `json:"executed"`
	Settings    []SettingChange `json:"settings"`
}

// SettingChange is a setting and, if Changed, its next value: nil for the broker's default.
type SettingChange struct {
	Name       string  `json:"name"`
	Value      string  `json:"value"`
	Overridden bool    `json:"overridden"`
	Changed    bool    `json:"changed"`
	To         *string `json:"to,omitempty"`
}

// PlanSettings has the broker check the values, of which an empty one restores the
// default. A name may lack its "streams." prefix. With none, it lists them all.
func PlanSettings(ctx context.Context, client *kgo.Client, app string, values map[string]string) (*Settings, error) {
	wanted := map[string]string{}
	for name, value := range values {
		wanted[streamsPrefix+strings.TrimPrefix(name, streamsPrefix)] = value
	}
	req := kmsg.NewPtrDescribeConfigsRequest()
	req.Resources = []kmsg.DescribeConfigsRequestResource{{ResourceType: kmsg.ConfigResourceTypeGroupConfig, ResourceName: app, ConfigNames: slices.Sorted(maps.Keys(wanted))}}
	resp, err := req.RequestWith(ctx, client)
	if err != nil {
		return nil, err
	}
	known := map[string]SettingChange{}
	for name := range wanted {
		known[name] = SettingChange{Name: name}
	}
	for _, resource := range resp.Resources {
		if err := protocol.FromWire(resource.ErrorCode, resource.ErrorMessage); err != nil {
			return nil, err
		}
		for _, c := range resource.Configs {
			if strings.HasPrefix(c.Name, streamsPrefix) {
				known[c.Name] = SettingChange{Name: c.Name, Value: *cmp.Or(c.Value, new("")), Overridden: c.Source == kmsg.ConfigSourceGroupConfig}
			}
		}
	}
	plan := &Settings{Application: app, Settings: []SettingChange{}}
	for _, name := range slices.Sorted(maps.Keys(known)) {
		setting := known[name]
		value, changed := wanted[name]
		if setting.Changed = changed; value != "" {
			setting.To = &value
		}
		plan.Settings = append(plan.Settings, setting)
	}
	if len(wanted) == 0 {
		return plan, nil
	}
	return plan, plan.alter(ctx, client, true)
}

// Run changes all or none.
func (plan *Settings) Run(ctx context.Context, client *kgo.Client) error {
	err := plan.alter(ctx, client, false)
	plan.Executed = err == nil
	return err
}

func (plan *Settings) alter(ctx context.Context, client *kgo.Client, validateOnly bool) error {
	resource := kmsg.IncrementalAlterConfigsRequestResource{ResourceType: kmsg.ConfigResourceTypeGroupConfig, ResourceName: plan.Application}
	for _, setting := range plan.Settings {
		change := kmsg.IncrementalAlterConfigsRequestResourceConfig{Name: setting.Name, Value: setting.To}
		if setting.To == nil {
			change.Op = kmsg.IncrementalAlterConfigOpDelete
		}
		if setting.Changed {
			resource.Configs = append(resource.Configs, change)
		}
	}
	resp, err := (&kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{resource}, ValidateOnly: validateOnly}).RequestWith(ctx, client)
	if err != nil {
		return err
	}
	for _, answer := range resp.Resources {
		if err := protocol.FromWire(answer.ErrorCode, answer.ErrorMessage); err != nil {
			return fmt.Errorf("cannot change the settings of %q: %w", plan.Application, err)
		}
	}
	return nil
}
