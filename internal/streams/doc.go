// Package streams holds what the broker knows about Kafka Streams applications
// apart from their groups: topologies, where tasks belong, and processor graphs.
// The membership protocol that uses it is in group/streams.
package streams
