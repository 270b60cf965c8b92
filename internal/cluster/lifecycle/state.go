// Package lifecycle takes a broker from registration through heartbeats to a
// controlled shutdown.
package lifecycle

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// State is a broker's place in its life, numbered as in Kafka's BrokerState metric.
type State int8

// The states, in the order that a broker passes through them.
const (
	NotRunning                State = 0
	Starting                  State = 1
	Recovery                  State = 2
	Running                   State = 3
	PendingControlledShutdown State = 6
	ShuttingDown              State = 7
)

func (s State) String() string {
	switch s {
	case NotRunning:
		return "NOT_RUNNING"
	case Starting:
		return "STARTING"
	case Recovery:
		return "RECOVERY"
	case Running:
		return "RUNNING"
	case PendingControlledShutdown:
		return "PENDING_CONTROLLED_SHUTDOWN"
	case ShuttingDown:
		return "SHUTTING_DOWN"
	default:
		return fmt.Sprintf("State(%d)", int8(s))
	}
}

// Channel carries requests to the active controller.
type Channel interface {
	Call(ctx context.Context, req kmsg.Request) (kmsg.Response, error)
	Close() error
}

// Timing holds a lifecycle's delays. All must be positive.
type Timing struct {
	HeartbeatInterval       time.Duration
	SessionTimeout          time.Duration
	RegistrationTimeout     time.Duration
	DirectoryFailureTimeout time.Duration
}

// Config connects a lifecycle to its surroundings.
type Config struct {
	Timing
	// Connect opens the channel, without waiting for the network.
	Connect func() Channel
	// MetadataOffset returns the highest metadata offset that the broker has applied.
	MetadataOffset func() int64
	Logger         *slog.Logger
}

// Registration is what a broker tells the controller about itself.
type Registration struct {
	BrokerID    int32
	ClusterID   protocol.UUID
	Incarnation protocol.UUID
	Directory   protocol.UUID
	// Member is the directory's id in the quorum, if that differs.
	Member   protocol.UUID
	Previous Predecessor
	// Logs is what the broker can say of its replicas. Its Predecessor is set from Previous.
	Logs      protocol.RegistrationTags
	Rack      string
	Listeners []kmsg.BrokerRegistrationRequestListener
	Features  []kmsg.BrokerRegistrationRequestFeature
}
