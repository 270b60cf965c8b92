package main

import (
	"log"
	"os"
	"os/exec"

	"github.com/millrace-io/millrace/interop/harness"
)

// partEnv turns this program into one part of a scenario, in a process of its own.
const partEnv = "BENCH_PART"

// playPart does not return if this process is a part.
func playPart() {
	var err error
	switch os.Getenv(partEnv) {
	case "floor":
		err = serveFloor(os.Args[1])
	case "replay":
		err = replay(os.Args[1], os.Args[2])
	default:
		return
	}
	if err != nil {
		log.Fatal(err)
	}
	os.Exit(0)
}

func (r *run) startPart(name string, args ...string) *harness.Process {
	self, err := os.Executable()
	r.check(err)
	cmd := exec.Command(self, args...)
	cmd.Dir, cmd.Env = r.TempDir(), append(os.Environ(), partEnv+"="+name)
	return harness.StartProcess(r.T, "the "+name, cmd)
}
