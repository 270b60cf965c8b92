// Package metrics counts requests and gathers a scrape's samples. It has no
// registry: everything else is read from its owner when a scrape asks.
package metrics

import (
	"sync/atomic"
	"time"
)

// bounds are the upper ends of the latency buckets. The last has none.
var bounds = [...]time.Duration{
	100 * time.Microsecond, 250 * time.Microsecond, 500 * time.Microsecond,
	time.Millisecond, 2500 * time.Microsecond, 5 * time.Millisecond,
	10 * time.Millisecond, 25 * time.Millisecond, 50 * time.Millisecond,
	100 * time.Millisecond, 250 * time.Millisecond, 500 * time.Millisecond,
	time.Second, 5 * time.Second, 30 * time.Second,
}

// Requests counts the requests of one API, without a lock or an allocation. A nil
// one counts nothing, and does not read the clock.
type Requests struct {
	received, sent, nanos atomic.Int64
	buckets               [len(bounds) + 1]atomic.Int64
}

// Begin notes a request of a size, and returns the time to give to End.
func (r *Requests) Begin(bytes int) (began time.Time) {
	if r == nil {
		return began
	}
	r.received.Add(int64(bytes))
	return time.Now()
}

// End notes that a request's answer is ready.
func (r *Requests) End(began time.Time, bytes int64) {
	if r == nil {
		return
	}
	took, bucket := time.Since(began), 0
	for bucket < len(bounds) && took > bounds[bucket] {
		bucket++
	}
	r.buckets[bucket].Add(1)
	r.nanos.Add(int64(took))
	r.sent.Add(bytes)
}

// API is a named counter of requests.
type API struct {
	Name string
	*Requests
}
