//go:build unix

package sandbox

import (
	"os/signal"
	"syscall"
)

// Detach lets this process outlast the test's for long enough to clean up: a signal
// to the test's process group passes it by, and so does a write to a broken pipe.
func Detach() {
	_, _ = syscall.Setsid() // It fails in a shell's own job, which has its own group.
	signal.Ignore(syscall.SIGPIPE, syscall.SIGHUP)
}
