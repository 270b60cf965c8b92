package migration

import (
	"encoding/json"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/cluster/peer"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// Key is the private API through which the commands and the console reach the steward.
const Key int16 = 1005

const maxRequestBytes = 4 << 20

// Verb is what a Request asks for.
type Verb string

// The verbs.
const (
	Start  Verb = "start"
	Status Verb = "status"
	Finish Verb = "finish"
	Abort  Verb = "abort"
)

// Selection chooses topics and groups by their names, or by a prefix and a *. An empty
// one chooses everything.
type Selection struct {
	Topics       []string `json:"topics,omitempty"`
	Groups       []string `json:"groups,omitempty"`
	Applications []string `json:"applications,omitempty"`
}

// Request is an administrator's.
type Request struct {
	peer.Private `json:"-"`
	Verb         Verb `json:"verb"`
	Selection
	// Source is a Kafka client's settings, with no file among them.
	Source map[string]string `json:"source,omitempty"`
	// BytesPerSecond is 0 for no limit, and nil to keep the present one.
	BytesPerSecond *int64 `json:"bytesPerSecond,omitempty"`
	// Preview changes nothing.
	Preview bool `json:"preview,omitempty"`
	Force   bool `json:"force,omitempty"`
	// Quiet is how long nothing may be written at the source before a finish.
	Quiet         time.Duration `json:"quiet,omitempty"`
	TimeoutMillis int32         `json:"timeoutMillis"`
}

// Report answers every verb. Its Source is empty if no migration is under way.
type Report struct {
	Source         string    `json:"source,omitempty"`
	Started        time.Time `json:"started,omitzero"`
	BytesPerSecond int64     `json:"bytesPerSecond,omitempty"`
	// Topics and Groups are those being copied, or those that the verb concerns.
	Topics []Topic  `json:"topics"`
	Groups []string `json:"groups"`
	// Lag is in offsets. It and SecondsLeft are -1 while they are not known.
	Lag         int64 `json:"lag"`
	SecondsLeft int64 `json:"secondsLeft"`
	// OffsetsAsOf is when the source had the groups' offsets that are here.
	OffsetsAsOf time.Time `json:"offsetsAsOf,omitzero"`
	// Problems hold the copy up, NotCopied stays behind, and Notes are what a verb leaves to know.
	Problems  []string `json:"problems,omitempty"`
	NotCopied []string `json:"notCopied,omitempty"`
	Notes     []string `json:"notes,omitempty"`
	// Ended is set once the verb has left nothing to follow.
	Ended bool `json:"ended,omitempty"`
}

// Topic is one topic's copy.
type Topic struct {
	Name       string `json:"name"`
	Partitions int    `json:"partitions"`
	// Copied counts the offsets that are here, and Lag those that are not, or is -1.
	Copied int64 `json:"copied"`
	Lag    int64 `json:"lag"`
	// Heard is when every partition had last heard from the source.
	Heard   time.Time `json:"heard,omitzero"`
	Problem string    `json:"problem,omitempty"`
}

// Response is a Report or an error.
type Response struct {
	peer.Private `json:"-"`
	ErrorCode    int16   `json:"errorCode,omitempty"`
	ErrorMessage *string `json:"errorMessage,omitempty"`
	Report       *Report `json:"report,omitempty"`
}

// Answer returns the response that carries err or, if that is nil, the report.
func Answer(report *Report, err error) *Response {
	if err != nil {
		return &Response{ErrorCode: protocol.Code(err), ErrorMessage: protocol.Message(err)}
	}
	return &Response{Report: report}
}

// Open is the inverse of Answer.
func (r *Response) Open() (*Report, error) {
	return r.Report, protocol.FromWire(r.ErrorCode, r.ErrorMessage)
}

func appendJSON(dst []byte, value any) []byte {
	encoded, _ := json.Marshal(value) // These types hold nothing that could fail.
	return append(dst, encoded...)
}

// ReadFrom implements kmsg.Request.
func (r *Request) ReadFrom(src []byte) error {
	if len(src) > maxRequestBytes {
		return fmt.Errorf("a migration's request has %d bytes and the limit is %d", len(src), maxRequestBytes)
	}
	return json.Unmarshal(src, r)
}

// These implement kmsg.TimeoutRequest and kmsg.Response.

func (*Request) Key() int16                   { return Key }
func (*Request) ResponseKind() kmsg.Response  { return &Response{} }
func (r *Request) AppendTo(dst []byte) []byte { return appendJSON(dst, r) }
func (r *Request) Timeout() int32             { return r.TimeoutMillis }
func (r *Request) SetTimeout(millis int32)    { r.TimeoutMillis = millis }

func (*Response) Key() int16                   { return Key }
func (*Response) RequestKind() kmsg.Request    { return &Request{} }
func (r *Response) AppendTo(dst []byte) []byte { return appendJSON(dst, r) }
func (r *Response) ReadFrom(src []byte) error  { return json.Unmarshal(src, r) }
