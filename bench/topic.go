package main

import (
	"context"
	"encoding/hex"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/interop/harness"
)

// topic is what a client must know to reach a topic's partitions.
type topic struct {
	name    string
	id      [16]byte
	leaders []int32 // By partition.
}

// newTopic creates a topic under a new name, and waits until it is served.
func (r *run) newTopic(c *harness.Cluster, partitions int32, configs map[string]string) (t topic) {
	name := fmt.Sprintf("bench-%08x", rand.Uint32())
	c.CreateTopics(partitions, configs, name)
	for _, n := range c.Nodes {
		node := r.dial(n.Addr)
		r.check(retry(r.Context(), func() (err error) {
			t, err = describeTopic(node, name)
			return err
		}))
		node.close()
	}
	return t
}

// deleteTopic waits until the topic's data has left the disk, so that neither
// the deletion nor the writing back of its pages falls in the next run.
func (r *run) deleteTopic(c *harness.Cluster, t topic) {
	admin := c.Admin()
	defer admin.Close()
	ctx, cancel := context.WithTimeout(r.Context(), harness.Patience)
	defer cancel()
	_, err := admin.DeleteTopic(ctx, t.name)
	r.check(err)
	// Kafka names a partition's directory after the topic, and Millrace after its id.
	prefixes := []string{t.name + "-", hex.EncodeToString(t.id[:]) + "-"}
	harness.Eventually(r.T, func() error {
		for _, n := range c.Nodes {
			if err := holdsNone(n.DataDir, prefixes); err != nil {
				return err
			}
		}
		return nil
	})
}

func holdsNone(dir string, prefixes []string) error {
	return filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && slices.ContainsFunc(prefixes, func(p string) bool { return strings.HasPrefix(entry.Name(), p) }) {
			return fmt.Errorf("%s outlives its topic", path)
		}
		return err
	})
}

// describeTopic fails unless every partition has a leader.
func describeTopic(c *conn, name string) (topic, error) {
	request := kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{{Topic: &name}}}
	var response kmsg.MetadataResponse
	if err := c.call(&request, &response); err != nil {
		return topic{}, err
	}
	if len(response.Topics) != 1 {
		return topic{}, kerr.UnknownTopicOrPartition
	}
	described := response.Topics[0]
	t := topic{name: name, id: described.TopicID, leaders: make([]int32, len(described.Partitions))}
	for _, p := range described.Partitions {
		if p.Leader < 0 {
			return topic{}, kerr.LeaderNotAvailable
		}
		t.leaders[p.Partition] = p.Leader
	}
	return t, kerr.ErrorForCode(described.ErrorCode)
}

// createTopic creates a topic of one replica on node 1. Unlike the harness, it
// neither waits nor pauses, so it can be timed.
func createTopic(c *conn, name string, partitions int32) (topic, error) {
	request := kmsg.NewPtrCreateTopicsRequest()
	request.Topics = []kmsg.CreateTopicsRequestTopic{{Topic: name, NumPartitions: partitions, ReplicationFactor: 1}}
	var response kmsg.CreateTopicsResponse
	if err := c.call(request, &response); err != nil {
		return topic{}, err
	}
	created := response.Topics[0]
	t := topic{name: name, id: created.TopicID}
	for range partitions {
		t.leaders = append(t.leaders, 1)
	}
	return t, kerr.ErrorForCode(created.ErrorCode)
}

// ledBy returns the partitions that a node leads.
func (t topic) ledBy(node int32) []int32 {
	var partitions []int32
	for partition, leader := range t.leaders {
		if leader == node {
			partitions = append(partitions, int32(partition))
		}
	}
	return partitions
}
