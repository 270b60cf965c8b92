package quorum

import (
	"bytes"
	"strings"
	"testing"

	"go.etcd.io/raft/v3"

	"github.com/millrace-io/millrace/internal/cluster/metadata"
	"github.com/millrace-io/millrace/internal/storage/codec"
)

func FuzzRequest(f *testing.F) {
	f.Add(codec.Encode(&letter{From: identity{Member: Member{NodeID: 1, Address: "a:1"}}, Greeting: true, Messages: [][]byte{{1, 2}}}))
	f.Fuzz(func(t *testing.T, data []byte) {
		var first, second Request
		if first.ReadFrom(data) != nil {
			return
		}
		encoded := first.AppendTo(nil)
		if err := second.ReadFrom(encoded); err != nil || !bytes.Equal(second.AppendTo(nil), encoded) {
			t.Fatalf("it does not survive a round trip: %v", err)
		}
	})
}

func FuzzReplay(f *testing.F) {
	snap := &snapshot{Index: 1, Term: 1, Voters: []Member{{NodeID: 1}}, Image: metadata.Empty().EncodeSnapshot()}
	f.Add(codec.Encode(&frame{Format: frameFormat, Term: 2, Commit: 2, Snapshot: snap, Entries: []entry{{Index: 2, Term: 2}}}))
	f.Fuzz(func(t *testing.T, data []byte) {
		s := &store{MemoryStorage: raft.NewMemoryStorage()}
		if read, err := decodeFrame(data); err == nil && s.replay(read, len(data)) == nil && s.next.Commit > s.lastIndex() {
			t.Fatalf("entry %d is committed in a log that ends at %d", s.next.Commit, s.lastIndex())
		}
	})
}

func TestANewerFormatIsRefused(t *testing.T) {
	if _, err := decodeFrame(codec.Encode(&frame{Format: frameFormat + 1})); err == nil || !strings.Contains(err.Error(), "newer Millrace") {
		t.Fatal(err)
	}
}
