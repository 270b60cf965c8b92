package inspect

import (
	"context"
	"slices"
	"strconv"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// What can be wrong with a partition, the worst first.
const (
	// Offline has no leader.
	Offline = "offline"
	// Unavailable has a leader in the metadata, which does not serve it.
	Unavailable = "unavailable"
	// UnderMinISR has too few replicas in sync to commit a write.
	UnderMinISR = "under-min-isr"
	// UnderReplicated has a replica out of sync.
	UnderReplicated = "under-replicated"
)

// Ailments counts partitions. UnderReplicated is all that have a leader and a replica out
// of sync, so it includes UnderMinISR, and MinISRUnknown: those whose topic's settings
// cannot be read.
type Ailments struct {
	Offline         int `json:"offline"`
	Unavailable     int `json:"unavailable"`
	UnderMinISR     int `json:"underMinIsr"`
	UnderReplicated int `json:"underReplicated"`
	MinISRUnknown   int `json:"minIsrUnknown,omitempty"`
}

func (a *Ailments) add(b Ailments) {
	a.Offline += b.Offline
	a.Unavailable += b.Unavailable
	a.UnderMinISR += b.UnderMinISR
	a.UnderReplicated += b.UnderReplicated
	a.MinISRUnknown += b.MinISRUnknown
}

func (p *Partition) lacksReplicas() bool { return p.Leader >= 0 && len(p.ISR) < len(p.Replicas) }

// diagnose gives the topics' partitions their health, once their leaders have been heard.
func (in *Inspector) diagnose(ctx context.Context, m *view, names []string) {
	names = slices.Compact(slices.Sorted(slices.Values(names)))
	minimums := in.minISRs(ctx, m, names)
	for _, name := range names {
		t := m.topics[name]
		for i := range t.Partitions {
			p := &t.Partitions[i]
			if p.lacksReplicas() {
				p.Health, t.UnderReplicated = UnderReplicated, t.UnderReplicated+1
				if minimum, known := minimums[name]; !known {
					t.MinISRUnknown++
				} else if len(p.ISR) < minimum {
					p.Health, t.UnderMinISR = UnderMinISR, t.UnderMinISR+1
				}
			}
			if p.Leader < 0 {
				p.Health, t.Offline = Offline, t.Offline+1
			} else if p.Cause != "" {
				p.Health, t.Unavailable = Unavailable, t.Unavailable+1
			}
		}
	}
}

// minISRs asks only about topics with a replica out of sync, and leaves out those
// whose settings cannot be read.
func (in *Inspector) minISRs(ctx context.Context, m *view, names []string) map[string]int {
	req := kmsg.NewPtrDescribeConfigsRequest()
	for _, name := range names {
		if slices.ContainsFunc(m.topics[name].Partitions, func(p Partition) bool { return p.lacksReplicas() }) {
			req.Resources = append(req.Resources, kmsg.DescribeConfigsRequestResource{
				ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: name, ConfigNames: []string{"min.insync.replicas"},
			})
		}
	}
	if len(req.Resources) == 0 {
		return nil
	}
	resp, err := askAny[*kmsg.DescribeConfigsResponse](ctx, in, req)
	if err != nil {
		return nil
	}
	minimums := map[string]int{}
	for _, resource := range resp.Resources {
		for _, c := range resource.Configs {
			minimums[resource.ResourceName], _ = strconv.Atoi(text(c.Value))
		}
	}
	return minimums
}
