package metadata

// The features, by Kafka's names.
const (
	MetadataVersion    = "metadata.version"
	ELRVersion         = "eligible.leader.replicas.version"
	GroupVersion       = "group.version"
	StreamsVersion     = "streams.version"
	TransactionVersion = "transaction.version"
)

// SupportedFeatures returns this build's ranges, by name. A new cluster
// finalizes each at its highest level.
func SupportedFeatures() []FeatureRange {
	return []FeatureRange{
		{ELRVersion, 0, 1},
		{GroupVersion, 0, 1},
		// Kafka's tools turn this level into a release name, and fail on one
		// that they do not know.
		{MetadataVersion, metadataLevel, metadataLevel},
		{StreamsVersion, 0, 1},
		{TransactionVersion, 0, 2},
	}
}

// metadataLevel is Kafka's 4.4-IV2.
const metadataLevel = 33
