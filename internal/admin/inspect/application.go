package inspect

import (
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

	Lag    int64   `json:"lag"`
	Inputs []Input `json:"inputs,omitempty"`
	// UnmetSettings are those of TopicSettings that the topics lack. Lists leave them out.
	UnmetSettings []UnmetSetting `json:"unmetSettings,omitempty"`
	// Description is the current processor graph, if the application has sent one.
	Description *topologystore.Description `json:"description,omitempty"`
	// Descriptions are the last distinct ones, the oldest first. Lists leave them out.
	Descriptions []description.Version `json:"descriptions,omitempty"`
}
