// Package quota holds clients to the rates that an administrator has set for them.
package quota

import (
	"math"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// Kind is what a quota limits. The values are stored.
type Kind int

// The kinds.
const (
	Produce   Kind = iota // Bytes of requests.
	Fetch                 // Bytes of responses.
	Mutations             // Partitions created or deleted.
	kinds
)

var keys = [kinds]string{"producer_byte_rate", "consumer_byte_rate", "controller_mutation_rate"}

// String returns Kafka's key.
func (k Kind) String() string { return keys[k] }

// Rates holds what is allowed in a second, by kind. Zero sets no limit.
type Rates [kinds]float64

// Match is how an entity picks users, or client ids. The values are stored.
type Match int8

// The matches.
const (
	Absent Match = iota // The entity does not tell them apart.
	Default
	Named
)

// Part is one half of an entity.
type Part struct {
	Match Match  `cbor:"1,keyasint,omitempty"`
	Name  string `cbor:"2,keyasint,omitempty"`
}

// Entity is whom a quota is for.
type Entity struct {
	User   Part `cbor:"1,keyasint"`
	Client Part `cbor:"2,keyasint"`
}

// Quota is all of an entity's rates.
type Quota struct {
	Entity Entity `cbor:"1,keyasint"`
	Rates  Rates  `cbor:"2,keyasint"`
}

// candidates lists the entities that could govern a client, the strongest first.
func candidates(user, clientID string) [8]Entity {
	u, c, other := Part{Named, user}, Part{Named, clientID}, Part{Match: Default}
	return [...]Entity{{u, c}, {u, other}, {User: u}, {other, c}, {other, other}, {User: other}, {Client: c}, {Client: other}}
}

// Change sets or removes some of an entity's rates.
type Change struct {
	Entity  Entity
	rates   Rates
	touched [kinds]bool
}

// Set adds a rate, by Kafka's key.
func (c *Change) Set(key string, rate float64) error {
	switch kind := Kind(slices.Index(keys[:], key)); {
	case kind < 0:
		return protocol.Errorf(kerr.InvalidRequest, "Millrace does not enforce the quota %.100q; use one of %q", key, keys)
	case !(rate > 0 && rate <= math.MaxInt64):
		return protocol.Errorf(kerr.InvalidRequest, "%s is %v; give a number above 0, or delete the quota", key, rate)
	case kind != Mutations && rate != math.Trunc(rate):
		return protocol.Errorf(kerr.InvalidRequest, "%s is %v; give a whole number of bytes", key, rate)
	default:
		return c.put(kind, rate)
	}
}

// Remove takes a rate away. A key that cannot be set is gone already.
func (c *Change) Remove(key string) error {
	if kind := slices.Index(keys[:], key); kind >= 0 {
		return c.put(Kind(kind), 0)
	}
	return nil
}

func (c *Change) put(kind Kind, rate float64) error {
	if c.touched[kind] {
		return protocol.Errorf(kerr.InvalidRequest, "the request changes %s twice; name it once", kind)
	}
	c.rates[kind], c.touched[kind] = rate, true
	return nil
}

// Apply returns an entity's rates after the change.
func (c *Change) Apply(rates Rates) Rates {
	for kind, touched := range c.touched {
		if touched {
			rates[kind] = c.rates[kind]
		}
	}
	return rates
}
