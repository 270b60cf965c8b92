// Package admin holds what people see and do, as an ordinary client would: the
// console's pages, the actions behind the commands, cluster-wide reads, and
// drawings of topologies. Nothing here reaches into a node; it sends requests.
package admin
