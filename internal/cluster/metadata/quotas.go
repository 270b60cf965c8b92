package metadata

import (
	"fmt"
	"iter"

	"github.com/millrace-io/millrace/internal/quota"
)

func quotaKey(e quota.Entity) string {
	return fmt.Sprintf("%d %q %d %q", e.User.Match, e.User.Name, e.Client.Match, e.Client.Name)
}

// Quota returns the rates that are set for exactly that entity.
func (m *Image) Quota(e quota.Entity) quota.Rates { return m.quotas.get(quotaKey(e)).Rates }

// Quotas yields every entity that has a rate.
func (m *Image) Quotas() iter.Seq[quota.Quota] { return m.quotas.values() }

// QuotaCount returns the number of those.
func (m *Image) QuotaCount() int { return m.quotas.Len() }

func (b *builder) setQuota(q quota.Quota) {
	key := quotaKey(q.Entity)
	size := int64(len(key) + 64)
	if _, had := b.quotas.Delete(key); had {
		b.bytes -= size
	}
	if q.Rates != (quota.Rates{}) {
		b.quotas.Set(key, q)
		b.bytes += size
	}
}
