//go:build !unix

package node

// openFileLimit returns a modest share of what Windows allows.
func openFileLimit() uint64 { return 8192 }
