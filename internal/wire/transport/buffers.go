package transport

import (
	"math/bits"
	"sync"
)

const (
	// ordinaryBytes holds a request with one batch of the default largest size.
	ordinaryBytes = 2 << 20
	// maxPooledBytes holds one such batch for each of many partitions.
	maxPooledBits  = 25
	maxPooledBytes = 1 << maxPooledBits
)

// pools holds buffers by the power of two that is their size.
var pools [maxPooledBits + 1]sync.Pool

func getBuffer(size int) *[]byte {
	if size <= maxPooledBytes {
		class := bits.Len(uint(size - 1))
		if b, ok := pools[class].Get().(*[]byte); ok {
			return b
		}
		size = 1 << class
	}
	b := make([]byte, size)
	return &b
}

func putBuffer(b *[]byte) {
	if size := len(*b); size <= maxPooledBytes {
		pools[bits.Len(uint(size-1))].Put(b)
	}
}

// startBuffer returns a buffer for a request of which little has arrived. An oversize one is
// believed only as its bytes do, unless a buffer for it is at hand.
func startBuffer(size int) *[]byte {
	if ordinaryBytes < size && size <= maxPooledBytes {
		if b, ok := pools[bits.Len(uint(size-1))].Get().(*[]byte); ok {
			return b
		}
	}
	return getBuffer(min(size, ordinaryBytes))
}
