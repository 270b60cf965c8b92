package quorum

import (
	"math"

	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/millrace-io/millrace/internal/cluster/metadata"
)

// Written returns, before Start, the image of the node's whole log. The end of that
// may never commit, and only a leader can tell, so it is for caution and not for action.
func (q *Quorum) Written() (*metadata.Image, error) {
	l := q.loop
	if l.store.lastIndex() <= l.state.index {
		return l.state.image, nil
	}
	entries, err := l.store.Entries(l.state.index+1, l.store.lastIndex()+1, math.MaxUint64)
	if err != nil {
		return nil, l.unreadable(err)
	}
	var records []metadata.Record
	for _, e := range entries {
		if e.GetType() == pb.EntryNormal && len(e.GetData()) > 0 {
			more, err := metadata.DecodeRecords(e.GetData())
			if err != nil {
				return nil, l.unreadable(err)
			}
			records = append(records, more...)
		}
	}
	image, _, err := l.state.image.Apply(records)
	return image, err
}
