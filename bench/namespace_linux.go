package main

import (
	"context"
	"fmt"
	"log"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"runtime"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/millrace-io/millrace/interop/harness"
)

// A namespace is a network namespace with a link to this one.
type namespace struct {
	*run
	name    string
	network string // Its addresses, less the last number. This side is 1, and that side 2.
}

// newNamespace returns nil if this user cannot make one.
func (r *run) newNamespace() *namespace {
	// The addresses are from the range that is set aside for benchmarks.
	n := rand.IntN(1 << 16)
	name, network := fmt.Sprintf("bench%04x", n), fmt.Sprintf("198.18.%d.", n%256)
	if out, err := exec.Command("ip", "netns", "add", name).CombinedOutput(); err != nil {
		log.Printf("leaving out the other network namespace: %v %s", err, out)
		return nil
	}
	r.Cleanup(func() { _ = exec.Command("ip", "netns", "delete", name).Run() }) // The link goes with it.
	ns := &namespace{r, name, network}
	ns.ip("link add NAME type veth peer name far netns NAME", "address add NET1/30 dev NAME", "link set NAME up",
		"-n NAME address add NET2/30 dev far", "-n NAME link set far up")
	return ns
}

func (ns *namespace) ip(commands ...string) {
	for _, command := range commands {
		harness.Output(ns.T, exec.Command("ip", strings.Fields(strings.NewReplacer("NAME", ns.name, "NET", ns.network).Replace(command))...))
	}
}

// host returns this side's address.
func (ns *namespace) host() string { return ns.network + "1" }

func (ns *namespace) inside(work func() error) error {
	done := make(chan error)
	go func() {
		runtime.LockOSThread() // For good, so that the thread ends with the goroutine.
		file, err := os.Open("/run/netns/" + ns.name)
		if err == nil {
			defer file.Close()
			if err = unix.Setns(int(file.Fd()), unix.CLONE_NEWNET); err == nil {
				err = work()
			}
		}
		done <- err
	}()
	return <-done
}

// dial connects from the other side.
func (ns *namespace) dial(ctx context.Context, network, address string) (conn net.Conn, err error) {
	err = ns.inside(func() error {
		conn, err = new(net.Dialer).DialContext(ctx, network, address)
		return err
	})
	return conn, err
}
