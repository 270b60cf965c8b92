package peer

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/cluster/metadata"
	"github.com/millrace-io/millrace/internal/storage/codec"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// The APIs about replicas, from cluster version 2 on.
const (
	ReportKey int16 = 1003
	QueryKey  int16 = 1004
)

// Report is what a replica tells the controller.
type Report struct {
	TopicID     protocol.UUID        `cbor:"1,keyasint"`
	Partition   int32                `cbor:"2,keyasint"`
	Health      metadata.Health      `cbor:"3,keyasint,omitempty"`
	LeaderEpoch protocol.LeaderEpoch `cbor:"4,keyasint"` // As the replica knows it.
	// NewEpoch is a leader's request for another term, as it has opened its log again.
	NewEpoch bool `cbor:"5,keyasint,omitempty"`
	// End comes while the partition has no leader, and so cannot change.
	End *LogEnd `cbor:"6,keyasint,omitempty"`
}

// LogEnd says how complete a log is.
type LogEnd struct {
	Epoch  protocol.LeaderEpoch `cbor:"1,keyasint"` // Of the last record.
	Offset protocol.Offset      `cbor:"2,keyasint"`
}

// ReportRequest carries a broker's reports to the controller.
type ReportRequest struct {
	Private     `cbor:"-"`
	Broker      int32    `cbor:"1,keyasint"`
	BrokerEpoch int64    `cbor:"2,keyasint"`
	Reports     []Report `cbor:"3,keyasint"`
	Usage       *Usage   `cbor:"4,keyasint,omitempty"`
}

// Usage is a broker's disk.
type Usage struct {
	// Free is -1 if the system does not tell.
	Free int64 `cbor:"1,keyasint"`
	// Sizes leaves out the replicas that are empty.
	Sizes []Size `cbor:"2,keyasint,omitempty"`
}

// Size is a replica's.
type Size struct {
	TopicID   protocol.UUID `cbor:"1,keyasint"`
	Partition int32         `cbor:"2,keyasint,omitempty"`
	Bytes     int64         `cbor:"3,keyasint"`
}

// ReportResponse only acknowledges. The decisions come as metadata.
type ReportResponse struct {
	Private   `cbor:"-"`
	ErrorCode int16 `cbor:"1,keyasint,omitempty"`
}

// Query asks a replica about its log and, if To is above From, for those offsets.
type Query struct {
	Private   `cbor:"-"`
	TopicID   protocol.UUID   `cbor:"1,keyasint"`
	Partition int32           `cbor:"2,keyasint"`
	From      protocol.Offset `cbor:"3,keyasint,omitempty"`
	To        protocol.Offset `cbor:"4,keyasint,omitempty"`
	// Landmarks are records of the asker's at the end of the range. A log that has one
	// of them has the same history up to there.
	Landmarks []LogEnd `cbor:"5,keyasint,omitempty"`
	// Committed stands in for them where compaction has blurred the epochs.
	Committed bool `cbor:"6,keyasint,omitempty"`
	// Records asks for the batches, and not only for what could be had.
	Records bool `cbor:"7,keyasint,omitempty"`
	// Sync has the replica start a sync of its log, which a later answer will show.
	Sync bool `cbor:"8,keyasint,omitempty"`
}

// Answer is a replica's to a Query.
type Answer struct {
	Private   `cbor:"-"`
	ErrorCode int16           `cbor:"1,keyasint,omitempty"`
	Cleaned   protocol.Offset `cbor:"2,keyasint,omitempty"`
	// Everywhere is the offset that every replica has reached. Only a leader knows it.
	Everywhere protocol.Offset `cbor:"3,keyasint,omitempty"`
	// Found says that the log has the offsets from From up to Next. Otherwise it has
	// none of them.
	Found   bool            `cbor:"4,keyasint,omitempty"`
	Next    protocol.Offset `cbor:"5,keyasint,omitempty"`
	Batches []byte          `cbor:"6,keyasint,omitempty"`
	// Durable is the offset below which a power cut would take nothing.
	Durable protocol.Offset `cbor:"7,keyasint,omitempty"`
}

// These implement kmsg.Request and kmsg.Response.

func (*ReportRequest) Key() int16                   { return ReportKey }
func (*ReportRequest) ResponseKind() kmsg.Response  { return &ReportResponse{} }
func (r *ReportRequest) AppendTo(dst []byte) []byte { return append(dst, codec.Encode(r)...) }
func (r *ReportRequest) ReadFrom(src []byte) error  { return codec.DecodeInto(src, r) }

func (*ReportResponse) Key() int16                   { return ReportKey }
func (*ReportResponse) RequestKind() kmsg.Request    { return &ReportRequest{} }
func (r *ReportResponse) AppendTo(dst []byte) []byte { return append(dst, codec.Encode(r)...) }
func (r *ReportResponse) ReadFrom(src []byte) error  { return codec.DecodeInto(src, r) }

func (*Query) Key() int16                   { return QueryKey }
func (*Query) ResponseKind() kmsg.Response  { return &Answer{} }
func (r *Query) AppendTo(dst []byte) []byte { return append(dst, codec.Encode(r)...) }
func (r *Query) ReadFrom(src []byte) error  { return codec.DecodeInto(src, r) }

func (*Answer) Key() int16                   { return QueryKey }
func (*Answer) RequestKind() kmsg.Request    { return &Query{} }
func (r *Answer) AppendTo(dst []byte) []byte { return append(dst, codec.Encode(r)...) }
func (r *Answer) ReadFrom(src []byte) error  { return codec.DecodeInto(src, r) }
