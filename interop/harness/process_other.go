//go:build !linux

package harness

import "os/exec"

// dieWithParent needs Linux. Elsewhere only the T's cleanup ends a child.
func dieWithParent(*exec.Cmd) {}
