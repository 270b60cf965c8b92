package transport

import (
	"math/bits"
	"sync"
)

const (
	// ordinaryBytes holds a request with one batch of the default largest size.
	ordinaryBits  = 21
	ordinaryBytes = 1 << ordinaryBits
	// wideBytes holds one such batch for each of several partitions. There is no size
	// between the two, so that a client whose requests vary keeps one buffer in use.
	wideBytes = 16 << 20
)

// pools holds ordinary buffers by the power of two that is their size, and then wide ones.
var pools [ordinaryBits + 2]sync.Pool

func poolOf(size int) (_ *sync.Pool, rounded int) {
	switch {
	case size <= ordinaryBytes:
		class := bits.Len(uint(size - 1))
		return &pools[class], 1 << class
	case size <= wideBytes:
		return &pools[ordinaryBits+1], wideBytes
	}
	return nil, size
}

// pooledBuffer returns nil unless one of that size is at hand.
func pooledBuffer(size int) (b *[]byte) {
	if pool, _ := poolOf(size); pool != nil {
		b, _ = pool.Get().(*[]byte)
	}
	return b
}

func getBuffer(size int) *[]byte {
	if b := pooledBuffer(size); b != nil {
		return b
	}
	_, size = poolOf(size)
	return new(make([]byte, size))
}

func putBuffer(b *[]byte) {
	if pool, _ := poolOf(len(*b)); pool != nil {
		pool.Put(b)
	}
}
