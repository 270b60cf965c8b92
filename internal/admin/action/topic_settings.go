package action

import (
	"cmp"
	"context"
	"fmt"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/millrace-io/millrace/internal/admin/inspect"
)

// TopicSettings gives internal topics the settings that the current topology asks for.
type TopicSettings struct {
	Application string                 `json:"application"`
	Executed    bool                   `json:"executed"`
	Settings    []inspect.UnmetSetting `json:"settings"`
}

// PlanTopicSettings covers the topics whose settings the caller may describe.
func PlanTopicSettings(app *inspect.Application) *TopicSettings {
	return &TopicSettings{Application: app.ID, Settings: append([]inspect.UnmetSetting{}, app.UnmetSettings...)}
}

// Run changes each topic's settings together, since one may bound another.
func (plan *TopicSettings) Run(ctx context.Context, cluster Cluster) error {
	changes := map[string][]kadm.AlterConfig{}
	for _, s := range plan.Settings {
		changes[s.Topic] = append(changes[s.Topic], kadm.AlterConfig{Name: s.Name, Value: &s.Wanted})
	}
	for topic, configs := range changes {
		answers, err := cluster.Admin.AlterTopicConfigs(ctx, configs, topic)
		for _, answer := range answers {
			err = cmp.Or(err, WithMessage(answer.Err, answer.ErrMessage))
		}
		if err != nil {
			return fmt.Errorf("cannot change the settings of %q: %w", topic, err)
		}
	}
	plan.Executed = true
	return nil
}
