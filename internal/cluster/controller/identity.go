package controller

import (
	"encoding/binary"

	"github.com/millrace-io/millrace/internal/cluster/metadata"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

const secretBytes = 32

// identify gives the cluster its secret, and the name that cluster.id spells.
func (m *machine) identify(name string) {
	if m.image.ClusterVersion() < metadata.Version2 || m.image.Identity.Secret != nil {
		return
	}
	var identity metadata.Identity
	for len(identity.Secret) < secretBytes {
		identity.Secret = binary.BigEndian.AppendUint64(identity.Secret, m.random.Uint64())
	}
	// A cluster that is in use under its id's standard spelling keeps that.
	if _, err := protocol.ParseUUID(name); err != nil || m.image.TopicCount() == 0 {
		identity.Name = name
	}
	m.write(metadata.Record{Identity: &identity})
}
