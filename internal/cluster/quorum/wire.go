package quorum

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/cluster/metadata"
	"github.com/millrace-io/millrace/internal/cluster/peer"
	"github.com/millrace-io/millrace/internal/storage/codec"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// identity heads everything that one node says to another.
type identity struct {
	Member      Member        `cbor:"1,keyasint"`
	Incarnation protocol.UUID `cbor:"2,keyasint"`
	// Cluster is the one that it belongs to if Founded, and else the one that it
	// is configured for, if any.
	Cluster   protocol.UUID `cbor:"3,keyasint"`
	Founded   bool          `cbor:"4,keyasint,omitempty"`
	Founding  protocol.UUID `cbor:"6,keyasint,omitzero"`
	Rejoining bool          `cbor:"7,keyasint,omitempty"`
	// Reads is not part of Member, which a leader of version 1 would store without it.
	Reads metadata.Version `cbor:"5,keyasint,omitempty"`
}

type letter struct {
	From identity `cbor:"1,keyasint"`
	// Greeting asks who the other node is and, if it leads, to be a member.
	Greeting bool     `cbor:"2,keyasint,omitempty"`
	Messages [][]byte `cbor:"3,keyasint,omitempty"` // In Raft's own encoding.
	// Poll, alone in its letter, waits for messages to come back in the answer.
	Poll bool `cbor:"4,keyasint,omitempty"`
}

// answer has only From, unless the letter was a greeting or a poll. Raft's replies
// travel as letters of their own.
type answer struct {
	From     identity `cbor:"1,keyasint"`
	Stopping bool     `cbor:"2,keyasint,omitempty"` // Nothing was read, and From is empty.
	Voters   []int32  `cbor:"3,keyasint,omitempty"` // As configured.
	Leader   string   `cbor:"4,keyasint,omitempty"` // Its address.
	Refusal  string   `cbor:"5,keyasint,omitempty"` // Why the greeter must stop.
	Messages [][]byte `cbor:"6,keyasint,omitempty"`
}

// Request is the API that carries the quorum's traffic.
type Request struct {
	peer.Private
	letter letter
}

// Key implements kmsg.Request.
func (*Request) Key() int16 { return peer.RaftKey }

// ResponseKind implements kmsg.Request.
func (*Request) ResponseKind() kmsg.Response { return &Response{} }

// AppendTo implements kmsg.Request.
func (r *Request) AppendTo(dst []byte) []byte { return append(dst, codec.Encode(&r.letter)...) }

// ReadFrom implements kmsg.Request.
func (r *Request) ReadFrom(src []byte) error { return codec.DecodeInto(src, &r.letter) }

// Response answers a Request.
type Response struct {
	peer.Private
	answer answer
}

// Key implements kmsg.Response.
func (*Response) Key() int16 { return peer.RaftKey }

// RequestKind implements kmsg.Response.
func (*Response) RequestKind() kmsg.Request { return &Request{} }

// AppendTo implements kmsg.Response.
func (r *Response) AppendTo(dst []byte) []byte { return append(dst, codec.Encode(&r.answer)...) }

// ReadFrom implements kmsg.Response.
func (r *Response) ReadFrom(src []byte) error { return codec.DecodeInto(src, &r.answer) }
