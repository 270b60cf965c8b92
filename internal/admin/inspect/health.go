package inspect

import (
	"context"
	"fmt"
	"time"
)

// Upkeep is what a broker says of the state of its replicas.
type Upkeep struct {
	// ClusterVersion is the one that the broker knows to be in force. Replicas are mended
	// from version 2 on.
	ClusterVersion int32 `json:"clusterVersion,omitempty"`
	// Troubles has the replicas that are not serving, of the topics that the caller may
	// describe: the first MaxTroubles of TroubleCount.
	Troubles     []Trouble `json:"troubles,omitempty"`
	TroubleCount int       `json:"troubleCount,omitempty"`
	// Repairs and Scrubbed are since the broker started. Scrubbed is when it last finished
	// reading all that it holds.
	Repairs  int64     `json:"repairs,omitempty"`
	Scrubbed time.Time `json:"scrubbed,omitzero"`
}

// MaxTroubles bounds the list of one broker.
const MaxTroubles = 1000

// Trouble is a replica that is not serving.
type Trouble struct {
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
	// Health is damaged, short or failed.
	Health string `json:"health"`
	Cause  string `json:"cause"`
	Leads  bool   `json:"leads"`
	// Unreadable has the offsets that the replica lacks, and Lost those of them that every
	// other replica has said that it lacks too.
	Unreadable []OffsetRange `json:"unreadable,omitempty"`
	Lost       []OffsetRange `json:"lost,omitempty"`
}

// OffsetRange is the offsets from First to Last.
type OffsetRange struct {
	First int64 `json:"first"`
	Last  int64 `json:"last"`
}

func (r OffsetRange) String() string {
	if r.First == r.Last {
		return fmt.Sprint(r.First)
	}
	return fmt.Sprintf("%d-%d", r.First, r.Last)
}

// Loss is offsets of a partition that no replica has.
type Loss struct {
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
	OffsetRange
}

// GiveUp has a partition's leader drop lost offsets. It rewrites a segment, so only ctx
// bounds it.
func (in *Inspector) GiveUp(ctx context.Context, leader int32, loss Loss) error {
	resp, err := in.transport.Broker(ctx, leader, &Request{Subject: ToGiveUp, Loss: loss})
	if err != nil {
		return err
	}
	return resp.(*Response).Err()
}
