package overview

import (
	"encoding/json"
	"time"

	"github.com/millrace-io/millrace/internal/streams/topology"
)

// More kinds of problem, which no heartbeat status spells.
const (
	UnfinishedAction = "UNFINISHED_ACTION"
	RefusedBuild     = "REFUSED_BUILD"
)

// Operations is what a command needs of the coordinator to change an application.
type Operations struct {
	// Turn rises with each Step. Epoch is the group's.
	Turn  int64 `json:"turn"`
	Epoch int32 `json:"epoch"`
	// Runs are the remembered topologies that have run. The state in the internal
	// topics belongs to the last.
	Runs []topology.Run `json:"runs,omitempty"`
	// Refused is the last topology that was turned away, if its problem stands.
	Refused *topology.Topology `json:"refused,omitempty"`
	Hold    *Hold              `json:"hold,omitempty"`
}

// Hold keeps an application from running while an action is unfinished. The field
// numbers are part of the group's durable records.
type Hold struct {
	// Command is the streams command that finishes it.
	Command string `json:"command" cbor:"1,keyasint"`
	// Plan is the command's own, kept so that a repeat does the same.
	Plan    json.RawMessage `json:"plan" cbor:"2,keyasint"`
	SinceMs int64           `json:"sinceMs" cbor:"3,keyasint"`
}

// Since returns when the action began.
func (h *Hold) Since() time.Time { return time.UnixMilli(h.SinceMs) }

// Step takes a Hold or, without one, ends it. It is refused unless Turn is the
// group's and, to take a hold, Epoch too: the plan would be out of date.
type Step struct {
	Turn  int64 `json:"turn"`
	Epoch int32 `json:"epoch"`
	Hold  *Hold `json:"hold,omitempty"`
	// Rescaled names the topics whose keys now fit their partition counts.
	Rescaled []string `json:"rescaled,omitempty"`
	// Renamed gives the topic that now has the contents of each of these.
	Renamed map[string]string `json:"renamed,omitempty"`
}
