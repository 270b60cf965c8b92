package inspect

import (
	"slices"
	"strings"

	"github.com/millrace-io/millrace/internal/streams/description"
	"github.com/millrace-io/millrace/internal/streams/overview"
	"github.com/millrace-io/millrace/topologystore"
)

// Application is a streams group: what its coordinator knows, and what follows
// from its topics.
type Application struct {
	Listing
	// Detailed is set if the cluster is Millrace. Apache Kafka tells no versions,
	// rebalances, reasons or progress, and of problems only missing topics.
	Detailed bool `json:"detailed"`
	overview.Application

	Progress
	// HistoryWithheld is set if its versions and rebalances name topics hidden from the caller.
	HistoryWithheld bool `json:"historyWithheld,omitempty"`
	// MissingOutputs are the topics that it writes, and that do not exist.
	MissingOutputs []string `json:"missingOutputs,omitempty"`
	// Unwritable are the outputs and internal topics in which some partition can commit no write.
	Unwritable []string `json:"unwritable,omitempty"`
	// UnmetSettings are those of TopicSettings that the topics lack. Lists leave them out.
	UnmetSettings []UnmetSetting `json:"unmetSettings,omitempty"`
	// Description is the current processor graph, if the application has sent one.
	Description *topologystore.Description `json:"description,omitempty"`
	// Descriptions are the last distinct ones, the latest to become current last. Lists leave them out.
	Descriptions []description.Version `json:"descriptions,omitempty"`
}

// DescribedAs drops the application's prefix from an internal topic, as the client
// does in a description.
func (a *Application) DescribedAs(topic string) string { return strings.TrimPrefix(topic, a.ID+"-") }

// Borders returns the topics that lead into and out of an application. Only a
// description tells what it writes, and what its global stores read.
func (a *Application) Borders() (reads, writes []string) {
	internal := map[string]bool{"": true}
	for _, sub := range a.Subtopologies {
		reads = append(reads, sub.Sources...)
		for _, topic := range sub.RepartitionSources {
			internal[topic], internal[a.DescribedAs(topic)] = true, true
		}
	}
	if d := a.Description; d != nil {
		for _, sub := range d.Subtopologies {
			for _, node := range sub.Nodes {
				if !internal[node.SinkTopic] {
					writes = append(writes, node.SinkTopic)
				}
			}
		}
		for _, global := range d.GlobalStores {
			reads = append(reads, global.Source.SourceTopics...)
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(reads))), slices.Compact(slices.Sorted(slices.Values(writes)))
}

// Predecessor returns the index of the description that another replaced, or -1. Where
// that was not recorded it is the one before, unless that has come since.
func (a *Application) Predecessor(i int) int {
	switch {
	case i < 0:
		return -1
	case a.Descriptions[i].Replaced != "":
		return slices.IndexFunc(a.Descriptions, func(d description.Version) bool { return d.Hash == a.Descriptions[i].Replaced })
	case i > 0 && a.Descriptions[i-1].Since.IsZero():
		return i - 1
	default:
		return -1
	}
}

// written returns the existing topics that it writes.
func (a *Application) written(m *view) []string {
	_, topics := a.Borders()
	topics = append(topics, overview.Outline(a.Subtopologies).InternalTopics()...)
	return slices.DeleteFunc(topics, func(topic string) bool { return m.topics[topic] == nil })
}
