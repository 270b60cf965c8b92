package inspect

import (
	"encoding/hex"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/millrace-io/millrace/internal/wire/batch"
)

// How much is shown of each key, value and header, and of how many headers: in a list,
// and of a record that is asked for whole.
const (
	maxShownBytes   = 2 << 10
	maxShownHeaders = 16
	maxShownName    = 256 // Of a header.
	maxWholeBytes   = 1 << 20
	maxWholeHeaders = 10_000
)

// What has become of a record's transaction.
const (
	Committed = "committed"
	Aborted   = "aborted"
	// Pending is from the first open transaction on, where no outcome is told yet.
	Pending = "pending"
)

// Record is one record, shortened for people.
type Record struct {
	Partition int32     `json:"partition"`
	Offset    int64     `json:"offset"`
	Time      time.Time `json:"time,omitzero"`
	Key       *Bytes    `json:"key"`
	Value     *Bytes    `json:"value"`
	// Headers are the first of HeaderCount.
	Headers     []Header `json:"headers,omitempty"`
	HeaderCount int      `json:"headerCount,omitempty"`
	// Transaction is empty for a record that is in none.
	Transaction string `json:"transaction,omitempty"`
}

// Header is one of a record's headers.
type Header struct {
	Key   string `json:"key"`
	Value *Bytes `json:"value"`
}

// Bytes is the start of a key or value: as Text if it reads as such, and otherwise
// as Hex. A null one is nil.
type Bytes struct {
	Text      string `json:"text,omitempty"`
	Hex       string `json:"hex,omitempty"`
	Size      int    `json:"size"`
	Truncated bool   `json:"truncated,omitempty"`
}

func show(data []byte, limit int) *Bytes {
	if data == nil {
		return nil
	}
	b := &Bytes{Size: len(data), Truncated: len(data) > limit}
	n := min(len(data), limit)
	for n < len(data) && n > limit-utf8.UTFMax && !utf8.RuneStart(data[n]) {
		n--
	}
	// A serialized number is mostly zeros, which are valid UTF-8.
	if shown := data[:n]; utf8.Valid(shown) && !slices.Contains(shown, 0) {
		b.Text = string(shown)
	} else {
		b.Hex = hex.EncodeToString(shown)
	}
	return b
}

func showRecord(partition int32, r batch.Record, whole bool) Record {
	bytes, name, headers := maxShownBytes, maxShownName, maxShownHeaders
	if whole {
		bytes, name, headers = maxWholeBytes, maxWholeBytes, maxWholeHeaders
	}
	shown := Record{Partition: partition, Offset: int64(r.Offset), Key: show(r.Key, bytes), Value: show(r.Value, bytes)}
	// A producer may send any number, and JSON's dates end with the year 9999.
	if at := time.UnixMilli(r.Timestamp).UTC(); r.Timestamp >= 0 && at.Year() <= 9999 {
		shown.Time = at
	}
	for header := range r.Headers() {
		if shown.HeaderCount++; shown.HeaderCount > headers {
			continue
		}
		if len(header.Key) > name {
			header.Key = strings.ToValidUTF8(header.Key[:name], "") + "…"
		}
		shown.Headers = append(shown.Headers, Header{header.Key, show(header.Value, bytes)})
	}
	return shown
}
