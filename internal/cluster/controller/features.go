package controller

import (
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/cluster/metadata"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// rangeOf returns a feature's range, which is level 0 alone if it is not listed.
func rangeOf(ranges []metadata.FeatureRange, name string) (metadata.FeatureRange, bool) {
	if i := slices.IndexFunc(ranges, func(r metadata.FeatureRange) bool { return r.Name == name }); i >= 0 {
		return ranges[i], true
	}
	return metadata.FeatureRange{Name: name}, false
}

func supports(ranges []metadata.FeatureRange, f metadata.Feature) error {
	if r, _ := rangeOf(ranges, f.Name); f.Level < r.Min || f.Level > r.Max {
		return fmt.Errorf("supports levels %d to %d of %.250q, not %d", r.Min, r.Max, f.Name, f.Level)
	}
	return nil
}

func (m *machine) checkFeatures(b *metadata.Broker) error {
	if _, listed := rangeOf(b.Features, metadata.MetadataVersion); !listed {
		return protocol.Errorf(kerr.InvalidRegistration, "the registration of node %d lacks %s", b.ID, metadata.MetadataVersion)
	}
	levels := slices.Collect(m.image.Features())
	for _, r := range b.Features {
		levels = append(levels, metadata.Feature{Name: r.Name, Level: m.image.Feature(r.Name)})
	}
	for _, f := range levels {
		if err := supports(b.Features, f); err != nil {
			return protocol.Errorf(kerr.UnsupportedVersion, "node %d %w, the cluster's level; run the same Millrace as the other nodes", b.ID, err)
		}
	}
	return nil
}

// The values of UpgradeType (KIP-778).
const (
	upgrade         = 1
	unsafeDowngrade = 3
)

// updateFeatures makes all the updates or none.
func (m *machine) updateFeatures(req *kmsg.UpdateFeaturesRequest) error {
	var records []metadata.Record
	seen := map[string]bool{}
	for _, u := range req.FeatureUpdates {
		if u.Feature == "" || seen[u.Feature] {
			return protocol.Errorf(kerr.InvalidRequest, "feature name %.250q is empty or repeated; name each feature once", u.Feature)
		}
		seen[u.Feature] = true
		if u.UpgradeType < upgrade || u.UpgradeType > unsafeDowngrade {
			return protocol.Errorf(kerr.InvalidUpdateVersion, "upgrade type %d is not 1, 2 or 3", u.UpgradeType)
		}
		f := metadata.Feature{Name: u.Feature, Level: u.MaxVersionLevel}
		if err := m.checkUpdate(f, u.AllowDowngrade || u.UpgradeType != upgrade); err != nil {
			return protocol.Errorf(kerr.InvalidUpdateVersion, "%w", err)
		}
		if f.Level != m.image.Feature(f.Name) {
			records = append(records, metadata.Record{Feature: &f})
		}
	}
	if !req.ValidateOnly {
		m.write(records...)
	}
	return nil
}

func (m *machine) checkUpdate(f metadata.Feature, downgrade bool) error {
	if err := supports(metadata.SupportedFeatures(), f); err != nil {
		return fmt.Errorf("the controller %w", err)
	}
	for b := range m.image.Brokers() {
		if err := supports(b.Features, f); err != nil {
			return fmt.Errorf("broker %d %w; upgrade or unregister it", b.ID, err)
		}
	}
	switch current := m.image.Feature(f.Name); {
	case f.Level < current && !downgrade:
		return fmt.Errorf("%s is at level %d; ask for a downgrade to lower it", f.Name, current)
	case f.Level > current && downgrade:
		return fmt.Errorf("%s is at level %d; ask for an upgrade to raise it", f.Name, current)
	case f.Level == 0 && (f.Name == metadata.GroupVersion || f.Name == metadata.StreamsVersion):
		return fmt.Errorf("%s cannot be turned off, since Millrace always serves that protocol", f.Name)
	default:
		return nil
	}
}
