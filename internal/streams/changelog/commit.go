package changelog

import (
	"encoding/base64"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kbin"
)

// Commit is the state that a task keeps in the metadata of its committed offsets.
type Commit struct {
	// StreamTime is -1 if the task has seen no record.
	StreamTime int64
	// Emitted has, for each aggregation that emits on window close, how far it has.
	Emitted map[string]int64
	// Token follows what the client reads, and is gone with its next commit.
	Token string
}

// ParseCommit reads metadata that it cannot make out as the client does: as none.
func ParseCommit(metadata string) Commit {
	data, _ := base64.StdEncoding.DecodeString(metadata)
	in := kbin.Reader{Src: data}
	version, c := in.Int8(), Commit{StreamTime: in.Int64(), Emitted: map[string]int64{}}
	if version == 2 && len(in.Src) > 0 {
		for n := in.Int32(); n > 0 && in.Ok(); n-- {
			name := string(in.Bytes())
			c.Emitted[name] = in.Int64()
		}
		c.Token = string(in.Src)
	}
	if !in.Ok() || version != 1 && version != 2 {
		return Commit{StreamTime: -1}
	}
	return c
}

// Metadata is the inverse of ParseCommit.
func (c Commit) Metadata() string {
	data := kbin.AppendInt32(kbin.AppendInt64([]byte{2}, c.StreamTime), int32(len(c.Emitted)))
	for _, name := range slices.Sorted(maps.Keys(c.Emitted)) {
		data = kbin.AppendInt64(kbin.AppendBytes(data, []byte(name)), c.Emitted[name])
	}
	return base64.StdEncoding.EncodeToString(append(data, c.Token...))
}
