package protocol

// Txn names a producer's open transaction.
type Txn struct {
	ID            string
	ProducerID    int64
	ProducerEpoch int16
	// Implicit asks the coordinator to add the partitions, as in version 2 of the
	// protocol (KIP-890), and not merely to verify that the client has.
	Implicit bool
}
