package metadata

// Version is the cluster version: what every node is known to read, on its disk
// and from its peers. It is Millrace's own, apart from Kafka's metadata.version.
// Nothing may write a record type, field, file or call of a version before
// Image.ClusterVersion has reached it.
type Version int32

// The versions. docs/architecture.md lists what each adds.
const (
	// Version1 is that of a node which announces none.
	Version1 Version = 1
	Version2 Version = 2

	NewestVersion = Version2
)

// ClusterVersion returns the version in force. It never falls.
func (m *Image) ClusterVersion() Version { return max(m.version, Version1) }
