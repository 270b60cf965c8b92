package protocol

import (
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
)

// codedError pairs the code that a client acts on with the message that a
// person acts on.
type codedError struct {
	code   *kerr.Error
	detail error
}

func (e *codedError) Error() string   { return e.detail.Error() }
func (e *codedError) Unwrap() []error { return []error{e.code, e.detail} }

// Errorf returns an error that carries a Kafka error code. The message should
// name the cause and the remedy. errors.Is matches it against the code, and
// against anything wrapped with %w.
func Errorf(code *kerr.Error, format string, args ...any) error {
	return &codedError{code: code, detail: fmt.Errorf(format, args...)}
}

// Code returns the wire code of err: 0 for nil, and UNKNOWN_SERVER_ERROR for an
// error that has none. A bare *kerr.Error carries its own.
func Code(err error) int16 {
	if err == nil {
		return 0
	}
	if coded, ok := errors.AsType[*kerr.Error](err); ok {
		return coded.Code
	}
	return kerr.UnknownServerError.Code
}

// maxMessageBytes keeps a message that quotes a user's text within the int16
// length of a wire string.
const maxMessageBytes = 16 << 10

// Message returns the ErrorMessage field for err, which is null for nil.
func Message(err error) *string {
	if err == nil {
		return nil
	}
	text := err.Error()
	if len(text) > maxMessageBytes {
		text = text[:maxMessageBytes] + "..."
	}
	return &text
}

// FromWire is the inverse of Code and Message.
func FromWire(code int16, message *string) error {
	coded := kerr.TypedErrorForCode(code)
	switch {
	case coded == nil:
		return nil
	case message == nil || *message == "":
		return coded
	default:
		return Errorf(coded, "%s", *message)
	}
}
