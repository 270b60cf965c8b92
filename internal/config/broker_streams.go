package config

// Broker settings of streams groups. Those that a group can override are with
// the group settings.
var (
	StreamsMaxSize = broker("group.streams.max.size", integer(1), maxMembers,
		"The most members that a streams group may have.")
	StreamsAssignors = broker("group.streams.assignors", listOf("optimal", "sticky"), "optimal,sticky",
		"The assignors that streams groups may name; the first is the default. `sticky` is another name for `optimal`.")
)
