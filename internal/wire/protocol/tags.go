package protocol

// PredecessorTag is Millrace's own tagged field of BrokerRegistration. It holds
// the incarnation id of the process that last used the data directory.
const PredecessorTag = 10000
