package protocol

import (
	"errors"
	"fmt"
	"io"
	"math"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
)

func TestCoordinatorPartitionFollowsJava(t *testing.T) {
	for key, want := range map[string]int32{
		"":                   0,
		"hello":              99162322 % 50,
		"polygenelubricants": 0, // Hashes to the lowest int32.
		"😀":                  1772899 % 50,
		"console-consumer":   javaPartition("console-consumer"),
	} {
		if got := CoordinatorPartition(key, 50); got != want {
			t.Errorf("%q is in partition %d, want %d", key, got, want)
		}
	}
}

func javaPartition(ascii string) int32 {
	var hash int32
	for _, c := range []byte(ascii) {
		hash = 31*hash + int32(c)
	}
	return int32(math.Abs(float64(hash))) % 50
}

func TestErrorsKeepTheirCodeWhenWrapped(t *testing.T) {
	err := fmt.Errorf("append: %w", Errorf(kerr.KafkaStorageError, "write: %w", io.ErrShortWrite))
	if Code(err) != kerr.KafkaStorageError.Code || !errors.Is(err, io.ErrShortWrite) {
		t.Errorf("%v has code %d", err, Code(err))
	}
	if back := FromWire(Code(err), Message(err)); !errors.Is(back, kerr.KafkaStorageError) || back.Error() != err.Error() {
		t.Errorf("came back as %v", back)
	}
	if Code(io.EOF) != -1 || Code(nil) != 0 || Message(nil) != nil || FromWire(0, nil) != nil {
		t.Error("uncoded and nil errors are mapped wrongly")
	}
	if long := Message(errors.New(strings.Repeat("x", 1<<20))); len(*long) > math.MaxInt16 {
		t.Errorf("a message of %d bytes does not fit a wire string", len(*long))
	}
}

func TestUUIDRoundTrip(t *testing.T) {
	id := NewUUID()
	if back, err := ParseUUID(id.String()); err != nil || back != id || id.IsZero() {
		t.Errorf("%s came back as %s, %v", id, back, err)
	}
	if _, err := ParseUUID("short"); err == nil {
		t.Error("a short id was accepted")
	}
}

func TestCheckTopicName(t *testing.T) {
	for name, legal := range map[string]bool{
		"orders.v1_eu-west": true, strings.Repeat("a", 249): true,
		"": false, ".": false, "..": false, "a/b": false, "é": false, strings.Repeat("a", 250): false,
	} {
		if err := CheckTopicName(name); (err == nil) != legal {
			t.Errorf("%q: %v", name, err)
		}
	}
}

func TestMillisSaturates(t *testing.T) {
	if d := Millis(int64(math.MaxInt64)); d.Hours() < 200*365*24 {
		t.Errorf("the longest retention became %v", d)
	}
}

func FuzzParseUUID(f *testing.F) {
	f.Add(NewUUID().String())
	f.Fuzz(func(t *testing.T, text string) {
		id, err := ParseUUID(text)
		if again, _ := ParseUUID(id.String()); again != id || err != nil && !id.IsZero() {
			t.Errorf("%q reads as %v (%v), and that as %v", text, id, err, again)
		}
	})
}
