package transport

import (
	"math/bits"
	"sync"
)

const (
	// maxPooledBytes holds a request with one batch of the default largest size.
	maxPooledBits  = 21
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
