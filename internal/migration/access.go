package migration

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/auth"
	"github.com/millrace-io/millrace/internal/cluster/peer"
	"github.com/millrace-io/millrace/internal/storage/codec"
)

// readAccess reads the ACLs, and notes the users and quotas that stay behind.
func (s *Steward) readAccess(ctx context.Context, v *survey) error {
	req := &kmsg.DescribeACLsRequest{
		ResourceType: kmsg.ACLResourceTypeAny, ResourcePatternType: kmsg.ACLResourcePatternTypeAny,
		Operation: kmsg.ACLOperationAny, PermissionType: kmsg.ACLPermissionTypeAny,
	}
	resp, err := req.RequestWith(ctx, v.source.client)
	if err != nil {
		return fmt.Errorf("cannot read the source's ACLs: %w", err)
	}
	switch err := kerr.ErrorForCode(resp.ErrorCode); {
	case err == nil:
		v.knowsACLs = true
	case !errors.Is(err, kerr.SecurityDisabled):
		v.notCopied = append(v.notCopied, "ACLs: the source does not show them; give its user DESCRIBE on the cluster")
	}
	concerns := v.concerns()
	for _, r := range resp.Resources {
		for _, entry := range r.ACLs {
			acl := auth.ACL{
				Type: r.ResourceType, Name: r.ResourceName, Pattern: r.ResourcePatternType,
				Principal: auth.Principal(entry.Principal), Host: entry.Host, Operation: entry.Operation, Permission: entry.PermissionType,
			}
			if err := acl.Check(); err != nil && concerns(acl) {
				v.notCopied = append(v.notCopied, fmt.Sprintf("an ACL of %q on %q: %v", acl.Principal, acl.Name, err))
			} else if concerns(acl) {
				v.acls = append(v.acls, acl)
			}
		}
	}
	if len(v.acls) > 0 && !s.cfg.EnforcesACLs() {
		v.notCopied = append(v.notCopied, fmt.Sprintf("%d ACLs: this cluster has no authorizer.class.name, so whoever can connect to it can read the copies", len(v.acls)))
		v.acls = nil
	}

	// Kafka answers these two only to some users, and neither holds the copy up.
	users, _ := v.source.admin.DescribeUserSCRAMs(ctx)
	var missing []string
	for _, user := range slices.Sorted(maps.Keys(users)) {
		image := s.cfg.Image()
		if image.Credential(auth.Account{User: user, Mechanism: auth.SHA256}) == nil && image.Credential(auth.Account{User: user, Mechanism: auth.SHA512}) == nil {
			missing = append(missing, strconv.Quote(user))
		}
	}
	if len(missing) > 0 {
		v.notCopied = append(v.notCopied, "SCRAM passwords, which no broker gives out; create these users here: "+list(missing, ", "))
	}
	if quotas, _ := v.source.admin.DescribeClientQuotas(ctx, false, nil); len(quotas) > 0 {
		v.notCopied = append(v.notCopied, fmt.Sprintf("the quotas of %d users or clients, which depend on a cluster's size; set them here", len(quotas)))
	}
	return nil
}

// concerns returns the test of whether an ACL may govern something that the migration has chosen.
func (v *survey) concerns() func(auth.ACL) bool {
	m := v.migration
	if slices.Contains(m.Topics, everything) && slices.Contains(m.Groups, everything) {
		return func(auth.ACL) bool { return true }
	}
	return governs(m.Topics, m.Groups, m.Applications)
}

// governs returns the test of whether an ACL may bear on the topics, the groups, or the
// applications' own topics and transactional ids.
func governs(topics, groups, applications []string) func(auth.ACL) bool {
	var prefixes []string
	for _, id := range applications {
		prefixes = append(prefixes, id+"-"+everything)
	}
	overlaps := func(patterns []string) func(auth.ACL) bool {
		matches, sorted := matcher(patterns), sortedSet(patterns)
		return func(acl auth.ACL) bool {
			next, _ := slices.BinarySearch(sorted, acl.Name)
			return len(patterns) > 0 && acl.Name == everything || matches(acl.Name) ||
				acl.Pattern == kmsg.ACLResourcePatternTypePrefixed && next < len(sorted) && strings.HasPrefix(sorted[next], acl.Name)
		}
	}
	byType := map[kmsg.ACLResourceType]func(auth.ACL) bool{
		kmsg.ACLResourceTypeTopic:           overlaps(slices.Concat(topics, prefixes)),
		kmsg.ACLResourceTypeGroup:           overlaps(groups),
		kmsg.ACLResourceTypeTransactionalId: overlaps(prefixes),
	}
	return func(acl auth.ACL) bool { return byType[acl.Type] != nil && byType[acl.Type](acl) }
}

func digest(acl auth.ACL) uint64 {
	sum := sha256.Sum256(codec.Encode(acl))
	return binary.BigEndian.Uint64(sum[:])
}

// planACLs adds each of the source's ACLs once, and takes back those that it has revoked.
// An ACL that was here before is left alone, and so is one that bears on what has moved.
func (s *Steward) planACLs(v *survey, step *peer.CopyRequest) {
	if !v.knowsACLs {
		return
	}
	image, copied, kept := s.cfg.Image(), map[uint64]bool{}, map[uint64]bool{}
	for _, sum := range v.migration.ACLs {
		copied[sum] = true
	}
	moved := governs(v.migration.MovedTopics, v.migration.MovedGroups, v.migration.MovedGroups)
	for _, acl := range v.acls {
		switch sum := digest(acl); {
		case copied[sum]:
			kept[sum] = true
		case !image.HasACL(acl) && !moved(acl):
			kept[sum], step.AddACLs = true, append(step.AddACLs, acl)
		}
	}
	if maps.Equal(copied, kept) {
		return
	}
	for acl := range image.ACLs() {
		if sum := digest(acl); copied[sum] && !kept[sum] && !moved(acl) {
			step.RemoveACLs = append(step.RemoveACLs, acl)
		}
	}
	step.Migration = new(*v.migration)
	step.Migration.ACLs = slices.Sorted(maps.Keys(kept))
}
