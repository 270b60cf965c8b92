package harness

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"time"
)

const (
	maxOutputBytes = 64 << 20 // Past this, the older half of a stream is dropped.
	linesOnFailure = 60
)

// Process is a child process whose output is kept.
type Process struct {
	t              T
	name           string
	cmd            *exec.Cmd
	stdout, stderr output
	exited         chan struct{}
}

// StartProcess starts cmd. The name labels its logs.
func StartProcess(t T, name string, cmd *exec.Cmd) *Process {
	t.Helper()
	p := start(t, name, cmd)
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("%s", p.report())
		}
	})
	return p
}

func start(t T, name string, cmd *exec.Cmd) *Process {
	t.Helper()
	p := &Process{t: t, name: name, cmd: cmd, exited: make(chan struct{})}
	cmd.Stdout, cmd.Stderr = &p.stdout, &p.stderr
	cmd.WaitDelay = time.Second // A grandchild may hold the pipes open.
	dieWithParent(cmd)

	started := make(chan error)
	go func() {
		// The parent whose death kills the child is this thread, so keep it.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		err := cmd.Start()
		started <- err
		if err == nil {
			_ = cmd.Wait() // The outcome is in cmd.ProcessState.
			close(p.exited)
		}
	}()
	if err := <-started; err != nil {
		t.Fatalf("starting %s: %v", name, err)
	}
	t.Cleanup(p.Kill)
	return p
}

// Run runs cmd to its end, whatever its exit code.
func Run(t T, cmd *exec.Cmd) *Process {
	t.Helper()
	p := start(t, filepath.Base(cmd.Path), cmd)
	p.Wait()
	return p
}

// Output runs cmd to its end and returns its stdout. It must exit with code 0.
func Output(t T, cmd *exec.Cmd) string {
	t.Helper()
	return outputWithin(t, Patience, cmd)
}

func outputWithin(t T, limit time.Duration, cmd *exec.Cmd) string {
	t.Helper()
	p := start(t, filepath.Base(cmd.Path), cmd)
	if p.WaitFor(limit) != 0 {
		t.Fatalf("%s\n%s", cmd, p.report())
	}
	return p.Stdout()
}

// PID returns the process id.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Stdout returns what the process has written to stdout so far.
func (p *Process) Stdout() string { return p.stdout.String() }

// Stderr returns what the process has written to stderr so far.
func (p *Process) Stderr() string { return p.stderr.String() }

// Running reports whether the process has yet to exit.
func (p *Process) Running() bool {
	select {
	case <-p.exited:
		return false
	default:
		return true
	}
}

// WaitOutput waits for text to appear on stdout or stderr. The process must
// not exit first.
func (p *Process) WaitOutput(text string) {
	p.t.Helper()
	Eventually(p.t, func() error {
		running := p.Running()
		if p.stdout.contains(text) || p.stderr.contains(text) {
			return nil
		}
		if !running {
			p.t.Fatalf("%s ended (%v) without printing %q", p.name, p.cmd.ProcessState, text)
		}
		return fmt.Errorf("%s has not printed %q", p.name, text)
	})
}

// Wait waits for the process to exit and returns its code, or -1 if a signal ended it.
func (p *Process) Wait() int {
	p.t.Helper()
	return p.WaitFor(Patience)
}

// WaitFor is Wait for a process that may need longer than Patience.
func (p *Process) WaitFor(limit time.Duration) int {
	p.t.Helper()
	select {
	case <-p.exited:
	case <-time.After(limit):
		p.t.Fatalf("no exit within %v\n%s", limit, p.report())
	case <-p.t.Context().Done():
		p.t.Fatalf("interrupted while waiting for %s", p.name)
	}
	return p.cmd.ProcessState.ExitCode()
}

// Stop sends SIGTERM, waits, and returns the exit code.
func (p *Process) Stop() int {
	p.t.Helper()
	p.Signal(syscall.SIGTERM)
	return p.Wait()
}

// Kill is kill -9. It returns once the process is gone.
func (p *Process) Kill() {
	_ = p.cmd.Process.Kill() // It may have exited already.
	<-p.exited
}

// Signal sends a signal to the process, which must be running.
func (p *Process) Signal(signal os.Signal) {
	p.t.Helper()
	if err := p.cmd.Process.Signal(signal); err != nil {
		p.t.Fatalf("signalling %s: %v", p.name, err)
	}
}

func (p *Process) report() string {
	state := "running"
	if !p.Running() {
		state = p.cmd.ProcessState.String()
	}
	report := fmt.Sprintf("===== %s (%s)", p.name, state)
	if text := p.stdout.tail(linesOnFailure / 3); text != "" {
		report += "\n----- stdout\n" + text
	}
	if text := p.stderr.tail(linesOnFailure); text != "" {
		report += "\n----- stderr\n" + text
	}
	return report
}

// output is one of a process's streams.
type output struct {
	mu   sync.Mutex
	data []byte
}

func (o *output) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if len(o.data) > maxOutputBytes {
		o.data = bytes.Clone(o.data[maxOutputBytes/2:])
	}
	o.data = append(o.data, p...)
	return len(p), nil
}

func (o *output) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return string(o.data)
}

func (o *output) contains(text string) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return bytes.Contains(o.data, []byte(text))
}

// tail returns the last n lines, or the first n of a Go crash,
// whose cause comes first.
func (o *output) tail(n int) string {
	text := strings.TrimSpace(o.String())
	for _, crash := range []string{"panic: ", "fatal error: ", "WARNING: DATA RACE"} {
		if i := strings.Index("\n"+text, "\n"+crash); i >= 0 {
			lines := strings.Split(text[i:], "\n")
			return strings.Join(lines[:min(n, len(lines))], "\n")
		}
	}
	lines := strings.Split(text, "\n")
	return strings.Join(lines[max(0, len(lines)-n):], "\n")
}
