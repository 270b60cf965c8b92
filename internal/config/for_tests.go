package config

// ForTests returns the settings in which a test's broker differs from the defaults.
func ForTests() map[string]string {
	return map[string]string{
		"group.initial.rebalance.delay.ms": "0", "group.streams.initial.rebalance.delay.ms": "0",
		SyncSetting: SyncValue(false), // Nothing here outlives its test.
	}
}
