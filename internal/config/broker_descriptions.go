package config

const bundledPlugin = "org.apache.kafka.server.streams.InMemoryTopologyDescriptionPlugin"

// The settings of topology descriptions (KIP-1331).
var (
	DescriptionStore = broker("group.streams.topology.description.store", oneOf("builtin", "none"), "builtin",
		"`none` stops the broker from asking for descriptions and from serving them.")
	DescriptionPlugin = broker("group.streams.topology.description.plugin.class", oneOf("", bundledPlugin), bundledPlugin,
		"Kafka's bundled plugin stands for the built-in store, and an empty value for none. No other Java class can run here; a Go program can supply a store.")
	DescriptionMaxBytes = broker("group.streams.topology.description.max.bytes", integer(1), "524288",
		"The largest description, as stored. A larger one is refused for good.")
	DescriptionMaxNodes = broker("group.streams.topology.description.max.nodes", integer(1), "5000",
		"The most nodes in a description. One with more is refused for good.")
)
