// Package auth says who a caller is and what it may do.
package auth

import "github.com/twmb/franz-go/pkg/kmsg"

// Principal is an identity as ACLs spell it, such as "User:alice".
type Principal string

// Anonymous is the principal of a connection that has not logged in.
const Anonymous Principal = "User:ANONYMOUS"

// Caller is the origin of a request.
type Caller struct {
	Principal Principal
	Host      string // The client's IP address.
	// Internal marks the broker's own work, which is allowed everything.
	Internal bool
}

// Self is the broker acting for itself.
var Self = Caller{Internal: true}

// Operation is something done to a resource.
type Operation = kmsg.ACLOperation

// The operations that requests need.
const (
	Read            = kmsg.ACLOperationRead
	Write           = kmsg.ACLOperationWrite
	Create          = kmsg.ACLOperationCreate
	Delete          = kmsg.ACLOperationDelete
	Alter           = kmsg.ACLOperationAlter
	Describe        = kmsg.ACLOperationDescribe
	ClusterAction   = kmsg.ACLOperationClusterAction
	DescribeConfigs = kmsg.ACLOperationDescribeConfigs
	AlterConfigs    = kmsg.ACLOperationAlterConfigs
	IdempotentWrite = kmsg.ACLOperationIdempotentWrite
)

// Resource is something that ACLs protect.
type Resource struct {
	Type kmsg.ACLResourceType
	Name string
}

// Cluster is the one cluster resource.
var Cluster = Resource{kmsg.ACLResourceTypeCluster, "kafka-cluster"}

// Topic returns the resource of a topic.
func Topic(name string) Resource { return Resource{kmsg.ACLResourceTypeTopic, name} }

// Group returns the resource of a group.
func Group(id string) Resource { return Resource{kmsg.ACLResourceTypeGroup, id} }

// TransactionalID returns the resource of a transactional id.
func TransactionalID(id string) Resource { return Resource{kmsg.ACLResourceTypeTransactionalId, id} }

// Authorizer decides what callers may do.
type Authorizer interface {
	Allows(caller Caller, op Operation, resource Resource) bool
	// AllowsAny reports whether op is allowed on some resource of a type.
	AllowsAny(caller Caller, op Operation, kind kmsg.ACLResourceType) bool
}

// Operations returns those that apply to a type of resource.
func Operations(kind kmsg.ACLResourceType) []Operation {
	switch kind {
	case kmsg.ACLResourceTypeTopic:
		return []Operation{Read, Write, Create, Delete, Alter, Describe, DescribeConfigs, AlterConfigs}
	case kmsg.ACLResourceTypeGroup:
		return []Operation{Read, Delete, Describe, DescribeConfigs, AlterConfigs}
	case kmsg.ACLResourceTypeCluster:
		return []Operation{Create, Alter, Describe, ClusterAction, DescribeConfigs, AlterConfigs, IdempotentWrite}
	case kmsg.ACLResourceTypeTransactionalId:
		return []Operation{Write, Describe}
	default:
		return nil
	}
}
