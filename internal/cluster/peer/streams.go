package peer

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/storage/codec"
)

// AbortKey is an API of streams groups, from cluster version 2 on.
const AbortKey int16 = 1010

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

// These implement kmsg.Request and kmsg.Response.

func (*AbortRequest) Key() int16                   { return AbortKey }
func (*AbortRequest) ResponseKind() kmsg.Response  { return &AbortResponse{} }
func (r *AbortRequest) AppendTo(dst []byte) []byte { return append(dst, codec.Encode(r)...) }
func (r *AbortRequest) ReadFrom(src []byte) error  { return codec.DecodeInto(src, r) }

func (*AbortResponse) Key() int16                   { return AbortKey }
func (*AbortResponse) RequestKind() kmsg.Request    { return &AbortRequest{} }
func (r *AbortResponse) AppendTo(dst []byte) []byte { return append(dst, codec.Encode(r)...) }
func (r *AbortResponse) ReadFrom(src []byte) error  { return codec.DecodeInto(src, r) }
