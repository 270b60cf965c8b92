package config

// How far a client may run ahead of its quota.
var (
	QuotaWindows = broker("quota.window.num", integer(1), "11",
		"A client that has been idle may send or fetch the bytes of this many windows, less one, at once.")
	QuotaWindowSeconds = broker("quota.window.size.seconds", integer(1), "1", "The length of such a window.")
	MutationWindows    = broker("controller.quota.window.num", integer(1), "11",
		"A client that has been idle may create or delete the partitions of this many windows at once.")
	MutationWindowSeconds = broker("controller.quota.window.size.seconds", integer(1), "1", "The length of such a window.")
)
