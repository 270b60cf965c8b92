// Package wire holds Kafka's bytes: connections and their frames, the record
// batch format, and the protocol's identifiers and coded errors.
package wire
