// Package mirror copies partitions from another cluster, to which it is an ordinary
// consumer. Each broker copies those that it leads, and its followers replicate them as usual.
package mirror

import (
	"cmp"
	"context"
	"crypto/tls"
	"net"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-io/millrace/internal/auth"
	"github.com/millrace-io/millrace/internal/cluster/peer"
)

// CallTimeout bounds one exchange with the source.
const CallTimeout = 10 * time.Second

// Connect returns a client of the source that the settings describe. It dials on first use.
func Connect(settings map[string]string, network peer.Dialer) (*kgo.Client, error) {
	security, err := auth.NewPortableClient(settings)
	if err != nil {
		return nil, err
	}
	options := []kgo.Opt{
		kgo.SeedBrokers(strings.Fields(strings.ReplaceAll(settings["bootstrap.servers"], ",", " "))...),
		kgo.ClientID(cmp.Or(settings["client.id"], "millrace-migration")), kgo.DisableClientMetrics(),
		kgo.MetadataMinAge(100 * time.Millisecond), kgo.RequestRetries(3), kgo.RetryTimeout(CallTimeout),
		kgo.RetryBackoffFn(func(int) time.Duration { return 100 * time.Millisecond }),
		kgo.Dialer(func(ctx context.Context, _, address string) (net.Conn, error) {
			ctx, cancel := context.WithTimeout(ctx, CallTimeout)
			defer cancel()
			socket, err := network.Dial(ctx, address)
			if err != nil || security.TLS == nil {
				return socket, err
			}
			host, _, _ := net.SplitHostPort(address)
			encrypted := tls.Client(socket, security.TLSFor(host))
			if err := encrypted.HandshakeContext(ctx); err != nil {
				_ = socket.Close()
				return nil, err
			}
			return encrypted, nil
		}),
	}
	if security.SASL != nil {
		options = append(options, kgo.SASL(security.SASL))
	}
	return kgo.NewClient(options...)
}

// Pause waits for a time or a signal, and reports whether ctx is still live.
func Pause(ctx context.Context, d time.Duration, wake <-chan struct{}) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-wake:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// Signal wakes whoever pauses on a channel with room for one.
func Signal(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}
