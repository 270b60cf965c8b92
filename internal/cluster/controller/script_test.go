package controller

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/cockroachdb/datadriven"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/cluster/metadata"
	"github.com/millrace-io/millrace/internal/config"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// TestScripts plays the files in testdata. Each command shows its answer and then
// the records that it wrote; "given" runs the commands below it and shows only
// their errors. The -rewrite flag updates the files for review.
func TestScripts(t *testing.T) {
	datadriven.Walk(t, "testdata", func(t *testing.T, path string) {
		s := &script{t: t}
		datadriven.RunTest(t, path, func(t *testing.T, d *datadriven.TestData) string {
			s.lines = nil
			if d.Cmd != "given" {
				words := []string{d.Cmd}
				for _, arg := range d.CmdArgs {
					words = append(words, arg.String())
				}
				_ = s.run(words)
				return strings.Join(s.lines, "\n")
			}
			for line := range strings.Lines(d.Input) {
				if err := s.run(strings.Fields(line)); err != nil {
					d.Fatalf(t, "%s: %v", line, err)
				}
			}
			return ""
		})
	})
}

type script struct {
	t     *testing.T
	c     *cluster
	lines []string

	words []string          // The command's bare arguments.
	named map[string]string // Its key=value ones.
}

func (s *script) say(format string, args ...any) {
	s.lines = append(s.lines, fmt.Sprintf(format, args...))
}

func (s *script) has(word string) bool { return slices.Contains(s.words, word) }

func (s *script) ids(text string) []int32 {
	ids := []int32{}
	for field := range strings.FieldsFuncSeq(strings.TrimPrefix(text, "none"), func(r rune) bool { return r == ',' }) {
		n, err := strconv.Atoi(field)
		if err != nil {
			s.t.Fatal(err)
		}
		ids = append(ids, int32(n))
	}
	return ids
}

func (s *script) number(word int) int32 { return s.ids(s.words[word])[0] }

// option consumes a named number, and stores it if it is there.
func option[N int8 | int16 | int32 | int64](s *script, name string, into *N) {
	if text, ok := s.named[name]; ok {
		*into = N(s.ids(text)[0])
		delete(s.named, name)
	}
}

func (s *script) run(command []string) error {
	s.words, s.named = nil, map[string]string{}
	for _, word := range command[1:] {
		if key, value, ok := strings.Cut(word, "="); ok {
			s.named[key] = value
		} else {
			s.words = append(s.words, word)
		}
	}
	if command[0] == "cluster" {
		s.c = newCluster(s.t, 1, s.named)
		for id := range s.number(0) {
			s.c.join(id+1, "")
		}
		s.c.takeOutput()
		return nil
	}
	commands := map[string]func() error{
		"register": s.register, "heartbeat": s.heartbeat, "create": s.create, "grow": s.grow, "isr": s.isr,
		"set": s.set, "elect": s.elect, "wait": s.wait, "ids": s.allocate, "feature": s.feature, "delete": s.delete,
		"join":        func() error { s.c.join(s.number(0), s.named["rack"]); return nil },
		"failover":    func() error { s.c.failover(); return nil },
		"unreachable": func() error { s.c.unreachable(s.number(0)); return nil },
		"unregister":  func() error { return s.c.unregister(s.number(0)) },
		"move":        func() error { return s.c.move(s.words[0], s.number(1), s.ids(s.words[2]), s.has("keep-factor")) },
		"cancel":      func() error { return s.c.move(s.words[0], s.number(1), nil, false) },
	}
	if commands[command[0]] == nil {
		s.t.Fatalf("unknown command %q", command[0])
	}
	before := s.c.image
	err := commands[command[0]]()
	if err != nil {
		name := kerr.TypedErrorForCode(protocol.Code(err)).Message
		if _, bare := err.(*kerr.Error); bare { //nolint:errorlint // Only an unwrapped code has no message.
			s.say("%s", name)
		} else {
			s.say("%s: %v", name, err)
		}
	}
	for _, r := range slices.Concat(s.c.takeOutput().batches...) {
		s.say("+ %s", describeRecord(r, before, s.c.image))
	}
	return err
}

