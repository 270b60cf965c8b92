package peer

import (
	"bytes"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/auth"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// The keys of the APIs that only Millrace nodes speak.
const (
	EnvelopeKey int16 = 1000
	RaftKey     int16 = 1001
)

// Private supplies the versioning of a request or response of those APIs.
type Private struct{ version int16 }

// MaxVersion implements kmsg.Request and kmsg.Response.
func (*Private) MaxVersion() int16 { return 0 }

// SetVersion implements kmsg.Request and kmsg.Response.
func (p *Private) SetVersion(version int16) { p.version = version }

// GetVersion implements kmsg.Request and kmsg.Response.
func (p *Private) GetVersion() int16 { return p.version }

// IsFlexible implements kmsg.Request and kmsg.Response.
func (*Private) IsFlexible() bool { return false }

// Envelope carries a request to another node, with the caller that it is for. Its
// version 1, from cluster version 2 on, adds the caller's client id.
type Envelope struct {
	Private
	caller       auth.Caller
	clientID     string
	key, version int16
	body         []byte
}

// Key implements kmsg.Request.
func (*Envelope) Key() int16 { return EnvelopeKey }

// ResponseKind implements kmsg.Request.
func (*Envelope) ResponseKind() kmsg.Response { return &Receipt{} }

// AppendTo implements kmsg.Request.
func (e *Envelope) AppendTo(dst []byte) []byte {
	dst = kbin.AppendCompactString(dst, string(e.caller.Principal))
	dst = kbin.AppendCompactString(dst, e.caller.Host)
	dst = kbin.AppendBool(dst, e.caller.Internal)
	if e.GetVersion() >= 1 {
		dst = kbin.AppendCompactString(dst, e.clientID)
	}
	dst = kbin.AppendInt16(dst, e.key)
	dst = kbin.AppendInt16(dst, e.version)
	return append(dst, e.body...)
}

// ReadFrom implements kmsg.Request. The envelope points into src.
func (e *Envelope) ReadFrom(src []byte) error {
	in := kbin.Reader{Src: src}
	e.caller = auth.Caller{Principal: auth.Principal(in.CompactString()), Host: in.CompactString(), Internal: in.Bool()}
	if e.GetVersion() >= 1 {
		e.clientID = in.CompactString()
	}
	e.key, e.version = in.Int16(), in.Int16()
	e.body = in.Src
	return in.Complete()
}

// Receipt answers an Envelope.
type Receipt struct {
	Private
	code    int16 // Why the request was not run.
	message *string
	// offset is the last metadata record that the node knew to be committed when
	// it answered.
	offset protocol.Offset
	body   []byte
}

// Refuse returns the receipt for a request that was not run.
func Refuse(err error) *Receipt {
	return &Receipt{code: protocol.Code(err), message: protocol.Message(err)}
}

// Key implements kmsg.Response.
func (*Receipt) Key() int16 { return EnvelopeKey }

// RequestKind implements kmsg.Response.
func (*Receipt) RequestKind() kmsg.Request { return &Envelope{} }

// AppendTo implements kmsg.Response.
func (r *Receipt) AppendTo(dst []byte) []byte {
	dst = kbin.AppendInt16(dst, r.code)
	dst = kbin.AppendCompactNullableString(dst, r.message)
	dst = kbin.AppendInt64(dst, int64(r.offset))
	return append(dst, r.body...)
}

// ReadFrom implements kmsg.Response. It does not keep src.
func (r *Receipt) ReadFrom(src []byte) error {
	in := kbin.Reader{Src: src}
	r.code, r.message, r.offset = in.Int16(), in.CompactNullableString(), protocol.Offset(in.Int64())
	r.body = bytes.Clone(in.Src)
	return in.Complete()
}
