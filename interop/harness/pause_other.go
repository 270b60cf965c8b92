//go:build !unix

package harness

// Pause needs SIGSTOP, so here it skips the test.
func (p *Process) Pause() { p.t.Skipf("this system cannot pause a process") }

// Resume undoes Pause.
func (p *Process) Resume() { p.t.Skipf("this system cannot pause a process") }
