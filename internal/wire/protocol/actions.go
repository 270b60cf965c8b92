package protocol

// ActionTransactionPrefix, followed by an application's id, is the transactional id
// of the streams commands that act on it.
const ActionTransactionPrefix = "__millrace-streams-"
