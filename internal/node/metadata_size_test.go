package node_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// A node holds as many partitions as max.partitions allows, or refuses them, and starts again.
func TestMetadataMayOutgrowARaftSegment(t *testing.T) {
	bubble(t, 1, func(c rig) {
		for i := 0; i < 30 && c.Node(1).Err() == nil; i++ {
			_ = c.createWide(fmt.Sprint("t", i), 5000)
			if err := c.Node(1).Err(); err != nil {
				c.t.Errorf("at %d partitions the node stops: %v", 5000*(i+1), err)
			}
		}
		c.Kill(1)
		if err := c.TryStart(c.t.Context(), 1); err != nil {
			c.t.Errorf("it does not start again: %v", err)
		}
	})
}

func (c rig) alterGroups(from, to int, name, value string) error {
	req := &kmsg.IncrementalAlterConfigsRequest{Version: 1}
	for i := from; i < to; i++ {
		req.Resources = append(req.Resources, kmsg.IncrementalAlterConfigsRequestResource{
			ResourceType: kmsg.ConfigResourceTypeGroupConfig, ResourceName: fmt.Sprint("g", i),
			Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{{Name: name, Value: &value}}})
	}
	return kerr.ErrorForCode(ask[*kmsg.IncrementalAlterConfigsResponse](c, 1, req).Resources[0].ErrorCode)
}

// Settings that are each within the limits never stop the nodes of a cluster.
func TestLargeSettingsStopNoVoter(t *testing.T) {
	bubble(t, 3, func(c rig) {
		for i := 0; i < 140; i += 20 {
			_ = c.alterGroups(i, i+20, "streams.rack.aware.assignment.tags", strings.Repeat("z", 32000))
		}
		time.Sleep(10 * time.Second)
		for _, id := range c.IDs() {
			if err := c.Node(id).Err(); err != nil {
				c.t.Errorf("node %d stops: %v", id, err)
			}
		}
	})
}

// A change too large for the metadata log is refused, and the controller goes on.
func TestControllerOutlivesARefusedChange(t *testing.T) {
	bubble(t, 1, func(c rig) {
		for i := 0; i < 2200; i += 100 {
			if c.alterGroups(i, i+100, "streams.rack.aware.assignment.tags", strings.Repeat("z", 32000)) != nil {
				break
			}
		}
		_ = c.alterGroups(0, 2200, "streams.num.standby.replicas", "1")
		time.Sleep(time.Minute)
		if err := c.createWide("later", 1); err != nil {
			c.t.Errorf("a minute later, CreateTopics: %v", err)
		}
	}, "metadata.log.max.record.bytes.between.snapshots=1000000000")
}
