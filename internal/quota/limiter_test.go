package quota

import (
	"strconv"
	"testing"
	"time"
)

func limiterOf(stored map[Entity]Rates) *Limiter {
	l := new(Limiter)
	l.Enforce(func(e Entity) Rates { return stored[e] }, nil)
	return l
}

func TestPrecedenceAndSharingAreKafkas(t *testing.T) {
	ann, app, other := Part{Named, "ann"}, Part{Named, "app"}, Part{Match: Default}
	levels := []struct {
		Entity
		withOtherUser, withOtherID bool // Whether such a client draws on the same bucket.
	}{
		{Entity: Entity{ann, app}}, {Entity: Entity{ann, other}}, {Entity: Entity{User: ann}, withOtherID: true},
		{Entity: Entity{other, app}}, {Entity: Entity{other, other}}, {Entity: Entity{User: other}, withOtherID: true},
		{Entity: Entity{Client: app}, withOtherUser: true}, {Entity: Entity{Client: other}, withOtherUser: true},
	}
	for first, level := range levels {
		stored := map[Entity]Rates{}
		for i := first; i < len(levels); i++ {
			stored[levels[i].Entity] = Rates{Produce: float64(i + 1), Fetch: float64(100 * (i / 7))}
		}
		l, now := limiterOf(stored), time.Now()
		a := l.Allowance(new(Client), Produce, "ann", "app")
		if a.Rate != float64(first+1) || l.Allowance(new(Client), Fetch, "ann", "app").Rate != 100 || l.Allowance(new(Client), Mutations, "ann", "app") != nil {
			t.Errorf("from %+v on, the rate is %v", level, a.Rate)
		}
		if wait := a.Spend(now, 13*a.Rate); wait != 3*time.Second {
			t.Errorf("13 seconds' worth at once costs a wait of %v", wait)
		}
		shares := func(user, id string) bool { return l.Allowance(new(Client), Produce, user, id).Spend(now, 0) > 0 }
		if shares("bob", "app") != level.withOtherUser || shares("ann", "tool") != level.withOtherID {
			t.Errorf("%+v is shared wrongly", level)
		}
	}
}

func TestInventedIDsTakeBoundedMemoryAndShareAQuota(t *testing.T) {
	l, now := limiterOf(map[Entity]Rates{{Client: Part{Match: Default}}: {Produce: 10}}), time.Now()
	var c Client
	var wait time.Duration
	for i := range maxBuckets + 200 {
		wait = l.Allowance(&c, Produce, "ann", strconv.Itoa(i)).Spend(now, 1)
	}
	if len(l.buckets) != maxBuckets+1 || wait != 10*time.Second {
		t.Errorf("%d buckets, and a wait of %v", len(l.buckets), wait)
	}
	if l.Allowance(&c, Produce, "ann", "late").Spend(now.Add(time.Minute), 1); len(l.buckets) != 1 {
		t.Errorf("%d buckets are kept for idle clients", len(l.buckets))
	}
}

func charge(l *Limiter, c *Client) {
	if l.Active() {
		l.Allowance(c, Produce, "ann", "app").Throttle(time.Now(), 1000)
	}
}

func TestChargingAllocatesNothing(t *testing.T) {
	l, c := limiterOf(map[Entity]Rates{{User: Part{Match: Default}}: {Produce: 1e12}}), new(Client)
	if n := testing.AllocsPerRun(100, func() { charge(l, c) }); n > 0 {
		t.Errorf("%v allocations", n)
	}
}

func BenchmarkCharge(b *testing.B) {
	for name, l := range map[string]*Limiter{"none": {}, "set": limiterOf(map[Entity]Rates{{User: Part{Match: Default}}: {Produce: 1e12}})} {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for c := new(Client); b.Loop(); {
				charge(l, c)
			}
		})
	}
}
