// Package codec is the encoding of Millrace's own records and files: CBOR, with
// integer keys by the convention of its users. A reader skips a key that it does
// not know.
package codec

import (
	"fmt"
	"math"
	"sync"

	"github.com/fxamacker/cbor/v2"
)

var encoding = sync.OnceValues(cbor.EncOptions{Sort: cbor.SortCoreDeterministic}.EncMode)

var decoding = sync.OnceValues(cbor.DecOptions{
	// Clients may send any bytes as a name, and whatever was stored must be readable.
	UTF8: cbor.UTF8DecodeInvalid,
	// Every length is checked against the input before anything is allocated, so
	// the library's own limits would only refuse a large value.
	MaxArrayElements: math.MaxInt32,
	MaxMapPairs:      math.MaxInt32,
}.DecMode)

// Encode gives equal bytes for equal values. It panics on a type that CBOR cannot
// hold, such as a channel.
func Encode[T any](value T) []byte {
	mode, err := encoding()
	var data []byte
	if err == nil {
		data, err = mode.Marshal(value)
	}
	if err != nil {
		panic(fmt.Sprintf("a %T cannot be stored: %v", value, err))
	}
	return data
}

// Decode is the inverse of Encode. The result shares no memory with data.
func Decode[T any](data []byte) (value T, err error) {
	err = DecodeInto(data, &value)
	return value, err
}

// DecodeInto is Decode over a value whose fields stand where data has none.
func DecodeInto[T any](data []byte, into *T) error {
	mode, err := decoding()
	if err != nil {
		return err
	}
	return mode.Unmarshal(data, into)
}
