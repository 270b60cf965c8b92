package action

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/millrace-io/millrace/internal/admin/inspect"
)

// Repair gives up the records that no replica has. The brokers mend all else by themselves.
type Repair struct {
	GiveUp []LostRange `json:"giveUp"`
	// Mending counts the replicas that are not serving for another reason.
	Mending  int      `json:"mending"`
	Executed bool     `json:"executed"`
	Warnings []string `json:"warnings,omitempty"`
}

// LostRange is a loss, with the broker that leads its partition.
type LostRange struct {
	inspect.Loss
	Leader int32 `json:"leader"`
}

// PlanRepair looks at the topics named, or at all.
func PlanRepair(ctx context.Context, cluster Cluster, topics []string) (*Repair, error) {
	c, err := cluster.Inspector.Cluster(ctx)
	if err != nil {
		return nil, err
	}
	plan := &Repair{GiveUp: []LostRange{}}
	for _, b := range c.Brokers {
		if b.State == "" || b.State == inspect.Unreachable {
			plan.Warnings = append(plan.Warnings, fmt.Sprintf("broker %d does not say how its replicas are; it must be running, and you need DESCRIBE on the cluster", b.ID))
		} else if more := b.TroubleCount - len(b.Troubles); more > 0 {
			plan.Warnings = append(plan.Warnings, fmt.Sprintf("broker %d has %d more replicas that are not serving; run this again afterwards", b.ID, more))
		}
		for _, t := range b.Troubles {
			if len(topics) > 0 && !slices.Contains(topics, t.Topic) {
				continue
			}
			if len(t.Lost) == 0 {
				plan.Mending++
			}
			for _, lost := range t.Lost {
				if t.Leads { // The followers then copy the result.
					plan.GiveUp = append(plan.GiveUp, LostRange{inspect.Loss{Topic: t.Topic, Partition: t.Partition, OffsetRange: lost}, b.ID})
				}
			}
		}
	}
	return plan, nil
}

// Run gives up exactly the plan's ranges. Each leader first checks that its own is still lost.
func (r *Repair) Run(ctx context.Context, cluster Cluster) (err error) {
	for _, lost := range r.GiveUp {
		if failure := cluster.Inspector.GiveUp(ctx, lost.Leader, lost.Loss); failure != nil {
			err = errors.Join(err, fmt.Errorf("cannot give up offsets %s of partition %d of %q: %w", lost.OffsetRange, lost.Partition, lost.Topic, failure))
		}
	}
	r.Executed = err == nil
	return err
}
