package codec

import (
	"encoding/hex"
	"testing"
)

type sample struct {
	Name   string           `cbor:"1,keyasint"`
	Counts map[string]int64 `cbor:"2,keyasint,omitempty"`
}

func TestTheStoredBytesAreFixed(t *testing.T) {
	got := hex.EncodeToString(Encode(sample{"a", map[string]int64{"y": 2, "x": 1}}))
	if want := "a201616102a2617801617902"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestANameNeedNotBeUTF8(t *testing.T) {
	if got, err := Decode[sample](Encode(sample{Name: "\xff"})); got.Name != "\xff" || err != nil {
		t.Errorf("got %q, %v", got.Name, err)
	}
}

func TestAValueMayPassTheLibrarysLimits(t *testing.T) {
	const count = 200_000
	if got, err := Decode[[]int](Encode(make([]int, count))); len(got) != count || err != nil {
		t.Errorf("got %d elements, %v", len(got), err)
	}
}
