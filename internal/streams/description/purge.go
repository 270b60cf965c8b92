package description

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// Lingers reports whether a supplied store may hold something of a group, which
// must then be purged before the group goes. The built-in store's records go
// with the group's own.
func (s *Service) Lingers(l *Ledger) bool {
	return s != nil && s.Store != nil && l.current().Stored != none
}

// Purge deletes an empty group's descriptions from a supplied store. It does
// nothing to any other group. With patient set it does not call a store that has
// failed until a back-off has passed, for callers that retry at once.
func (s *Service) Purge(ctx context.Context, groupID string, patient bool) error {
	if s == nil || s.Store == nil {
		return nil
	}
	failed := protocol.Errorf(kerr.GroupDeletionFailed, "the group's topology description could not be deleted; see the broker's log, and try again")
	due := false
	err := s.With(ctx, groupID, func(g Group) error {
		if due = g.Empty && s.Lingers(g.Ledger); due && patient && g.purging.isOpen(g.Now, 0) {
			return failed
		}
		if due {
			g.mark(func(m *marks) { m.Stored = uncertain })
		}
		return nil
	})
	if err == nil && due {
		_, outcome := callStore(ctx, s, func(ctx context.Context) (struct{}, error) { return struct{}{}, s.Store.Delete(ctx, groupID) })
		s.Outcomes.Delete.count(outcome)
		err = s.With(ctx, groupID, func(g Group) error {
			if outcome != nil {
				s.Logger.Warn("A topology description was not deleted", "group", groupID, "cause", outcome)
				g.purging.advance(g.Now, 0, s.Random())
				return failed
			}
			g.asking, g.purging = backoff{}, backoff{}
			g.mark(func(m *marks) {
				if m.Stored < 0 {
					m.Stored = none
				} else {
					m.Stored = uncertain // A push finished meanwhile, and either may have won.
				}
			})
			return nil
		})
	}
	if protocol.Code(err) == kerr.GroupIDNotFound.Code {
		return nil
	}
	return err
}
