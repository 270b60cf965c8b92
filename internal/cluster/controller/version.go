package controller

import (
	"log/slog"

	"github.com/millrace-io/millrace/internal/cluster/metadata"
)

// raiseVersion moves the cluster to the highest version that all its nodes read.
// A registered broker that has dropped out of the quorum holds it back too, until
// it returns or is unregistered.
func (m *machine) raiseVersion(reads map[int32]metadata.Version) {
	if len(reads) == 0 {
		return
	}
	common := metadata.NewestVersion
	for _, version := range reads {
		common = min(common, version)
	}
	for b := range m.image.Brokers() {
		common = min(common, reads[b.ID])
	}
	if common > m.image.ClusterVersion() {
		m.write(metadata.Record{ClusterVersion: &common})
		m.report(slog.LevelInfo, "Raised the cluster version, which every node now reads", slog.Int("version", int(common)))
	}
}
