package harness

import (
	"os/exec"
	"syscall"
)

// dieWithParent covers the exits that run no cleanup: a panic, a timeout, a kill.
func dieWithParent(cmd *exec.Cmd) {
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{}
	}
	cmd.SysProcAttr.Pdeathsig = syscall.SIGKILL
	// Ctrl-C then reaches only the parent, which can stop its children in order.
	cmd.SysProcAttr.Setpgid = true
}
