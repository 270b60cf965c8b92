package config

// The settings by which a cluster looks after itself.
var (
	BalanceEnable = broker("balance.enable", boolean(), "true",
		"Whether the controller moves replicas by itself. `false` pauses balancing, healing and draining, and the copies under way.", dynamic, shared)
	BalanceHealAfter = broker("balance.heal.after.ms", millis(long(1)), "900000",
		"How long a broker may be away before its replicas are made again elsewhere.", dynamic, shared)
	BalanceRate = broker("balance.bytes.per.second", long(1), "25000000",
		"How fast each broker copies the replicas that the controller moves to it, beyond what is being written to them.", dynamic, shared)
	BalanceMoves = broker("balance.moves.per.broker", integer(1), "4",
		"The most replicas that the controller moves to one broker at a time.", dynamic, shared)
	BalanceInterval = broker("balance.interval.ms", millis(long(10)), "5000",
		"How often brokers report their sizes and the controller plans. After a broker has come or gone, it evens nothing out for three intervals.", dynamic, shared)
)
