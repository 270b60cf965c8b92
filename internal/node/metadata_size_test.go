package node_test

import (
	"errors"
	"flag"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/cluster/metadata"
)

var heldPartitions = flag.Int("partitions", 120_000, "how many partitions TestMetadataMayOutgrowARaftSegment makes; max.partitions is the most")

// A node holds its partitions, and starts again.
func TestMetadataMayOutgrowARaftSegment(t *testing.T) {
	bubble(t, 1, func(c rig) {
		for i := range *heldPartitions / 5000 {
			c.must(c.createWide(fmt.Sprint("t", i), 5000))
			if err := c.Node(1).Err(); err != nil {
				c.t.Errorf("at %d partitions the node stops: %v", 5000*(i+1), err)
			}
		}
		c.Kill(1)
		if err := c.TryStart(c.t.Context(), 1); err != nil {
			c.t.Fatalf("it does not start again: %v", err)
		}
		c.fill(1, "t0", 1, 1)
		if held := c.Node(1).Image().PartitionCount(); held != *heldPartitions {
			c.t.Errorf("it holds %d partitions", held)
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
		var refusal error
		for i := 0; i < 2200; i += 100 {
			if refusal = c.alterGroups(i, i+100, "streams.rack.aware.assignment.tags", strings.Repeat("z", 32000)); refusal != nil {
				break
			}
		}
		if size := len(c.Node(1).Image().EncodeSnapshot()); !errors.Is(refusal, kerr.PolicyViolation) || size > metadata.MaxBytes {
			c.t.Errorf("the last change got %v, and the metadata takes %d bytes", refusal, size)
		}
		_ = c.alterGroups(0, 2200, "streams.num.standby.replicas", "1")
		time.Sleep(time.Minute)
		if err := c.createWide("later", 1); err != nil {
			c.t.Errorf("a minute later, CreateTopics: %v", err)
		}
	}, "metadata.log.max.record.bytes.between.snapshots=1000000000")
}
