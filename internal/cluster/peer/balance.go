package peer

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/storage/codec"
)

// BalanceKey is the API through which the commands and the console reach the controller's
// balancing, from cluster version 2 on.
const BalanceKey int16 = 1008

// BalanceRequest asks how the moves stand, after any of its changes.
type BalanceRequest struct {
	Private `cbor:"-"`
	// Drain marks a broker to be emptied, and Keep takes that back.
	Drain *int32 `cbor:"1,keyasint,omitempty"`
	Keep  *int32 `cbor:"2,keyasint,omitempty"`
	// Release hands topics' partitions to the controller, whoever placed them.
	Release []string `cbor:"3,keyasint,omitempty"`
}

// Steers reports whether the request changes anything.
func (r *BalanceRequest) Steers() bool { return r.Drain != nil || r.Keep != nil || len(r.Release) > 0 }

// BalanceResponse is the moves or an error.
type BalanceResponse struct {
	Private      `cbor:"-"`
	ErrorCode    int16   `cbor:"1,keyasint,omitempty"`
	ErrorMessage *string `cbor:"2,keyasint,omitempty"`
	Balance      Balance `cbor:"3,keyasint"`
}

// Balance is what the controller is doing about the cluster's shape.
type Balance struct {
	Paused bool `json:"paused"`
	// Moves are under way, and MoveCount counts them where there are too many to list.
	Moves     []Move `json:"moves"`
	MoveCount int    `json:"moveCount"`
	// Planned counts the moves that have yet to start.
	Planned      int   `json:"planned"`
	PlannedBytes int64 `json:"plannedBytes"`
	// Waiting says what the planner waits for, and Stuck what it cannot mend.
	Waiting  []string  `json:"waiting,omitempty"`
	Stuck    []string  `json:"stuck,omitempty"`
	Draining []Leaving `json:"draining,omitempty"`
}

// Move is a reassignment under way.
type Move struct {
	Topic     string  `json:"topic"`
	Partition int32   `json:"partition"`
	Adding    []int32 `json:"adding"`
	Removing  []int32 `json:"removing"`
	Reason    string  `json:"reason"`
	// BytesLeft is -1 until the leader has told its size.
	BytesLeft int64 `json:"bytesLeft"`
	// Stall says why it is not getting on, if it is not.
	Stall string `json:"stall,omitempty"`
}

// Leaving is what is left on a broker that is being drained.
type Leaving struct {
	Broker   int32 `json:"broker"`
	Replicas int   `json:"replicas"`
	Bytes    int64 `json:"bytes"`
}

// These implement kmsg.Request and kmsg.Response.

func (*BalanceRequest) Key() int16                   { return BalanceKey }
func (*BalanceRequest) ResponseKind() kmsg.Response  { return &BalanceResponse{} }
func (r *BalanceRequest) AppendTo(dst []byte) []byte { return append(dst, codec.Encode(r)...) }
func (r *BalanceRequest) ReadFrom(src []byte) error  { return codec.DecodeInto(src, r) }

func (*BalanceResponse) Key() int16                   { return BalanceKey }
func (*BalanceResponse) RequestKind() kmsg.Request    { return &BalanceRequest{} }
func (r *BalanceResponse) AppendTo(dst []byte) []byte { return append(dst, codec.Encode(r)...) }
func (r *BalanceResponse) ReadFrom(src []byte) error  { return codec.DecodeInto(src, r) }
