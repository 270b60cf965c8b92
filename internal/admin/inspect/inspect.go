// Package inspect reads a whole cluster for the console and the commands. An
// absent node costs a warning and some unknown numbers, not the answer.
//
// Its types are the JSON of both, so a field may be added but not changed.
package inspect

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"
)

// Unknown stands for a count, size, offset or lag that could not be read.
const Unknown = -1

const (
	// callTimeout is what one silent node can add to a read.
	callTimeout = 5 * time.Second
	maxParallel = 8
)

// Transport delivers requests. It may change a request's version, and chooses one
// where that is 0.
type Transport interface {
	Any(ctx context.Context, req kmsg.Request) (kmsg.Response, error)
	Broker(ctx context.Context, id int32, req kmsg.Request) (kmsg.Response, error)
}

// Inspector reads one cluster. It is safe for concurrent use.
type Inspector struct {
	transport Transport
	detailed  atomic.Pointer[bool]
}

// New returns an inspector that sees what its transport's caller may see.
func New(transport Transport) *Inspector { return &Inspector{transport: transport} }

// List is what could be read of a collection.
type List[T any] struct {
	Items []T `json:"items"`
	// Warnings say why items may be missing.
	Warnings []string `json:"warnings,omitempty"`
	// Restricted is set if ACLs may hide others from the caller.
	Restricted bool `json:"restricted,omitempty"`
}

// Detailed reports whether the cluster is Millrace, and so answers a Request.
func (in *Inspector) Detailed(ctx context.Context) (bool, error) {
	if known := in.detailed.Load(); known != nil {
		return *known, nil
	}
	req := kmsg.NewPtrApiVersionsRequest()
	req.ClientSoftwareName, req.ClientSoftwareVersion = SoftwareName, "1"
	resp, err := askAny[*kmsg.ApiVersionsResponse](ctx, in, req)
	if err != nil {
		return false, err
	}
	detailed := slices.ContainsFunc(resp.ApiKeys, func(k kmsg.ApiVersionsResponseApiKey) bool { return k.ApiKey == Key })
	in.detailed.Store(&detailed)
	return detailed, nil
}

func ask[R kmsg.Response](ctx context.Context, send func(context.Context) (kmsg.Response, error)) (typed R, err error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	resp, err := send(ctx)
	if err != nil {
		return typed, err
	}
	return resp.(R), nil
}

func askAny[R kmsg.Response](ctx context.Context, in *Inspector, req kmsg.Request) (R, error) {
	return ask[R](ctx, func(ctx context.Context) (kmsg.Response, error) { return in.transport.Any(ctx, req) })
}

func askBroker[R kmsg.Response](ctx context.Context, in *Inspector, id int32, req kmsg.Request) (R, error) {
	return ask[R](ctx, func(ctx context.Context) (kmsg.Response, error) { return in.transport.Broker(ctx, id, req) })
}

// each maps items, a few at a time, and keeps their order.
func each[T, R any](items []T, read func(T) (R, error)) ([]R, []error) {
	results, errs := make([]R, len(items)), make([]error, len(items))
	var reads errgroup.Group
	reads.SetLimit(maxParallel)
	for i, item := range items {
		reads.Go(func() error {
			results[i], errs[i] = read(item)
			return nil
		})
	}
	_ = reads.Wait() // The errors are in errs.
	return results, errs
}

// add sums two numbers, of which an unknown one makes the sum unknown.
func add(a, b int64) int64 {
	if a < 0 || b < 0 {
		return Unknown
	}
	return a + b
}

func text(s *string) string {
	if s == nil {
		return ""
	}
	return *s
}
