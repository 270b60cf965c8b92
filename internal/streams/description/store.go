package description

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/millrace-io/millrace/topologystore"
)

const (
	// storeTimeout is well inside a client's request timeout of 30 s.
	storeTimeout = 10 * time.Second
	// maxStoreCalls bounds the goroutines that a hung store can keep.
	maxStoreCalls = 64
)

// callStore shields the broker from code that it did not write.
func callStore[T any](ctx context.Context, s *Service, call func(context.Context) (T, error)) (T, error) {
	type result struct {
		value T
		err   error
	}
	var zero T
	if s.calls.Add(1) > maxStoreCalls {
		s.calls.Add(-1)
		return zero, fmt.Errorf("%d calls to the description store have not returned", maxStoreCalls)
	}
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	done := make(chan result, 1)
	go func() {
		r := result{err: fmt.Errorf("the description store panicked: %w", topologystore.ErrPermanent)}
		defer func() {
			if fault := recover(); fault != nil {
				s.Logger.Error("The description store panicked", "cause", fault)
			}
			s.calls.Add(-1)
			done <- r
		}()
		value, err := call(ctx)
		r = result{value, plain(err)}
	}()
	select {
	case r := <-done:
		return r.value, r.err
	case <-ctx.Done():
		return zero, fmt.Errorf("the description store did not answer within %v", storeTimeout)
	}
}

// plain keeps only an error's text and whether it is permanent, so that none of
// the store's code runs later and no Kafka code inside it reaches a client.
func plain(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, topologystore.ErrPermanent):
		return permanent(err.Error())
	case err.Error() == "":
		return errors.New("the description store failed without saying why")
	}
	return errors.New(err.Error())
}

type permanent string

func (p permanent) Error() string { return string(p) }
func (permanent) Unwrap() error   { return topologystore.ErrPermanent }
