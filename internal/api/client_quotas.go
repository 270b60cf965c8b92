package api

import (
	"cmp"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/auth"
	"github.com/millrace-io/millrace/internal/quota"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// The types of entity. No quota is kept for an address.
const userEntity, clientEntity, addressEntity = "user", "client-id", "ip"

func partOf(e *quota.Entity, entityType string) *quota.Part {
	switch entityType {
	case userEntity:
		return &e.User
	case clientEntity:
		return &e.Client
	default:
		return nil
	}
}

func (a *Admin) describeClientQuotas(c *Call, req *kmsg.DescribeClientQuotasRequest) *kmsg.DescribeClientQuotasResponse {
	if err := cmp.Or(c.Require(auth.DescribeConfigs, auth.Cluster), checkQuotaFilter(req.Components)); err != nil {
		return &kmsg.DescribeClientQuotasResponse{ErrorCode: protocol.Code(err), ErrorMessage: protocol.Message(err)}
	}
	resp := &kmsg.DescribeClientQuotasResponse{Entries: []kmsg.DescribeClientQuotasResponseEntry{}}
	for q := range a.Image().Quotas() {
		var entry kmsg.DescribeClientQuotasResponseEntry
		for _, entityType := range [...]string{userEntity, clientEntity} {
			switch part := partOf(&q.Entity, entityType); part.Match {
			case quota.Named:
				entry.Entity = append(entry.Entity, kmsg.DescribeClientQuotasResponseEntryEntity{Type: entityType, Name: &part.Name})
			case quota.Default:
				entry.Entity = append(entry.Entity, kmsg.DescribeClientQuotasResponseEntryEntity{Type: entityType})
			}
		}
		if !selectsEntity(req.Components, q.Entity) || req.Strict && len(entry.Entity) != len(req.Components) {
			continue
		}
		for kind, rate := range q.Rates {
			if rate > 0 {
				entry.Values = append(entry.Values, kmsg.DescribeClientQuotasResponseEntryValue{Key: quota.Kind(kind).String(), Value: rate})
			}
		}
		resp.Entries = append(resp.Entries, entry)
	}
	return resp
}

func checkQuotaFilter(components []kmsg.DescribeClientQuotasRequestComponent) error {
	seen := map[string]bool{}
	for _, f := range components {
		switch {
		case f.EntityType != userEntity && f.EntityType != clientEntity && f.EntityType != addressEntity:
			return protocol.Errorf(kerr.UnsupportedVersion, "%.100q is not a type of entity; use user or client-id", f.EntityType)
		case seen[f.EntityType]:
			return protocol.Errorf(kerr.InvalidRequest, "the filter has %s twice; name it once", f.EntityType)
		case f.MatchType < kmsg.QuotasMatchTypeExact || f.MatchType > kmsg.QuotasMatchTypeAny || (f.MatchType == kmsg.QuotasMatchTypeExact) != (f.Match != nil):
			return protocol.Errorf(kerr.InvalidRequest, "the filter on %s has match type %d; use 0 with a name, or 1 or 2 without", f.EntityType, f.MatchType)
		}
		seen[f.EntityType] = true
	}
	return nil
}

func selectsEntity(components []kmsg.DescribeClientQuotasRequestComponent, e quota.Entity) bool {
	for _, f := range components {
		part := partOf(&e, f.EntityType)
		if part == nil || part.Match == quota.Absent ||
			f.MatchType == kmsg.QuotasMatchTypeDefault && part.Match != quota.Default ||
			f.MatchType == kmsg.QuotasMatchTypeExact && *part != (quota.Part{Match: quota.Named, Name: *f.Match}) {
			return false
		}
	}
	return true
}

func (a *Admin) alterClientQuotas(c *Call, req *kmsg.AlterClientQuotasRequest) (*kmsg.AlterClientQuotasResponse, error) {
	if err := c.Require(auth.AlterConfigs, auth.Cluster); err != nil {
		return nil, err
	}
	changes, faults := make([]quota.Change, len(req.Entries)), make([]error, len(req.Entries))
	for i, entry := range req.Entries {
		changes[i], faults[i] = readQuotaChange(entry)
	}
	repeated := repeatCheck(changes, func(change quota.Change) quota.Entity { return change.Entity })
	outcomes, err := decideScreened(changes, func(i int) error { return cmp.Or(faults[i], repeated(i)) },
		func(passed []quota.Change) ([]error, error) {
			return a.Controller.AlterQuotas(c.Context(), passed, req.ValidateOnly)
		})
	return alterClientQuotasResponse(req, outcomes), err
}

func readQuotaChange(entry kmsg.AlterClientQuotasRequestEntry) (change quota.Change, err error) {
	if len(entry.Entity) == 0 {
		return change, protocol.Errorf(kerr.InvalidRequest, "the quota is for nobody; name a user, a client-id or both")
	}
	for _, e := range entry.Entity {
		switch part := partOf(&change.Entity, e.Type); {
		case part == nil:
			return quota.Change{}, protocol.Errorf(kerr.InvalidRequest,
				"Millrace enforces no quota by %.100q; use user or client-id, or limit connections with max.connections.per.ip", e.Type)
		case part.Match != quota.Absent:
			return quota.Change{}, protocol.Errorf(kerr.InvalidRequest, "the entity has %s twice; name it once", e.Type)
		case e.Name == nil:
			part.Match = quota.Default
		case *e.Name == "":
			return quota.Change{}, protocol.Errorf(kerr.InvalidRequest, "the entity's %s is empty; name one, or use the default", e.Type)
		default:
			*part = quota.Part{Match: quota.Named, Name: *e.Name}
		}
	}
	for _, op := range entry.Ops {
		if op.Remove {
			err = change.Remove(op.Key)
		} else {
			err = change.Set(op.Key, op.Value)
		}
		if err != nil {
			break
		}
	}
	return change, err
}

func refuseAlterClientQuotas(req *kmsg.AlterClientQuotasRequest, err error) *kmsg.AlterClientQuotasResponse {
	return alterClientQuotasResponse(req, slices.Repeat([]error{err}, len(req.Entries)))
}

func alterClientQuotasResponse(req *kmsg.AlterClientQuotasRequest, outcomes []error) *kmsg.AlterClientQuotasResponse {
	resp := kmsg.NewPtrAlterClientQuotasResponse()
	for i, err := range outcomes {
		entry := kmsg.AlterClientQuotasResponseEntry{ErrorCode: protocol.Code(err), ErrorMessage: protocol.Message(err)}
		for _, e := range req.Entries[i].Entity {
			entry.Entity = append(entry.Entity, kmsg.AlterClientQuotasResponseEntryEntity{Type: e.Type, Name: e.Name})
		}
		resp.Entries = append(resp.Entries, entry)
	}
	return resp
}
