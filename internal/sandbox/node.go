package sandbox

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"
)

const (
	// patience is how long a node may take to start, or to stop cleanly.
	patience = 90 * time.Second
	// maxLastWords is how much of a node's log is kept to explain its end.
	maxLastWords = 4 << 10
)

type node struct {
	id                           int
	binary                       string
	args                         []string
	address, controller, console string
	log                          io.Writer
	process                      *process // Nil while the test has it down.
}

// process is one run of a node.
type process struct {
	cmd           *exec.Cmd
	ready, exited chan struct{}
	silent        atomic.Bool
	lastWords     []byte // To be read once it has exited.
}

type writerFunc func([]byte)

func (f writerFunc) Write(b []byte) (int, error) {
	f(b)
	return len(b), nil
}

func (n *node) launch() error {
	if n.process != nil {
		return fmt.Errorf("node %d is running; kill or stop it first", n.id)
	}
	p := &process{cmd: exec.Command(n.binary, n.args...), ready: make(chan struct{}), exited: make(chan struct{})}
	// The test's own KAFKA_ variables are meant for its clients, or for another broker.
	p.cmd.Env = []string{}
	markReady := sync.OnceFunc(func() { close(p.ready) })
	p.cmd.Stdout = writerFunc(func([]byte) { markReady() })
	p.cmd.Stderr = writerFunc(func(b []byte) {
		p.lastWords = append(p.lastWords, b...)
		p.lastWords = p.lastWords[max(len(p.lastWords)-maxLastWords, 0):]
		if !p.silent.Load() {
			_, _ = n.log.Write(b) // The test may have gone.
		}
	})
	// Nothing is written to it. Its end tells the node that the sandbox was killed.
	if _, err := p.cmd.StdinPipe(); err != nil {
		return err
	}
	if err := p.cmd.Start(); err != nil {
		return fmt.Errorf("cannot run node %d: %w", n.id, err)
	}
	go func() {
		_ = p.cmd.Wait() // ProcessState has the outcome.
		close(p.exited)
	}()
	n.process = p
	return nil
}

// awaitReady returns at the first failure, since the other nodes would wait for that one.
func awaitReady(ctx context.Context, nodes []*node) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	group, ctx := errgroup.WithContext(ctx)
	for _, n := range nodes {
		group.Go(func() error {
			select {
			case <-n.process.ready:
				return nil
			case <-n.process.exited:
				return n.ended("did not start")
			case <-ctx.Done():
				return fmt.Errorf("node %d is not ready after %v; its log is on standard error", n.id, patience)
			}
		})
	}
	return group.Wait()
}

// ended explains a process that has exited, and forgets it.
func (n *node) ended(what string) error {
	p := n.process
	n.process = nil
	return fmt.Errorf("node %d %s (%v): %s", n.id, what, p.cmd.ProcessState, strings.TrimSpace(string(p.lastWords)))
}

// silence spares the test's log what a node says as its peers are killed.
func (n *node) silence() {
	if n.process != nil {
		n.process.silent.Store(true)
	}
}

func (n *node) kill() {
	if p := n.process; p != nil {
		_ = p.cmd.Process.Kill() // It may have exited.
		<-p.exited
		n.process = nil
	}
}

func (n *node) stop(ctx context.Context) error {
	p := n.process
	if p == nil {
		return nil
	}
	defer n.kill()
	if err := p.cmd.Process.Signal(syscall.SIGTERM); err != nil && !errors.Is(err, os.ErrProcessDone) {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	select {
	case <-p.exited:
		if !p.cmd.ProcessState.Success() {
			return n.ended("did not stop cleanly")
		}
		return nil
	case <-ctx.Done():
		return fmt.Errorf("node %d had not stopped after %v, and was killed", n.id, patience)
	}
}
