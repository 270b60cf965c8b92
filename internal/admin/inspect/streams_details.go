package inspect

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/streams/overview"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// maxTimedPartitions bounds the fetches that turn lags into times.
const maxTimedPartitions = 256

// addLagTimes reads the first unread record of the partitions that are furthest
// behind. A task's time stays unknown if any of its partitions' does.
func (in *Inspector) addLagTimes(ctx context.Context, m *view, app *Application) {
	type place struct {
		topic string
		Position
	}
	ages := map[protocol.TopicPartition]int64{}
	var behind []place
	for _, input := range app.Inputs {
		for _, p := range input.Partitions {
			if p.Lag == 0 {
				ages[protocol.TopicPartition{Topic: input.Topic, Partition: p.Partition}] = 0
			} else if p.Lag > 0 && p.Member != "" {
				behind = append(behind, place{input.Topic, p})
			}
		}
	}
	slices.SortStableFunc(behind, func(a, b place) int { return int(b.Lag - a.Lag) })
	behind = behind[:min(len(behind), maxTimedPartitions)]
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	found, errs := each(behind, func(at place) (int64, error) {
		return in.age(ctx, m.topics[at.topic], *m.partition(at.topic, at.Partition), at.Committed)
	})
	for i, at := range behind {
		if errs[i] == nil && found[i] != Unknown {
			ages[protocol.TopicPartition{Topic: at.topic, Partition: at.Partition}] = found[i]
		}
	}
	for i := range app.Instances {
		app.addTimesTo(&app.Instances[i], ages)
	}
}

func (in *Inspector) age(ctx context.Context, topic *Topic, p Partition, committed int64) (int64, error) {
	const oneBatchOrSo = 16 << 10
	options := kgo.ProcessFetchPartitionOpts{Offset: max(committed, p.Start)}
	answer, err := in.fetchUpTo(ctx, topic, p, options.Offset, false, oneBatchOrSo)
	if err != nil {
		return Unknown, err
	}
	fetched, next := kgo.ProcessFetchPartition(options, answer, kgo.DefaultDecompressor(), nil)
	switch {
	case len(fetched.Records) > 0 && fetched.Records[0].Timestamp.UnixMilli() >= 0:
		return max(time.Since(fetched.Records[0].Timestamp).Milliseconds(), 0), nil
	case len(fetched.Records) == 0 && next >= p.End:
		return 0, nil // Only markers are left.
	default:
		return Unknown, fetched.Err
	}
}

func (a *Application) addTimesTo(instance *overview.Instance, ages map[protocol.TopicPartition]int64) {
	var oldest int64
	var rate float64
	active, timed, rated := 0, 0, 0
	for _, member := range instance.Members {
		for i := range member.Tasks {
			task := &member.Tasks[i]
			if task.Role != overview.Active {
				continue
			}
			lag, known := int64(0), true
			for _, input := range a.Inputs {
				if int(task.Partition) < len(input.Partitions) && slices.Contains(a.subtopology(task.Subtopology).Inputs(), input.Topic) {
					age, found := ages[protocol.TopicPartition{Topic: input.Topic, Partition: task.Partition}]
					lag, known = max(lag, age), known && found
				}
			}
			if active++; known {
				task.LagMs, oldest, timed = &lag, max(oldest, lag), timed+1
			}
			if task.InputRate != nil {
				rate, rated = rate+*task.InputRate, rated+1
			}
		}
	}
	if active > 0 && timed == active {
		instance.LagMs = &oldest
	}
	if active > 0 && rated == active {
		instance.InputRate = &rate
	}
}

// UnmetSetting is a setting that a topology asks for and its topic lacks. The broker
// applies them only when it creates the topic.
type UnmetSetting struct {
	Topic  string `json:"topic"`
	Name   string `json:"name"`
	Value  string `json:"value"`
	Wanted string `json:"wanted"`
}

// unmetSettings leaves out the topics whose settings cannot be read.
func (in *Inspector) unmetSettings(ctx context.Context, app *Application) (unmet []UnmetSetting) {
	req := kmsg.NewPtrDescribeConfigsRequest()
	for _, topic := range slices.Sorted(maps.Keys(app.TopicSettings)) {
		req.Resources = append(req.Resources, kmsg.DescribeConfigsRequestResource{
			ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: topic, ConfigNames: slices.Sorted(maps.Keys(app.TopicSettings[topic])),
		})
	}
	if len(req.Resources) == 0 {
		return nil
	}
	resp, err := askAny[*kmsg.DescribeConfigsResponse](ctx, in, req)
	if err != nil {
		return nil
	}
	items := func(list string) []string {
		return slices.Sorted(slices.Values(strings.Fields(strings.ReplaceAll(list, ",", " "))))
	}
	for _, resource := range resp.Resources {
		for _, c := range resource.Configs {
			if wanted, asked := app.TopicSettings[resource.ResourceName][c.Name]; asked && !slices.Equal(items(wanted), items(text(c.Value))) {
				unmet = append(unmet, UnmetSetting{resource.ResourceName, c.Name, text(c.Value), wanted})
			}
		}
	}
	return unmet
}
