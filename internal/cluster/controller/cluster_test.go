package controller

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/cluster/metadata"
	"github.com/millrace-io/millrace/internal/config"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

const testSession = 6 * time.Second

var testClusterID = protocol.UUID{0xc}

func testOptions(settings map[string]string) Options {
	return Options{
		Static: (*config.Values)(nil).With(config.Static, settings), SessionTimeout: testSession,
		Voters: 1, ClusterID: func() protocol.UUID { return testClusterID },
	}
}

// cluster plays the brokers of a machine, on fake time.
type cluster struct {
	*machine
	t       testing.TB
	options Options
	ids     byte
}

func newCluster(t testing.TB, seed uint64, settings map[string]string) *cluster {
	o := testOptions(settings)
	return &cluster{t: t, options: o, machine: newMachine(o, metadata.Empty(), time.Unix(0, 0), rand.New(rand.NewPCG(seed, 0)))}
}

func (c *cluster) failover() { c.machine = newMachine(c.options, c.image, c.now, c.random) }

func registrationOf(id int32, incarnation byte) *kmsg.BrokerRegistrationRequest {
	req := kmsg.NewPtrBrokerRegistrationRequest()
	req.BrokerID, req.ClusterID, req.IncarnationID = id, testClusterID.String(), [16]byte{1, incarnation}
	req.LogDirs = [][16]byte{{2, byte(id)}}
	for _, f := range metadata.SupportedFeatures() {
		req.Features = append(req.Features, kmsg.BrokerRegistrationRequestFeature{Name: f.Name, MinSupportedVersion: f.Min, MaxSupportedVersion: f.Max})
	}
	return req
}

// newProcess is the registration of a broker that starts on the disk it had.
func (c *cluster) newProcess(id int32) *kmsg.BrokerRegistrationRequest {
	c.ids++
	req := registrationOf(id, c.ids)
	if b := c.image.Broker(id); b != nil {
		req.LogDirs = [][16]byte{b.Directories[0]}
	}
	return req
}

// beat is the heartbeat of a running broker that has caught up.
func (c *cluster) beat(id int32) *kmsg.BrokerHeartbeatRequest {
	req := &kmsg.BrokerHeartbeatRequest{BrokerID: id, CurrentMetadataOffset: int64(c.image.Offset)}
	if b := c.image.Broker(id); b != nil {
		req.BrokerEpoch = b.Epoch
	}
	return req
}

func (c *cluster) join(id int32, rack string) {
	req := c.newProcess(id)
	req.Rack = &rack
	_, err := c.register(req)
	if err == nil {
		_, err = c.heartbeat(c.beat(id))
	}
	if err != nil {
		c.t.Fatal(err)
	}
}

// wait lets time pass as the loop would, with heartbeats from those alive.
func (c *cluster) wait(d time.Duration, alive ...int32) {
	for end := c.now.Add(d); c.now.Before(end); {
		if next := c.deadline(); next.Before(end) {
			c.advance(next)
		} else {
			c.advance(end)
		}
		for _, id := range alive {
			if _, err := c.heartbeat(c.beat(id)); err != nil {
				c.t.Fatal(err)
			}
		}
	}
}

func (c *cluster) create(topic kmsg.CreateTopicsRequestTopic, validateOnly bool) Created {
	results, err := c.createTopics([]kmsg.CreateTopicsRequestTopic{topic}, validateOnly)
	if err != nil {
		return Created{Err: err}
	}
	return results[0]
}

// proposing is the request of an up-to-date leader.
func (c *cluster) proposing(topic string, index int32, isr []int32) *kmsg.AlterPartitionRequest {
	var id protocol.UUID
	p := &metadata.Partition{Leader: 1}
	if t := c.image.Topic(topic); t != nil {
		if id = t.ID; t.Partition(index) != nil {
			p = t.Partition(index)
		}
	}
	asked := proposal{Partition: index, LeaderEpoch: int32(p.LeaderEpoch), PartitionEpoch: p.PartitionEpoch}
	for _, member := range isr {
		asked.NewEpochISR = append(asked.NewEpochISR,
			kmsg.AlterPartitionRequestTopicPartitionNewEpochISR{BrokerID: member, BrokerEpoch: c.beat(member).BrokerEpoch})
	}
	return &kmsg.AlterPartitionRequest{
		BrokerID: p.Leader, BrokerEpoch: c.beat(p.Leader).BrokerEpoch,
		Topics: []kmsg.AlterPartitionRequestTopic{{TopicID: id, Partitions: []proposal{asked}}},
	}
}

func (c *cluster) move(topic string, index int32, replicas []int32, keepFactor bool) error {
	result := c.reassign(&kmsg.AlterPartitionAssignmentsRequest{
		AllowReplicationFactorChange: !keepFactor,
		Topics: []kmsg.AlterPartitionAssignmentsRequestTopic{{
			Topic: topic, Partitions: []kmsg.AlterPartitionAssignmentsRequestTopicPartition{{Partition: index, Replicas: replicas}},
		}},
	})[0].Partitions[0]
	return protocol.FromWire(result.ErrorCode, result.ErrorMessage)
}
