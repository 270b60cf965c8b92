package commitlog

import (
	"sort"

	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// AbortedTxn is a transaction whose records a read_committed client must skip.
type AbortedTxn struct {
	ProducerID int64           `cbor:"1,keyasint"`
	First      protocol.Offset `cbor:"2,keyasint"`
	Marker     protocol.Offset `cbor:"3,keyasint"`
	// Floor is an offset below which no transaction with a later marker begins.
	Floor protocol.Offset `cbor:"4,keyasint"`
}

// abortedTxns is ordered by marker. Readers keep it without the lock, so an
// element is never overwritten.
type abortedTxns []AbortedTxn

func (a abortedTxns) endedBefore(offset protocol.Offset) int {
	return sort.Search(len(a), func(i int) bool { return a[i].Marker >= offset })
}

// overlapping returns those that have records or their marker from from up to to.
func (a abortedTxns) overlapping(from, to protocol.Offset) (found []AbortedTxn) {
	for _, txn := range a[a.endedBefore(from):] {
		if txn.First < to {
			found = append(found, txn)
		}
		if txn.Floor >= to {
			break
		}
	}
	return found
}
