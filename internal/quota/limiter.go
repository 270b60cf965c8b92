package quota

import (
	"hash/maphash"
	"maps"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/millrace-io/millrace/internal/config"
)

const (
	// maxBuckets bounds what clients can make a node remember by inventing ids. Past it,
	// newcomers share a bucket.
	maxBuckets    = 100_000
	sweepInterval = 10 * time.Second
	// maxThrottle is the most that a response can say.
	maxThrottle = math.MaxInt32 * time.Millisecond
)

// Limiter keeps a token bucket for each group of clients that shares a quota on this node.
// Its zero value limits nobody.
type Limiter struct {
	rules      atomic.Pointer[rules] // Nil while no quota is set.
	generation uint64

	mu        sync.Mutex
	seed      maphash.Seed
	buckets   map[uint64]*bucket
	swept     time.Time
	throttled [kinds]float64 // In seconds.
}

type rules struct {
	generation uint64
	stored     func(Entity) Rates
	burst      [kinds]float64 // In seconds.
}

type bucket struct {
	tokens   float64 // Negative for a debt.
	at, full time.Time
}

// Enforce puts quotas in force, or none if stored is nil. One goroutine calls it.
func (l *Limiter) Enforce(stored func(Entity) Rates, v *config.Values) {
	if stored == nil && !l.Active() {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if stored == nil {
		l.rules.Store(nil)
		l.buckets = nil
		return
	}
	if l.generation++; l.generation == 1 {
		l.seed = maphash.MakeSeed()
	}
	// Kafka averages bytes over all its windows but the one that is filling.
	bytes := float64(max(config.QuotaWindows.Get(v)-1, 1)) * float64(config.QuotaWindowSeconds.Get(v))
	mutations := float64(config.MutationWindows.Get(v)) * float64(config.MutationWindowSeconds.Get(v))
	l.rules.Store(&rules{l.generation, stored, [kinds]float64{bytes, bytes, mutations}})
}

// Active reports whether any quota is set. It is all that a request pays if none is.
func (l *Limiter) Active() bool { return l.rules.Load() != nil }

// Client remembers the quotas of one connection's client.
type Client struct {
	generation uint64
	user, id   string
	allowances [kinds]Allowance
}

// Allowance is a client's way to a bucket.
type Allowance struct {
	Rate    float64
	limiter *Limiter
	kind    Kind
	key     uint64
	burst   float64
}

// Allowance returns the quota that governs a client, or nil. It lasts until c is used again.
func (l *Limiter) Allowance(c *Client, kind Kind, user, clientID string) *Allowance {
	r := l.rules.Load()
	if r == nil {
		return nil
	}
	if c.generation != r.generation || c.user != user || c.id != clientID {
		*c = Client{generation: r.generation, user: user, id: clientID}
		l.resolve(r, c)
	}
	if a := &c.allowances[kind]; a.Rate > 0 {
		return a
	}
	return nil
}

func (l *Limiter) resolve(r *rules, c *Client) {
	type group struct {
		Entity
		Kind
	}
	for _, e := range candidates(c.user, c.id) {
		// A default gives each user, or client id, a bucket of its own.
		var sharers Entity
		if e.User.Match != Absent {
			sharers.User = Part{Named, c.user}
		}
		if e.Client.Match != Absent {
			sharers.Client = Part{Named, c.id}
		}
		for kind, rate := range r.stored(e) {
			if a := &c.allowances[kind]; a.Rate == 0 && rate > 0 {
				*a = Allowance{rate, l, Kind(kind), maphash.Comparable(l.seed, group{sharers, Kind(kind)}), rate * r.burst[kind]}
			}
		}
	}
}

// Spend takes an amount, or gives one back if it is negative. It returns how long the
// bucket needs to be out of debt.
func (a *Allowance) Spend(now time.Time, amount float64) time.Duration {
	a.limiter.mu.Lock()
	defer a.limiter.mu.Unlock()
	return a.take(a.bucket(now), amount)
}

// SpendUnlessInDebt reports whether it took the amount.
func (a *Allowance) SpendUnlessInDebt(now time.Time, amount float64) bool {
	a.limiter.mu.Lock()
	defer a.limiter.mu.Unlock()
	b := a.bucket(now)
	if b.tokens < 0 {
		return false
	}
	a.take(b, amount)
	return true
}

// Throttle is Spend for a client that is then told to wait.
func (a *Allowance) Throttle(now time.Time, amount float64) time.Duration {
	a.limiter.mu.Lock()
	defer a.limiter.mu.Unlock()
	wait := a.take(a.bucket(now), amount)
	a.limiter.throttled[a.kind] += wait.Seconds()
	return wait
}

func (a *Allowance) take(b *bucket, amount float64) time.Duration {
	b.tokens = min(b.tokens-amount, a.burst)
	b.full = b.at.Add(a.timeFor(a.burst - b.tokens))
	return a.timeFor(max(-b.tokens, 0)).Round(time.Millisecond)
}

func (a *Allowance) timeFor(tokens float64) time.Duration {
	return time.Duration(min(tokens/a.Rate, maxThrottle.Seconds()) * float64(time.Second))
}

// bucket returns the allowance's, filled up to now.
func (a *Allowance) bucket(now time.Time) *bucket {
	l, key := a.limiter, a.key
	if now.Sub(l.swept) >= sweepInterval {
		l.swept = now
		maps.DeleteFunc(l.buckets, func(_ uint64, b *bucket) bool { return !now.Before(b.full) })
	}
	b := l.buckets[key]
	if b == nil && len(l.buckets) >= maxBuckets {
		key = uint64(a.kind)
		b = l.buckets[key]
	}
	if b == nil {
		if l.buckets == nil {
			l.buckets = map[uint64]*bucket{}
		}
		b = &bucket{tokens: a.burst, at: now}
		l.buckets[key] = b
	}
	// Callers read the clock before they take the lock.
	if now.After(b.at) {
		b.tokens, b.at = b.tokens+now.Sub(b.at).Seconds()*a.Rate, now
	}
	b.tokens = min(b.tokens, a.burst)
	return b
}

// Throttled returns, by kind, the seconds that clients have been told to wait.
func (l *Limiter) Throttled() [kinds]float64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.throttled
}
