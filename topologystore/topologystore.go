// Package topologystore describes a Kafka Streams application's processor graph
// (KIP-1331), and lets a program that embeds Millrace keep such descriptions in a
// store of its own.
package topologystore

import (
	"context"
	"errors"
)

// Description is the graph that Topology#describe prints. Lists keep the client's
// order.
type Description struct {
	Subtopologies []Subtopology `json:"subtopologies" cbor:"1,keyasint,omitempty"`
	GlobalStores  []GlobalStore `json:"globalStores,omitempty" cbor:"2,keyasint,omitempty"`
}

// Subtopology is the nodes that run together in one task.
type Subtopology struct {
	ID    string `json:"id" cbor:"1,keyasint"`
	Nodes []Node `json:"nodes" cbor:"2,keyasint,omitempty"`
}

// GlobalStore is a store that every instance fills from a whole topic.
type GlobalStore struct {
	Source    Node `json:"source" cbor:"1,keyasint"`
	Processor Node `json:"processor" cbor:"2,keyasint"`
}

// NodeType is what a node does.
type NodeType string

// The types of node.
const (
	Source    NodeType = "source"
	Processor NodeType = "processor"
	Sink      NodeType = "sink"
)

// Node is one step of the graph. Its text comes from a client, and Successors is
// not checked: it may name absent nodes or form a cycle.
type Node struct {
	Name       string   `json:"name" cbor:"1,keyasint"`
	Type       NodeType `json:"type" cbor:"2,keyasint"`
	Successors []string `json:"successors,omitempty" cbor:"3,keyasint,omitempty"`
	// SourceTopics belongs to a source, and Stores to a processor.
	SourceTopics []string `json:"sourceTopics,omitempty" cbor:"4,keyasint,omitempty"`
	Stores       []string `json:"stores,omitempty" cbor:"5,keyasint,omitempty"`
	// SinkTopic is empty for a sink that chooses a topic for each record.
	SinkTopic string `json:"sinkTopic,omitempty" cbor:"6,keyasint,omitempty"`
}

// ErrPermanent, wrapped by an error of Set, stops the broker from asking for that
// description again. Every other error is retried with a back-off.
var ErrPermanent = errors.New("refused for good")

// Store keeps descriptions by group and topology epoch. Calls may overlap and may
// be repeated. Any node of a cluster may make them, so they should share one store.
//
// A call has ten seconds. One that fails, panics or hangs fails only the request
// that made it, and never a heartbeat. The broker does not close the store.
type Store interface {
	// Set replaces the description of an epoch.
	Set(ctx context.Context, group string, epoch int32, description *Description) error
	// Get returns nil and no error if there is none.
	Get(ctx context.Context, group string, epoch int32) (*Description, error)
	// Delete removes every epoch's description, and succeeds if there is none.
	Delete(ctx context.Context, group string) error
}
