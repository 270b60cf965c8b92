package inspect

import (
	"bytes"
	"encoding/json"
	"fmt"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/cluster/peer"
	"github.com/millrace-io/millrace/internal/streams/overview"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

const (
	// Key is the private API that tells what Kafka's have no field for.
	Key int16 = 1002
	// SoftwareName is that of the only client that ApiVersions lists Key to.
	SoftwareName = "millrace"

	maxStepBytes = 1 << 20
)

// Subject is what a Request asks about.
type Subject int8

// The subjects.
const (
	// OfNode is answered with a NodeStatus.
	OfNode Subject = iota
	// OfApplication is answered by the group's coordinator with an Application.
	OfApplication
	// OfHistory is OfApplication with the earlier descriptions.
	OfHistory
	// ToGiveUp asks a partition's leader to drop a Loss, and has no answer but an error.
	ToGiveUp
	// OfOperations is answered by the group's coordinator with overview.Operations.
	OfOperations
	// ToOperate is OfOperations after a Step.
	ToOperate
	// OfVantage is answered with a Vantage.
	OfVantage
	// OfGroup is answered by the coordinator of a group of any type with GroupFacts.
	OfGroup
)

// Request asks a Millrace broker about itself or a streams group.
type Request struct {
	peer.Private
	Subject Subject
	Group   string
	Loss    Loss
	Step    *overview.Step
}

// Key implements kmsg.Request.
func (*Request) Key() int16 { return Key }

// ResponseKind implements kmsg.Request.
func (*Request) ResponseKind() kmsg.Response { return &Response{} }

// AppendTo implements kmsg.Request.
func (r *Request) AppendTo(dst []byte) []byte {
	if dst = kbin.AppendString(kbin.AppendInt8(dst, int8(r.Subject)), r.Group); r.Subject == ToGiveUp {
		dst = kbin.AppendInt32(kbin.AppendString(dst, r.Loss.Topic), r.Loss.Partition)
		dst = kbin.AppendInt64(kbin.AppendInt64(dst, r.Loss.First), r.Loss.Last)
	}
	if r.Subject == ToOperate {
		step, _ := json.Marshal(r.Step) // Without one, the broker refuses the request.
		dst = kbin.AppendBytes(dst, step)
	}
	return dst
}

// ReadFrom implements kmsg.Request.
func (r *Request) ReadFrom(src []byte) error {
	in := kbin.Reader{Src: src}
	if r.Subject, r.Group = Subject(in.Int8()), in.String(); r.Subject == ToGiveUp {
		r.Loss = Loss{in.String(), in.Int32(), OffsetRange{in.Int64(), in.Int64()}}
	}
	if r.Subject == ToOperate {
		step := in.Bytes()
		if len(step) > maxStepBytes {
			return fmt.Errorf("a step has %d bytes and the limit is %d", len(step), maxStepBytes)
		}
		r.Step = new(overview.Step)
		if err := json.Unmarshal(step, r.Step); err != nil {
			return err
		}
	}
	return in.Complete()
}

// Response is an error, or the subject as JSON.
type Response struct {
	peer.Private
	code    int16
	message *string
	body    []byte
}

type answer interface {
	NodeStatus | Application | overview.Operations | Vantage | GroupFacts
}

// Answer returns the response that carries err or, if that is nil, the subject.
func Answer[T answer](subject *T, err error) *Response {
	var body []byte
	if err == nil {
		body, err = json.Marshal(subject)
	}
	return &Response{code: protocol.Code(err), message: protocol.Message(err), body: body}
}

// Err returns why there is no answer, or nil.
func (r *Response) Err() error { return protocol.FromWire(r.code, r.message) }

func open[T answer](r *Response, err error) (*T, error) {
	if err != nil {
		return nil, err
	}
	if err := r.Err(); err != nil {
		return nil, err
	}
	subject := new(T)
	if err := json.Unmarshal(r.body, subject); err != nil {
		return nil, fmt.Errorf("a broker's answer is unreadable (%w); use the same version of Millrace as it does", err)
	}
	return subject, nil
}

// Key implements kmsg.Response.
func (*Response) Key() int16 { return Key }

// RequestKind implements kmsg.Response.
func (*Response) RequestKind() kmsg.Request { return &Request{} }

// AppendTo implements kmsg.Response.
func (r *Response) AppendTo(dst []byte) []byte {
	return append(kbin.AppendCompactNullableString(kbin.AppendInt16(dst, r.code), r.message), r.body...)
}

// ReadFrom implements kmsg.Response. It does not keep src.
func (r *Response) ReadFrom(src []byte) error {
	in := kbin.Reader{Src: src}
	r.code, r.message = in.Int16(), in.CompactNullableString()
	r.body = bytes.Clone(in.Src)
	return in.Complete()
}
