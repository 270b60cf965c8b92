package config

// The settings that place a node in its cluster. Node holds them, parsed.
var (
	nodeID    = broker("node.id", integer(0), "1", "The node's id, unique in its cluster.")
	brokerID  = broker("broker.id", integer(-1), null, "The older name of `node.id`.")
	clusterID = broker("cluster.id", anyText(), null, "The cluster's id, which may be any text. Unless set, the first leader chooses one.")
	rack      = broker("broker.rack", anyText(), null, "The node's rack or zone, over which replicas are spread.")
	logDirs   = broker("log.dirs", listOf(), null, "The data directory. Only the first of a list is used.")
	logDir    = broker("log.dir", listOf(), "millrace-data", "The data directory, if `log.dirs` is not set.")
	roles     = broker("process.roles", listOf("broker", "controller"), null,
		"`broker`, `controller` or both. Unless set, a voter is both and any other node is a broker.")
	listeners           = broker("listeners", listOf(), "PLAINTEXT://127.0.0.1:9092", "The addresses to listen on, as `NAME://host:port`.")
	advertisedListeners = broker("advertised.listeners", listOf(), null, "The addresses that clients are told to use, where they differ from `listeners`.")
	protocolMap         = broker("listener.security.protocol.map", listOf(), "", "The security protocol of each listener, as `NAME:PROTOCOL`.")
	controllerListeners = broker("controller.listener.names", listOf(), "CONTROLLER", "The listeners that carry the quorum's traffic.")
	interBrokerListener = broker("inter.broker.listener.name", anyText(), null, "The listener that brokers call each other on. Unless set, it is the first that is not a controller's.")
	interBrokerProtocol = broker("security.inter.broker.protocol", oneOf(securityProtocols...), null, "Names the inter-broker listener by its protocol.")
	voters              = broker("controller.quorum.voters", listOf(), "", "The quorum's voters, as `id@host:port`. Unless set, the node is a cluster of one.")
	bootstrapServers    = broker("controller.quorum.bootstrap.servers", listOf(), "", "The voters as `host:port`, in place of `controller.quorum.voters`. A controller must list them all, itself included.")
)

// The settings of client connections.
var (
	SocketRequestMaxBytes = broker("socket.request.max.bytes", integer(1), "104857600",
		"The largest request. A larger one closes its connection.")
	ControlRequestMaxBytes = broker("socket.control.request.max.bytes", integer(1), "8388608",
		"The largest request that carries no records, since decoding one takes many times its size.")
	QueuedMaxRequestBytes = broker("queued.max.request.bytes", long(-1), "268435456",
		"The memory for all large requests being read or handled; -1 for no limit.")
	MaxConnections = broker("max.connections", integer(0), "100000",
		"The most connections to the client listeners. It is lowered to 5/16 of the limit on open files. When all are taken, the address with the most gives way to others.")
	MaxConnectionsPerIP = broker("max.connections.per.ip", integer(0), maxInt32,
		"The most connections from one address.")
	ConnectionsMaxIdle = broker("connections.max.idle.ms", millis(long(-1)), "600000",
		"How long a connection may stay idle; -1 for no limit.")
	SocketStallTimeout = broker("socket.stall.timeout.ms", millis(integer(1)), "30000",
		"How long a half-sent request or a half-read response may make no progress.")
)
