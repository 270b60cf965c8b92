package harness

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"time"
)

// role makes the test binary stand in for a child process.
const role = "HARNESS_TEST_ROLE"

func self(t T, as string) *exec.Cmd {
	path, err := os.Executable()
	check(t, err)
	cmd := exec.Command(path, "-test.run=^TestChildDiesWithAKilledParent$")
	cmd.Env = append(os.Environ(), role+"="+as)
	return cmd
}

func TestChildDiesWithAKilledParent(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux ends a child with its parent")
	}
	switch os.Getenv(role) {
	case "parent":
		fmt.Printf("%d is the child\n", StartProcess(t, "child", self(t, "child")).PID())
		fallthrough
	case "child":
		time.Sleep(2 * Patience)
		return
	}
	parent := StartProcess(t, "parent", self(t, "parent"))
	parent.WaitOutput("is the child")
	pid, err := strconv.Atoi(strings.Fields(parent.Stdout())[0])
	check(t, err)
	parent.Kill()
	Eventually(t, func() error {
		status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
		if err != nil || strings.Contains(string(status), "zombie") {
			return nil
		}
		return errors.New("the child is alive")
	})
}

func TestReportShowsTheStartOfACrash(t *testing.T) {
	var o output
	fmt.Fprint(&o, "old\nnew\n")
	if got := o.tail(1); got != "new" {
		t.Errorf("tail of a log is %q", got)
	}
	fmt.Fprint(&o, "panic: cause\nframe 1\nframe 2\n")
	if got := o.tail(2); got != "panic: cause\nframe 1" {
		t.Errorf("tail of a crash is %q", got)
	}
}
