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

// newNamespace makes a network namespace with a link to this one. It returns this side's
// address and a dialer from the other, or nil if this user cannot.
func (r *run) newNamespace() (host string, dial dialer) {
	// The addresses are from the range that is set aside for benchmarks.
	n := rand.IntN(1 << 16)
	name, network := fmt.Sprintf("bench%04x", n), fmt.Sprintf("198.18.%d.", n%256)
	if out, err := exec.Command("ip", "netns", "add", name).CombinedOutput(); err != nil {
		log.Printf("leaving out the other network namespace: %v %s", err, out)
		return "", nil
	}
	r.Cleanup(func() { _ = exec.Command("ip", "netns", "delete", name).Run() }) // The link goes with it.
	for _, command := range []string{
		"link add NAME type veth peer name far netns NAME", "address add NET1/30 dev NAME", "link set NAME up",
		"-n NAME address add NET2/30 dev far", "-n NAME link set far up",
	} {
		harness.Output(r.T, exec.Command("ip", strings.Fields(strings.NewReplacer("NAME", name, "NET", network).Replace(command))...))
	}
	return network + "1", func(ctx context.Context, network, address string) (conn net.Conn, err error) {
		done := make(chan struct{})
		go func() {
			defer close(done)
			runtime.LockOSThread() // For good, so that the thread ends with the goroutine.
			var namespace *os.File
			if namespace, err = os.Open("/run/netns/" + name); err != nil {
				return
			}
			defer namespace.Close()
			if err = unix.Setns(int(namespace.Fd()), unix.CLONE_NEWNET); err == nil {
				conn, err = new(net.Dialer).DialContext(ctx, network, address)
			}
		}()
		<-done
		return conn, err
	}
}
