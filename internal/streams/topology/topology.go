// Package topology validates, resolves and compares the topologies that Kafka
// Streams applications send when they join a group. It is pure: topic metadata
// comes in as arguments.
package topology

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"slices"
	"strings"
)

// Topology is the canonical form of a topology: every list is sorted and has no
// repeats, so two builds of one application are equal. It is never modified.
// The field numbers are part of the group's durable records.
type Topology struct {
	Subtopologies []Subtopology `cbor:"1,keyasint,omitempty"`
}

// Subtopology is a part of a topology that runs as one task per partition.
type Subtopology struct {
	ID                 string          `cbor:"1,keyasint"`
	Sources            []string        `cbor:"2,keyasint,omitempty"`
	Patterns           []string        `cbor:"3,keyasint,omitempty"`
	RepartitionSources []InternalTopic `cbor:"4,keyasint,omitempty"`
	RepartitionSinks   []string        `cbor:"5,keyasint,omitempty"`
	Changelogs         []InternalTopic `cbor:"6,keyasint,omitempty"`
	Copartitions       []Copartition   `cbor:"7,keyasint,omitempty"`
}

// InternalTopic is a repartition or changelog topic, which the broker creates.
type InternalTopic struct {
	Name string `cbor:"1,keyasint"`
	// Partitions is 0 if the broker decides.
	Partitions int32 `cbor:"2,keyasint,omitempty"`
	// ReplicationFactor is 0 or -1 for the broker's default.
	ReplicationFactor int16    `cbor:"3,keyasint,omitempty"`
	Configs           []Config `cbor:"4,keyasint,omitempty"`
}

// Config is one setting of an internal topic.
type Config struct {
	Key   string `cbor:"1,keyasint"`
	Value string `cbor:"2,keyasint"`
}

// Copartition names inputs of one subtopology that are joined, and so must have
// the same partition count. No input is in two of them.
type Copartition struct {
	Sources      []string `cbor:"1,keyasint,omitempty"`
	Patterns     []string `cbor:"2,keyasint,omitempty"`
	Repartitions []string `cbor:"3,keyasint,omitempty"`
}

// Version identifies a topology by its content.
type Version string

// Short returns enough of the version to tell an application's builds apart.
func (v Version) Short() string { return string(v[:min(len(v), 8)]) }

// Version hashes the topology. Groups store the result, so the text that is
// hashed must never change.
func (t *Topology) Version() Version {
	hash := sha256.New()
	for _, sub := range t.Subtopologies {
		fmt.Fprintf(hash, "subtopology %q %q %q %q\n", sub.ID, sub.Sources, sub.Patterns, sub.RepartitionSinks)
		writeTopics(hash, "repartition", sub.RepartitionSources)
		writeTopics(hash, "changelog", sub.Changelogs)
		for _, group := range sub.Copartitions {
			fmt.Fprintf(hash, "copartition %q %q %q\n", group.Sources, group.Patterns, group.Repartitions)
		}
	}
	return Version(hex.EncodeToString(hash.Sum(nil)[:16]))
}

func writeTopics(w io.Writer, kind string, topics []InternalTopic) {
	for _, topic := range topics {
		fmt.Fprintf(w, "%s %q %d %d\n", kind, topic.Name, topic.Partitions, topic.ReplicationFactor)
		for _, config := range topic.Configs {
			fmt.Fprintf(w, "config %q %q\n", config.Key, config.Value)
		}
	}
}

// Subtopology returns the subtopology with the given id, or nil.
func (t *Topology) Subtopology(id string) *Subtopology {
	i, found := slices.BinarySearchFunc(t.Subtopologies, id, func(sub Subtopology, id string) int {
		return CompareIDs(sub.ID, id)
	})
	if !found {
		return nil
	}
	return &t.Subtopologies[i]
}

// CompareIDs orders subtopology ids, which are usually numbers, so that "2"
// comes before "10".
func CompareIDs(a, b string) int {
	if len(a) != len(b) {
		return len(a) - len(b)
	}
	return strings.Compare(a, b)
}

// Topics returns every topic that the topology names, sorted.
func (t *Topology) Topics() []string {
	var topics []string
	for _, sub := range t.Subtopologies {
		topics = append(topics, sub.Sources...)
		topics = append(topics, sub.RepartitionSinks...)
		topics = append(topics, Names(sub.RepartitionSources)...)
		topics = append(topics, Names(sub.Changelogs)...)
	}
	return sortedSet(topics)
}

// InternalTopics returns the topics that belong to the application, sorted. A
// source topic that doubles as a changelog is the user's, and is not among them.
func (t *Topology) InternalTopics() []string {
	var internal []string
	sources := make(map[string]bool)
	for _, sub := range t.Subtopologies {
		internal = append(internal, Names(sub.RepartitionSources)...)
		internal = append(internal, Names(sub.Changelogs)...)
		for _, source := range sub.Sources {
			sources[source] = true
		}
	}
	return slices.DeleteFunc(sortedSet(internal), func(topic string) bool { return sources[topic] })
}

// Inputs returns the topics that the subtopology's tasks read, sorted, given
// what its patterns match.
func (s *Subtopology) Inputs(matches Matches) []string {
	return sortedSet(slices.Concat(s.Sources, matches.of(s.Patterns), Names(s.RepartitionSources)))
}

// Stateful reports whether the subtopology's tasks have state to restore.
func (s *Subtopology) Stateful() bool { return len(s.Changelogs) > 0 }

// Names returns the topics' names.
func Names(topics []InternalTopic) (names []string) {
	for _, topic := range topics {
		names = append(names, topic.Name)
	}
	return names
}

// sortedSet sorts its argument in place and drops repeats. An empty set is nil.
func sortedSet(values []string) []string {
	if len(values) == 0 {
		return nil
	}
	slices.Sort(values)
	return slices.Compact(values)
}
