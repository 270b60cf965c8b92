package config

// The settings of the transaction coordinator.
var (
	TransactionMaxTimeout = broker("transaction.max.timeout.ms", millis(integer(1)), "900000",
		"The longest timeout that a producer may ask for.")
	TransactionAbortInterval = broker("transaction.abort.timed.out.transaction.cleanup.interval.ms", millis(integer(1)), "1000",
		"The longest that a transaction outlives its timeout. Kafka's default is 10 s.")
	TransactionalIDExpiration = broker("transactional.id.expiration.ms", millis(integer(1)), "604800000",
		"How long an idle transactional id is remembered.")
	TransactionalIDCleanupInterval = broker("transaction.remove.expired.transaction.cleanup.interval.ms", millis(integer(1)), "3600000",
		"The longest that a transactional id outlives its expiry.")
)
