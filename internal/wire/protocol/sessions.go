package protocol

import "math"

// The session epochs of a full fetch that does and does not want a session (KIP-227).
const (
	FirstSessionEpoch = 0
	FinalSessionEpoch = -1
)

// NextSessionEpoch returns the epoch of a session's next fetch.
func NextSessionEpoch(epoch int32) int32 { return epoch%math.MaxInt32 + 1 }
