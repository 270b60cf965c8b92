package peer

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/storage/codec"
)

// The APIs of streams groups, from cluster version 2 on.
const (
	AbortKey     int16 = 1010
	TelemetryKey int16 = 1011
)

// AbortRequest asks a coordinator to end a producer's open transaction, as its
// timeout would.
type AbortRequest struct {
	Private         `cbor:"-"`
	TransactionalID string `cbor:"1,keyasint"`
}

// AbortResponse comes once the markers are written, or after a second.
type AbortResponse struct {
	Private   `cbor:"-"`
	ErrorCode int16 `cbor:"1,keyasint,omitempty"`
}

// TelemetryRequest carries what a client has pushed to its group's coordinator.
type TelemetryRequest struct {
	Private `cbor:"-"`
	Group   string `cbor:"1,keyasint"`
	Report  []byte `cbor:"2,keyasint"`
}

// TelemetryResponse only acknowledges.
type TelemetryResponse struct {
	Private   `cbor:"-"`
	ErrorCode int16 `cbor:"1,keyasint,omitempty"`
}

// These implement kmsg.Request and kmsg.Response.

func (*AbortRequest) Key() int16                   { return AbortKey }
func (*AbortRequest) ResponseKind() kmsg.Response  { return &AbortResponse{} }
func (r *AbortRequest) AppendTo(dst []byte) []byte { return append(dst, codec.Encode(r)...) }
func (r *AbortRequest) ReadFrom(src []byte) error  { return codec.DecodeInto(src, r) }

func (*AbortResponse) Key() int16                   { return AbortKey }
func (*AbortResponse) RequestKind() kmsg.Request    { return &AbortRequest{} }
func (r *AbortResponse) AppendTo(dst []byte) []byte { return append(dst, codec.Encode(r)...) }
func (r *AbortResponse) ReadFrom(src []byte) error  { return codec.DecodeInto(src, r) }

func (*TelemetryRequest) Key() int16                   { return TelemetryKey }
func (*TelemetryRequest) ResponseKind() kmsg.Response  { return &TelemetryResponse{} }
func (r *TelemetryRequest) AppendTo(dst []byte) []byte { return append(dst, codec.Encode(r)...) }
func (r *TelemetryRequest) ReadFrom(src []byte) error  { return codec.DecodeInto(src, r) }

func (*TelemetryResponse) Key() int16                   { return TelemetryKey }
func (*TelemetryResponse) RequestKind() kmsg.Request    { return &TelemetryRequest{} }
func (r *TelemetryResponse) AppendTo(dst []byte) []byte { return append(dst, codec.Encode(r)...) }
func (r *TelemetryResponse) ReadFrom(src []byte) error  { return codec.DecodeInto(src, r) }
