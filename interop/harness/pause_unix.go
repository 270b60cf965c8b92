//go:build unix

package harness

import "syscall"

// Pause freezes the process with SIGSTOP. Its sockets stay open.
func (p *Process) Pause() { p.Signal(syscall.SIGSTOP) }

// Resume undoes Pause.
func (p *Process) Resume() { p.Signal(syscall.SIGCONT) }