// register ID [again] [clean] [successor] [wiped] [foreign] [dirs=IDS] [lacks=FEATURE] [rack=NAME]
func (s *script) register() error {
	id := s.number(0)
	req, old := s.c.newProcess(id), s.c.image.Broker(id)
	var predecessor protocol.UUID
	if s.has("again") {
		req.IncarnationID = old.Incarnation
	}
	if s.has("clean") {
		req.PreviousBrokerEpoch = old.Epoch
	}
	if s.has("successor") {
		predecessor = old.Incarnation
	}
	if s.has("wiped") {
		req.LogDirs[0][2]++
	}
	if s.has("foreign") {
		req.ClusterID = "another"
	}
	if dirs, ok := s.named["dirs"]; ok {
		req.LogDirs = nil
		for _, owner := range s.ids(dirs) {
			req.LogDirs = append(req.LogDirs, [16]byte{2 * byte(min(owner, 1)), byte(owner)})
		}
	}
	req.Rack = new(s.named["rack"])
	req.Features = slices.DeleteFunc(req.Features, func(f kmsg.BrokerRegistrationRequestFeature) bool { return f.Name == s.named["lacks"] })
	protocol.RegistrationTags{Predecessor: predecessor}.AddTo(req)
	epoch, err := s.c.register(req)
	if err == nil {
		s.say("epoch %d", epoch)
	}
	return err
}

// heartbeat ID [fence] [shutdown] [failed] [offset=N] [epoch=N]
func (s *script) heartbeat() error {
	req := s.c.beat(s.number(0))
	req.WantFence, req.WantShutdown = s.has("fence"), s.has("shutdown")
	option(s, "offset", &req.CurrentMetadataOffset)
	option(s, "epoch", &req.BrokerEpoch)
	if s.has("failed") {
		req.OfflineLogDirs = [][16]byte{s.c.image.Broker(req.BrokerID).Directories[0]}
	}
	status, err := s.c.heartbeat(req)
	if err == nil {
		s.say("%+v", status)
	}
	return err
}

// wait DURATION [alive=IDS] [stopped]
func (s *script) wait() error {
	d, err := time.ParseDuration(s.words[0])
	if s.has("stopped") {
		s.c.advance(s.c.now.Add(d))
	} else {
		s.c.wait(d, s.ids(s.named["alive"])...)
	}
	return err
}

// create TOPIC [REPLICAS...] [validate] [partitions=N] [factor=N] [first=INDEX] [SETTING=VALUE...]
func (s *script) create() error {
	topic := DefaultTopic(s.words[0])
	var first int32
	option(s, "partitions", &topic.NumPartitions)
	option(s, "factor", &topic.ReplicationFactor)
	option(s, "first", &first)
	for i, list := range s.words[1:] {
		if list != "validate" {
			topic.ReplicaAssignment = append(topic.ReplicaAssignment,
				kmsg.CreateTopicsRequestTopicReplicaAssignment{Partition: first + int32(i), Replicas: s.ids(list)})
		}
	}
	for name, value := range s.named {
		topic.Configs = append(topic.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: name, Value: &value})
	}
	created := s.c.create(topic, s.has("validate"))
	if created.Err == nil && s.has("validate") {
		s.say("%d partitions of %d replicas", created.Partitions, created.ReplicationFactor)
	}
	return created.Err
}

// grow TOPIC COUNT [REPLICAS...]
func (s *script) grow() error {
	topic := kmsg.CreatePartitionsRequestTopic{Topic: s.words[0], Count: s.number(1)}
	for _, list := range s.words[2:] {
		topic.Assignment = append(topic.Assignment, kmsg.CreatePartitionsRequestTopicAssignment{Replicas: s.ids(list)})
	}
	results, err := s.c.createPartitions([]kmsg.CreatePartitionsRequestTopic{topic}, false)
	if err != nil {
		return err
	}
	return results[0]
}

// delete TOPIC
func (s *script) delete() error {
	results, err := s.c.deleteTopics([]protocol.UUID{s.c.proposing(s.words[0], 0, nil).Topics[0].TopicID})
	if err != nil {
		return err
	}
	return results[0]
}

// isr TOPIC INDEX MEMBERS [from=ID] [broker-epoch=N] [leader-epoch=N] [partition-epoch=N] [last-member-epoch=N] [state=N]
func (s *script) isr() error {
	req := s.c.proposing(s.words[0], s.number(1), s.ids(s.words[2]))
	p := &req.Topics[0].Partitions[0]
	option(s, "from", &req.BrokerID)
	req.BrokerEpoch = s.c.beat(req.BrokerID).BrokerEpoch
	option(s, "broker-epoch", &req.BrokerEpoch)
	option(s, "leader-epoch", &p.LeaderEpoch)
	option(s, "partition-epoch", &p.PartitionEpoch)
	option(s, "state", &p.LeaderRecoveryState)
	option(s, "last-member-epoch", &p.NewEpochISR[len(p.NewEpochISR)-1].BrokerEpoch)
	topics, err := s.c.alterPartition(req)
	if err != nil {
		return err
	}
	return kerr.ErrorForCode(topics[0].Partitions[0].ErrorCode)
}

