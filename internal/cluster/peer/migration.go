package peer

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/auth"
	"github.com/millrace-io/millrace/internal/cluster/metadata"
	"github.com/millrace-io/millrace/internal/storage/codec"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// The APIs between the nodes that carry out a migration, from cluster version 2 on.
const (
	CopyKey     int16 = 1006
	ProgressKey int16 = 1007
)

// CopyRequest has the controller record a step of a migration. Its parts are taken in
// the order of its fields, and may be repeated.
type CopyRequest struct {
	Private `cbor:"-"`
	// StartedMs names the migration. Unless Begin is set, the step is refused once that has ended.
	StartedMs int64 `cbor:"1,keyasint"`
	Begin     bool  `cbor:"2,keyasint,omitempty"`

	// Migration replaces the present one, but for what has moved, which only grows.
	Migration *metadata.Migration `cbor:"3,keyasint,omitempty"`
	// ProducerID is one that must never be issued.
	ProducerID *int64        `cbor:"4,keyasint,omitempty"`
	Epochs     []EpochAbove  `cbor:"5,keyasint,omitempty"`
	Topics     []TopicToCopy `cbor:"6,keyasint,omitempty"`
	// Discard deletes topics that are being copied.
	Discard []protocol.UUID `cbor:"7,keyasint,omitempty"`
	// Groups has their settings.
	Groups     map[string]map[string]string `cbor:"8,keyasint,omitempty"`
	AddACLs    []auth.ACL                   `cbor:"9,keyasint,omitempty"`
	RemoveACLs []auth.ACL                   `cbor:"10,keyasint,omitempty"`
	// Open lets copies take writes, from a leader epoch above the given one.
	Open []EpochAbove `cbor:"11,keyasint,omitempty"`
	End  bool         `cbor:"12,keyasint,omitempty"`
}

// EpochAbove asks for a leader epoch above Epoch.
type EpochAbove struct {
	TopicID   protocol.UUID        `cbor:"1,keyasint"`
	Partition int32                `cbor:"2,keyasint,omitempty"`
	Epoch     protocol.LeaderEpoch `cbor:"3,keyasint"`
}

// TopicToCopy is what a topic is to be. One that does not exist is created.
type TopicToCopy struct {
	Name string `cbor:"1,keyasint"`
	// ID and Was are what the caller found here.
	ID         protocol.UUID        `cbor:"2,keyasint"`
	Was        metadata.Phase       `cbor:"3,keyasint,omitempty"`
	Copy       metadata.Copy        `cbor:"4,keyasint"`
	Partitions int32                `cbor:"5,keyasint"`
	Epoch      protocol.LeaderEpoch `cbor:"6,keyasint"` // The source's highest.
	Overrides  map[string]string    `cbor:"7,keyasint,omitempty"`
}

// CopyResponse has an error of the whole step, or those of its parts.
type CopyResponse struct {
	Private      `cbor:"-"`
	ErrorCode    int16    `cbor:"1,keyasint,omitempty"`
	ErrorMessage *string  `cbor:"2,keyasint,omitempty"`
	Problems     []string `cbor:"3,keyasint,omitempty"`
}

// ProgressRequest asks a broker about the copies that it leads.
type ProgressRequest struct {
	Private `cbor:"-"`
}

// Progress is the state of one partition's copy.
type Progress struct {
	TopicID   protocol.UUID `cbor:"1,keyasint"`
	Partition int32         `cbor:"2,keyasint,omitempty"`

	Start         protocol.Offset `cbor:"3,keyasint,omitempty"`
	LastStable    protocol.Offset `cbor:"4,keyasint,omitempty"`
	HighWatermark protocol.Offset `cbor:"5,keyasint,omitempty"`
	// SourceEnd is the source's high watermark as of HeardMs, which is 0 if this leader
	// has not heard from it.
	SourceEnd protocol.Offset `cbor:"6,keyasint,omitempty"`
	HeardMs   int64           `cbor:"7,keyasint,omitempty"`
	Problem   string          `cbor:"8,keyasint,omitempty"`
	// Outdated says that the copy may have missed a tombstone or marker for good.
	Outdated bool `cbor:"9,keyasint,omitempty"`
}

// ProgressResponse leaves out a copy whose log is not open to the broker.
type ProgressResponse struct {
	Private    `cbor:"-"`
	ErrorCode  int16      `cbor:"1,keyasint,omitempty"`
	Partitions []Progress `cbor:"2,keyasint,omitempty"`
}

// These implement kmsg.Request and kmsg.Response.

func (*CopyRequest) Key() int16                   { return CopyKey }
func (*CopyRequest) ResponseKind() kmsg.Response  { return &CopyResponse{} }
func (r *CopyRequest) AppendTo(dst []byte) []byte { return append(dst, codec.Encode(r)...) }
func (r *CopyRequest) ReadFrom(src []byte) error  { return codec.DecodeInto(src, r) }

func (*CopyResponse) Key() int16                   { return CopyKey }
func (*CopyResponse) RequestKind() kmsg.Request    { return &CopyRequest{} }
func (r *CopyResponse) AppendTo(dst []byte) []byte { return append(dst, codec.Encode(r)...) }
func (r *CopyResponse) ReadFrom(src []byte) error  { return codec.DecodeInto(src, r) }

func (*ProgressRequest) Key() int16                   { return ProgressKey }
func (*ProgressRequest) ResponseKind() kmsg.Response  { return &ProgressResponse{} }
func (r *ProgressRequest) AppendTo(dst []byte) []byte { return append(dst, codec.Encode(r)...) }
func (r *ProgressRequest) ReadFrom(src []byte) error  { return codec.DecodeInto(src, r) }

func (*ProgressResponse) Key() int16                   { return ProgressKey }
func (*ProgressResponse) RequestKind() kmsg.Request    { return &ProgressRequest{} }
func (r *ProgressResponse) AppendTo(dst []byte) []byte { return append(dst, codec.Encode(r)...) }
func (r *ProgressResponse) ReadFrom(src []byte) error  { return codec.DecodeInto(src, r) }
