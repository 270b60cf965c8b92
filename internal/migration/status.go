package migration

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/millrace-io/millrace/internal/cluster/metadata"
	"github.com/millrace-io/millrace/internal/cluster/peer"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

const (
	progressTimeout = 2 * time.Second
	// The pace is taken over the last half minute, from samples a second or more apart.
	paceWindow, sampleGap = 30 * time.Second, time.Second
	unknown               = -1
)

type progress map[protocol.TopicPartition]peer.Progress

type sample struct {
	at  time.Time
	lag int64
}

// progress asks every broker about the copies that it leads.
func (s *Steward) progress(ctx context.Context) progress {
	ctx, cancel := context.WithTimeout(ctx, progressTimeout)
	defer cancel()
	image, all := s.cfg.Image(), progress{}
	var mu sync.Mutex
	var asking sync.WaitGroup
	for b := range image.Brokers() {
		if !b.Online() {
			continue
		}
		asking.Go(func() {
			resp, err := s.cfg.Peers.Broker(ctx, b.ID, &peer.ProgressRequest{})
			if err != nil {
				return
			}
			mu.Lock()
			defer mu.Unlock()
			for _, p := range resp.(*peer.ProgressResponse).Partitions {
				if t := image.TopicByID(p.TopicID); t.Partition(p.Partition) != nil && t.Partition(p.Partition).Leader == b.ID {
					all[protocol.TopicPartition{Topic: t.Name, Partition: p.Partition}] = p
				}
			}
		})
	}
	asking.Wait()
	return all
}

func (p progress) of(t *metadata.Topic) Topic {
	topic := Topic{Name: t.Name, Partitions: len(t.Partitions)}
	heard, current := time.Now().UnixMilli(), true
	for i, state := range t.Partitions {
		own, known := p[protocol.TopicPartition{Topic: t.Name, Partition: int32(i)}]
		if !known && state.Leader == metadata.NoLeader {
			own.Problem = "it has no leader here"
		}
		if own.Problem != "" && topic.Problem == "" {
			topic.Problem = fmt.Sprintf("partition %d: %s", i, own.Problem)
		}
		topic.Copied, topic.Lag = topic.Copied+int64(own.HighWatermark-own.Start), topic.Lag+int64(max(own.SourceEnd-own.HighWatermark, 0))
		heard, current = min(heard, own.HeardMs), current && own.HeardMs > 0 && own.Problem == ""
	}
	if heard > 0 {
		topic.Heard = time.UnixMilli(heard)
	}
	if !current {
		topic.Lag = unknown
	}
	return topic
}

func reportOn(m *metadata.Migration) *Report {
	return &Report{
		Source: m.Source["bootstrap.servers"], Started: time.UnixMilli(m.StartedMs), BytesPerSecond: m.BytesPerSecond,
		Topics: []Topic{}, Groups: []string{}, Lag: unknown, SecondsLeft: unknown,
	}
}

// status waits for nothing at the source.
func (s *Steward) status(ctx context.Context) *Report {
	image := s.cfg.Image()
	m := image.Migration
	if m == nil {
		return &Report{Topics: []Topic{}, Groups: []string{}}
	}
	r, progress := reportOn(m), s.progress(ctx)
	r.Lag = 0
	for t := range image.Topics() {
		if t.Copy.ReadOnly() {
			topic := progress.of(t)
			if r.Topics = append(r.Topics, topic); min(r.Lag, topic.Lag) == unknown {
				r.Lag = unknown
			} else {
				r.Lag += topic.Lag
			}
		}
	}
	// Trouble first, then what lags most.
	slices.SortStableFunc(r.Topics, func(a, b Topic) int {
		return cmp.Or(min(len(b.Problem), 1)-min(len(a.Problem), 1), cmp.Compare(b.Lag, a.Lag))
	})
	s.note(m, func(f *findings) {
		r.Groups, r.Problems, r.NotCopied, r.OffsetsAsOf = append(r.Groups, f.groups...), f.problems, f.notCopied, f.offsetsAsOf
		r.SecondsLeft = f.timeLeft(time.Now(), r.Lag)
	})
	return r
}

// timeLeft goes by how fast the lag falls, so it allows for what is written meanwhile.
func (f *findings) timeLeft(now time.Time, lag int64) (seconds int64) {
	if lag == unknown {
		return unknown
	}
	f.samples = slices.DeleteFunc(f.samples, func(s sample) bool { return now.Sub(s.at) > paceWindow })
	if last := len(f.samples) - 1; last < 0 || now.Sub(f.samples[last].at) >= sampleGap {
		f.samples = append(f.samples, sample{now, lag})
	}
	switch first := f.samples[0]; {
	case lag == 0:
		return 0
	case first.lag <= lag || now.Sub(first.at) < sampleGap:
		return unknown
	default:
		return int64(math.Ceil(now.Sub(first.at).Seconds() * float64(lag) / float64(first.lag-lag)))
	}
}
