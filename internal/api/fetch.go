package api

import (
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/auth"
	"github.com/millrace-io/millrace/internal/replica"
	"github.com/millrace-io/millrace/internal/storage/commitlog"
	"github.com/millrace-io/millrace/internal/wire/protocol"
	"github.com/millrace-io/millrace/internal/wire/transport"
)

const (
	// maxCopiedBytes is the size up to which a partition's records are cheaper to
	// copy into the reply than to send with system calls of their own.
	maxCopiedBytes = 32 << 10
	// maxCopiedReplyBytes ends the copying, to keep the reply's buffer small.
	maxCopiedReplyBytes = 1 << 20
)

// The versions of Fetch that changed its answer.
const (
	fetchLogStart      = 5
	fetchStorageErrors = 6
	fetchSessions      = 7
	fetchPreferred     = 11
	fetchLeaderHints   = 16
)

func (a *Partitions) fetch(c *Call, body []byte, out *transport.Response) error {
	req := &kmsg.FetchRequest{Version: c.Version}
	if err := req.UnsafeReadFrom(body); err != nil {
		return fmt.Errorf("a Fetch v%d request from client %q is unreadable: %w", c.Version, c.ClientID, err)
	}
	entries := len(req.Topics)
	for i := range req.Topics {
		entries += len(req.Topics[i].Partitions)
	}
	if entries > maxRequestEntries {
		return fmt.Errorf("a Fetch from client %q names over %d topics and partitions; split it", c.ClientID, maxRequestEntries)
	}
	if c.server.Quotas.Active() && replica.FetchReplica(req) < 0 {
		a.fetchWithinQuota(c, req, out)
		return nil
	}
	out.Buf = a.serveFetch(c, req, out.Buf, out)
	return nil
}

// fetchCopy serves a caller that has no connection to splice records into.
func (a *Partitions) fetchCopy(c *Call, req *kmsg.FetchRequest) *kmsg.FetchResponse {
	resp := &kmsg.FetchResponse{Version: req.Version}
	if err := resp.ReadFrom(a.serveFetch(c, req, nil, nil)); err != nil {
		panic(fmt.Sprintf("a Fetch v%d answer is unreadable: %v", req.Version, err))
	}
	return resp
}

func (a *Partitions) serveFetch(c *Call, req *kmsg.FetchRequest, buf []byte, out *transport.Response) []byte {
	access := topicAccess(c, auth.Read)
	if replica.FetchReplica(req) >= 0 {
		// A follower sees uncommitted records, and its word commits them.
		if access = nil; c.session != nil && c.reach&InterBrokerListener == 0 || !c.Allowed(auth.ClusterAction, auth.Cluster) {
			access = func(string) error { return kerr.TopicAuthorizationFailed }
			// Nor may it start, end or wake a follower's session.
			req.ReplicaID, req.ReplicaState.ID, req.SessionID, req.SessionEpoch = -1, -1, 0, -1
		}
	}
	answer := fetchAnswer{
		encoder: encoder{buf: buf, flexible: req.IsFlexible()},
		version: req.Version, readCommitted: req.IsolationLevel == 1, out: out,
		hints: leaderHints{replicas: a.Replicas, listener: c.Listener},
	}
	if err := a.Replicas.Fetch(c.Context(), req, access, func(sessionID int32, partitions []replica.Fetched) {
		answer.encode(nil, sessionID, partitions)
	}); err != nil {
		answer.encode(err, 0, nil)
	}
	return answer.buf
}

type fetchAnswer struct {
	encoder
	version       int16
	readCommitted bool
	hints         leaderHints
	out           *transport.Response // Nil if records cannot be spliced.
}

func (a *fetchAnswer) encode(err error, sessionID int32, partitions []replica.Fetched) {
	a.int32(0) // Throttle time, which fetchWithinQuota fills in.
	if a.version >= fetchSessions {
		a.int16(protocol.Code(err))
		a.int32(sessionID)
	}
	// The order is the session's, so a topic may come up more than once.
	topics := 0
	for rest := partitions; len(rest) > 0; rest = rest[sameTopic(rest):] {
		topics++
	}
	a.length(topics)
	for len(partitions) > 0 {
		n := sameTopic(partitions)
		a.topic(partitions[0].Ref)
		a.length(n)
		for i := range n {
			a.partition(&partitions[i])
		}
		a.noTags()
		partitions = partitions[n:]
	}
	a.hints.appendTags(&a.encoder)
}

// sameTopic counts the partitions at the front that share a topic.
func sameTopic(partitions []replica.Fetched) int {
	n := 1
	for n < len(partitions) && partitions[n].TopicID == partitions[0].TopicID && partitions[n].Topic == partitions[0].Topic {
		n++
	}
	return n
}

func (a *fetchAnswer) partition(p *replica.Fetched) {
	code, start := protocol.Code(p.Err), len(a.buf)
	if code == kerr.KafkaStorageError.Code && a.version < fetchStorageErrors {
		code = kerr.NotLeaderForPartition.Code
	}
	a.int32(p.Partition)
	a.int16(code)
	a.offset(p.HighWatermark)
	a.offset(p.LastStable)
	if a.version >= fetchLogStart {
		a.offset(p.Start)
	}
	if !a.readCommitted {
		a.length(-1)
	} else {
		a.length(len(p.Records.Aborted))
		for _, aborted := range p.Records.Aborted {
			a.int64(aborted.ProducerID)
			a.offset(aborted.First)
			a.noTags()
		}
	}
	if a.version >= fetchPreferred {
		a.int32(p.Preferred)
	}
	if err := a.records(p.Records); err != nil {
		a.buf = a.buf[:start]
		a.partition(&replica.Fetched{Ref: p.Ref, Bounds: replica.NoBounds, Err: err, Preferred: -1, DivergingEnd: -1})
		return
	}

	if a.version >= fetchLeaderHints && (code == kerr.NotLeaderForPartition.Code || code == kerr.FencedLeaderEpoch.Code) {
		if id, epoch, ok := a.hints.find(p.Ref); ok {
			a.leaderTag(1, id, epoch)
			return
		}
	}
	if p.DivergingEnd >= 0 {
		a.buf = append(a.buf, 1, 0, 4+8+1) // One tag, its number and its size.
		a.int32(int32(p.DivergingEpoch))
		a.offset(p.DivergingEnd)
	}
	a.noTags()
}

// records writes a range, or has the connection send it, and sees to its release.
func (a *fetchAnswer) records(r commitlog.Range) (err error) {
	a.length(r.Size)
	if r.Size == 0 {
		return nil
	}
	if a.out != nil && (r.Size > maxCopiedBytes || len(a.buf) > maxCopiedReplyBytes) {
		if file, position := r.File(); file != nil {
			a.splice(transport.FileRange{Reader: file, File: file.OS(), Offset: position, Length: int64(r.Size)}, r)
			return nil
		}
	}
	copied, err := r.AppendTo(a.buf)
	if r.Release(); err == nil {
		a.buf = copied
	}
	return err
}

func (a *fetchAnswer) splice(file transport.FileRange, r commitlog.Range) {
	a.out.Buf, file.Release = a.buf, r.Release
	a.out.Splice(file)
}
