package controller

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/millrace-io/millrace/internal/auth"
	"github.com/millrace-io/millrace/internal/cluster/metadata"
	"github.com/millrace-io/millrace/internal/config"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// maxFilters bounds the work of one request, since a filter may visit every ACL.
const maxFilters = 1000

// CreateACLs stores ACLs, all in one batch. Storing one again is no error.
func (c *Controller) CreateACLs(ctx context.Context, acls []auth.ACL) ([]error, error) {
	return decide(ctx, c, ordinaryQueue, withinLimit(func(m *machine) ([]error, error) { return m.createACLs(acls) }))
}

func (m *machine) createACLs(acls []auth.ACL) ([]error, error) {
	results := make([]error, len(acls))
	added := map[auth.ACL]bool{}
	var records []metadata.Record
	for i, a := range acls {
		if results[i] = a.Check(); results[i] == nil && !added[a] && !m.image.HasACL(a) {
			added[a] = true
			records = append(records, metadata.Record{ACL: &a})
		}
	}
	// Storing some could keep a grant and drop the denial that narrows it.
	if have, limit := m.image.ACLCount(), int(config.MaxACLs.Get(m.settings())); len(records) > 0 && have+len(records) > limit {
		return nil, protocol.Errorf(kerr.PolicyViolation,
			"the cluster has %d ACLs, and %d more would pass max.acls (%d); delete some, use prefixed ones or raise it", have, len(records), limit)
	}
	m.write(records...)
	return results, nil
}

// DeletedACLs is the outcome of one filter.
type DeletedACLs struct {
	Err  error
	ACLs []auth.ACL
}

// DeleteACLs removes the ACLs that the filters match, each under the first.
func (c *Controller) DeleteACLs(ctx context.Context, filters []auth.Filter) ([]DeletedACLs, error) {
	return decide(ctx, c, ordinaryQueue, func(m *machine) ([]DeletedACLs, error) { return m.deleteACLs(filters) })
}

func (m *machine) deleteACLs(filters []auth.Filter) ([]DeletedACLs, error) {
	if len(filters) > maxFilters {
		return nil, protocol.Errorf(kerr.InvalidRequest, "the request has %d filters; send at most %d at a time", len(filters), maxFilters)
	}
	results := make([]DeletedACLs, len(filters))
	for i, f := range filters {
		if results[i].Err = f.Check(); results[i].Err != nil {
			continue
		}
		var records []metadata.Record
		for a := range m.image.MatchingACLs(f) {
			results[i].ACLs = append(results[i].ACLs, a)
			records = append(records, metadata.Record{RemoveACL: &a})
		}
		m.writeEach(records)
	}
	return results, nil
}

// CredentialChange sets an account's credential, or deletes it if that is nil.
type CredentialChange struct {
	Account    auth.Account
	Credential *auth.Credential
}

// AlterCredentials changes SCRAM credentials.
func (c *Controller) AlterCredentials(ctx context.Context, changes []CredentialChange) ([]error, error) {
	return decide(ctx, c, ordinaryQueue, withinLimit(func(m *machine) ([]error, error) {
		results := make([]error, len(changes))
		for i, change := range changes {
			results[i] = m.alterCredential(change)
		}
		return results, nil
	}))
}

func (m *machine) alterCredential(change CredentialChange) error {
	exists, limit := m.image.Credential(change.Account) != nil, int(config.MaxCredentials.Get(m.settings()))
	switch {
	case change.Credential == nil && !exists:
		return protocol.Errorf(kerr.ResourceNotFound, "user %q has no credential for that mechanism", change.Account.User)
	case change.Credential == nil:
		m.write(metadata.Record{RemoveCredential: &change.Account})
	case !exists && m.image.CredentialCount() >= limit:
		return protocol.Errorf(kerr.PolicyViolation, "the cluster has reached max.scram.credentials (%d); delete some or raise it", limit)
	default:
		m.write(metadata.Record{Credential: change.Credential})
	}
	return nil
}
