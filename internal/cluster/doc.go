// Package cluster holds who is in the cluster and what it has agreed: a broker's
// registration, the controller's decisions, the Raft log that orders them, calls
// between nodes, and the metadata itself.
package cluster
