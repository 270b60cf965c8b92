package transport

import (
	"log/slog"
	"runtime"
	"runtime/debug"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// Contain, when deferred, makes a handler's slip, such as a nil pointer, the
// failure of its one request. A panic on purpose goes on: it says that an invariant
// is broken, and a wrong broker does more harm than a stopped one.
func Contain(log *slog.Logger, err *error) {
	switch cause := recover().(type) {
	case nil:
	case runtime.Error:
		log.Error("A request met a bug in Millrace; please report it", "cause", cause, "stack", string(debug.Stack()))
		*err = protocol.Errorf(kerr.UnknownServerError, "the request met a bug; the node's log has the details")
	default:
		panic(cause)
	}
}
