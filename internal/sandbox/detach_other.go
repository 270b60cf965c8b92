//go:build !unix

package sandbox

// Detach has nothing to do where there are no process groups.
func Detach() {}