// set topic|broker|group|cluster [NAME] [replace] [SETTING=VALUE|SETTING=deleted...]
func (s *script) set() error {
	a := Alteration{Resource: metadata.ClusterDefaults, Replace: s.has("replace")}
	if s.words[0] != "cluster" {
		a.Resource = metadata.Resource{Name: s.words[1], Type: map[string]kmsg.ConfigResourceType{
			"topic": metadata.TopicResource, "broker": metadata.BrokerResource, "group": metadata.GroupResource,
		}[s.words[0]]}
	}
	for name, value := range s.named {
		change := config.Change{Name: name, Op: kmsg.IncrementalAlterConfigOpSet, Value: &value}
		if value == "deleted" {
			change.Op = kmsg.IncrementalAlterConfigOpDelete
		}
		a.Changes = append(a.Changes, change)
	}
	return s.c.alterSettings([]Alteration{a}, false)[0]
}

// elect preferred|unclean [TOPIC INDEXES]
func (s *script) elect() error {
	req := &kmsg.ElectLeadersRequest{ElectionType: int8(slices.Index([]string{"preferred", "unclean"}, s.words[0]))}
	if len(s.words) > 1 {
		req.Topics = []kmsg.ElectLeadersRequestTopic{{Topic: s.words[1], Partitions: s.ids(s.words[2])}}
	}
	topics, err := s.c.electLeaders(req)
	for _, t := range topics {
		for _, p := range t.Partitions {
			if code := kerr.TypedErrorForCode(p.ErrorCode); code != nil {
				s.say("%s-%d %s", t.Topic, p.Partition, code.Message)
			} else {
				s.say("%s-%d elected", t.Topic, p.Partition)
			}
		}
	}
	return err
}

// ids BROKER [epoch=N]
func (s *script) allocate() error {
	req := s.c.beat(s.number(0))
	option(s, "epoch", &req.BrokerEpoch)
	first, err := s.c.allocateProducerIDs(req.BrokerID, req.BrokerEpoch)
	if err == nil {
		s.say("from %d", first)
	}
	return err
}

// feature [downgrade] [validate] NAME=LEVEL...
func (s *script) feature() error {
	req := &kmsg.UpdateFeaturesRequest{ValidateOnly: s.has("validate")}
	for _, name := range slices.Sorted(maps.Keys(s.named)) {
		u := kmsg.UpdateFeaturesRequestFeatureUpdate{Feature: name, UpgradeType: upgrade, AllowDowngrade: s.has("downgrade")}
		option(s, name, &u.MaxVersionLevel)
		req.FeatureUpdates = append(req.FeatureUpdates, u)
	}
	return s.c.updateFeatures(req)
}

func describeRecord(r metadata.Record, before, after *metadata.Image) string {
	var text strings.Builder
	add := func(shown bool, format string, args ...any) {
		if shown {
			fmt.Fprintf(&text, format, args...)
		}
	}
	switch {
	case r.Broker != nil:
		b := r.Broker
		add(true, "broker %d epoch=%d", b.ID, b.Epoch)
		add(b.Rack != "", " rack=%s", b.Rack)
		add(b.Fenced, " fenced")
		add(b.InControlledShutdown, " departing")
		add(b.DirectoryFailed, " directory-failed")
	case r.Partition != nil:
		p := r.Partition.State
		add(true, "%s-%d leader=%d epochs=%d/%d replicas=%v isr=%v",
			after.TopicByID(r.Partition.TopicID).Name, r.Partition.Index, p.Leader, p.LeaderEpoch, p.PartitionEpoch, p.Replicas, p.ISR)
		add(len(p.ELR) > 0, " elr=%v", p.ELR)
		add(len(p.LastKnownELR) > 0, " last-leader=%v", p.LastKnownELR)
		add(len(p.Adding) > 0, " adding=%v", p.Adding)
		add(len(p.Removing) > 0, " removing=%v", p.Removing)
		add(p.Recovering, " recovering")
	case r.RemoveBroker != nil:
		add(true, "remove broker %d", *r.RemoveBroker)
	case r.Topic != nil:
		add(true, "topic %s", r.Topic.Name)
	case r.RemoveTopic != nil:
		add(true, "remove topic %s", before.TopicByID(*r.RemoveTopic).Name)
	case r.Settings != nil:
		add(true, "settings of %s %q: %v", r.Settings.Resource.Type, r.Settings.Resource.Name, r.Settings.Overrides)
	case r.Feature != nil:
		add(true, "feature %s=%d", r.Feature.Name, r.Feature.Level)
	case r.NextProducerID != nil:
		add(true, "next producer id %d", *r.NextProducerID)
	}
	return text.String()
}
