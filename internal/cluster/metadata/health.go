package metadata

import "strconv"

// Health is what a replica says of its own log. The numbers are stored.
type Health int8

const (
	// Serving is whole as far as is known, or never written.
	Serving Health = iota
	// Damaged has a range that cannot be read, but ends where it should.
	Damaged
	// Short has less than it once had on disk, and may lack committed records.
	Short
	// Failed is on a disk that errs, is full or hangs.
	Failed
)

func (h Health) String() string {
	if h < Serving || h > Failed {
		return strconv.Itoa(int(h))
	}
	return [...]string{"serving", "damaged", "short", "failed"}[h]
}

// Fault is a replica that is not Serving.
type Fault struct {
	Broker int32  `cbor:"1,keyasint"`
	Health Health `cbor:"2,keyasint"`
}

// Health returns what the controller knows of a replica.
func (p *Partition) Health(broker int32) Health {
	for _, f := range p.Faults {
		if f.Broker == broker {
			return f.Health
		}
	}
	return Serving
}

// MayJoin reports whether a replica is healthy enough for the ISR. A damaged one is,
// if the leader is no better: writes then go on around what nobody can read.
func (p *Partition) MayJoin(broker int32) bool {
	h := p.Health(broker)
	return h == Serving || h == Damaged && p.Health(p.Leader) != Serving
}
