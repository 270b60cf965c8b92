//go:build linux

package shipped

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/millrace-io/millrace/interop/harness"
)

const nobody = "65532"

// network is a bridge in a namespace of its own, with no way out. The test's clients
// dial from there, and each container has a namespace on it.
type network struct {
	t     *testing.T
	name  string
	hosts []string
	// published maps an address that clients dial to a host's own.
	published map[string]string
}

func newNetwork(t *testing.T, hosts ...string) *network {
	n := &network{t: t, name: "millrace-" + rand.Text()[:6], hosts: hosts, published: map[string]string{}}
	n.addNamespace(n.name)
	n.ip(n.name, "link add hub type bridge", "address add 10.77.0.1/24 dev hub", "link set hub up")
	for i, host := range hosts {
		n.addNamespace(n.namespace(host))
		n.ip(n.name, fmt.Sprintf("link add port%d type veth peer name eth0 netns %s", i, n.namespace(host)), fmt.Sprintf("link set port%d master hub up", i))
		n.ip(n.namespace(host), "address add "+n.address(host)+"/24 dev eth0", "link set eth0 up", "link set lo up")
	}
	return n
}

func (n *network) addNamespace(name string) {
	run(n.t, "ip", "netns", "add", name)
	n.t.Cleanup(func() { noError(n.t, exec.Command("ip", "netns", "delete", name).Run()) })
}

func (n *network) ip(namespace string, commands ...string) {
	cmd := exec.Command("ip", "-n", namespace, "-batch", "-")
	cmd.Stdin = strings.NewReader(strings.Join(commands, "\n") + "\n")
	succeed(n.t, cmd)
}

func (n *network) namespace(host string) string {
	return fmt.Sprint(n.name, "-", slices.Index(n.hosts, host))
}

func (n *network) address(host string) string {
	return fmt.Sprint("10.77.0.", 10+slices.Index(n.hosts, host))
}

func (n *network) dial(ctx context.Context, _, address string) (conn net.Conn, err error) {
	if own, ok := n.published[address]; ok {
		address = own
	}
	host, port, _ := net.SplitHostPort(address)
	if !slices.Contains(n.hosts, host) {
		return nil, fmt.Errorf("%s is neither published nor on the network", address)
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		runtime.LockOSThread() // Never unlocked, so the thread ends with its namespace.
		var namespace *os.File
		if namespace, err = os.Open("/run/netns/" + n.name); err != nil {
			return
		}
		defer namespace.Close()
		if err = unix.Setns(int(namespace.Fd()), unix.CLONE_NEWNET); err == nil {
			conn, err = new(net.Dialer).DialContext(ctx, "tcp", net.JoinHostPort(n.address(host), port))
		}
	}()
	<-done
	return conn, err
}

// container is an unpacked image, and what an engine would be told about it.
type container struct {
	*harness.Process
	net                  *network
	host, bundle         string
	pid                  int // Of its first process.
	Entrypoint, Cmd, Env []string
	User                 string
	Healthcheck          struct{ Test []string }
	Volumes              map[string]struct{}
	readOnly             bool
	mounts               map[string]string
}

// create unpacks the release's image whose tag has that suffix, with a new volume for each that it names.
func (n *network) create(host, suffix string) *container {
	t := n.t
	c := &container{net: n, host: host, bundle: t.TempDir(), mounts: map[string]string{}}
	archive := t.TempDir()
	run(t, "tar", "-C", archive, "-xf", fmt.Sprintf("%s/millrace-%s%s-image-%s.tar", *dist, version(t), suffix, runtime.GOARCH))
	var manifest []struct {
		Config string
		Layers []string
	}
	noError(t, json.Unmarshal([]byte(read(t, filepath.Join(archive, "manifest.json"))), &manifest))
	noError(t, json.Unmarshal([]byte(read(t, filepath.Join(archive, manifest[0].Config))), &struct{ Config *container }{c}))
	noError(t, os.Mkdir(c.path("/"), 0o755))
	for _, layer := range manifest[0].Layers {
		run(t, "tar", "-C", c.path("/"), "--numeric-owner", "-xf", filepath.Join(archive, layer))
	}
	for volume := range c.Volumes {
		c.mounts[volume] = filepath.Join(t.TempDir(), "volume")
		run(t, "cp", "-a", c.path(volume), c.mounts[volume])
	}
	hosts := "127.0.0.1 localhost\n"
	for _, host := range n.hosts {
		hosts += n.address(host) + " " + host + "\n"
	}
	write(t, c.path("/etc/hosts"), hosts)
	return c
}

func (c *container) path(inside string) string { return filepath.Join(c.bundle, "rootfs", inside) }

// mount shows files to the container, by their names.
func (c *container) mount(inside string, files map[string]string) {
	c.mounts[inside] = filepath.Join(c.net.t.TempDir(), "files")
	for name, content := range files {
		write(c.net.t, filepath.Join(c.mounts[inside], name), content)
	}
}

// start gives the image's command its own processes, mounts, host name and network, and no privilege.
func (c *container) start() {
	t := c.net.t
	if c.User != nobody+":"+nobody {
		t.Fatalf("the image runs as %q", c.User)
	}
	hostname, _, _ := strings.Cut(c.host, ".")
	steps := []string{"hostname " + hostname, "mount --bind . .", `cd "$PWD"`, "mkdir -p proc", "mount -t proc proc proc"}
	for inside, outside := range c.mounts {
		steps = append(steps, "mkdir -p ."+inside, fmt.Sprintf("mount --bind %q .%s", outside, inside))
	}
	if c.readOnly {
		steps = append(steps, "mount -o remount,bind,ro .")
	}
	cmd := exec.Command("ip", slices.Concat(
		[]string{"netns", "exec", c.net.namespace(c.host), "unshare", "--pid", "--mount", "--uts", "--ipc", "--kill-child"},
		[]string{"sh", "-ec", strings.Join(append(steps, `exec env -i "$@"`), "; "), "-"}, c.Env,
		[]string{harness.Require(t, "chroot", "coreutils"), "--userspec", c.User, "--groups", nobody, "."}, c.Entrypoint, c.Cmd,
	)...)
	cmd.Dir = c.path("/")
	c.Process = harness.StartProcess(t, hostname, cmd)
	harness.Eventually(t, func() error {
		if !c.Running() {
			t.Fatalf("%s has ended", c.host)
		}
		_, err := fmt.Sscan(read(t, fmt.Sprintf("/proc/%d/task/%[1]d/children", c.PID())), &c.pid)
		if err == nil && !strings.Contains(read(t, fmt.Sprintf("/proc/%d/status", c.pid)), "Uid:\t"+nobody) {
			err = errors.New("it has not dropped its privileges")
		}
		return err
	})
	// A change of user cancels --kill-child.
	first, err := os.FindProcess(c.pid)
	noError(t, err)
	t.Cleanup(func() { _ = first.Kill() }) // It may have ended.
}

func (c *container) exec(command ...string) error {
	cmd := exec.Command("nsenter", append([]string{"--target", strconv.Itoa(c.pid), "--mount", "--pid", "--uts", "--net", "--root", "--wd", "--setuid", nobody, "--setgid", nobody}, command...)...)
	cmd.Env = c.Env
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%q in %s: %w: %s", command, c.host, err, out)
	}
	return nil
}

func (c *container) awaitHealthy() {
	c.net.t.Helper()
	harness.Eventually(c.net.t, func() error { return c.exec(c.Healthcheck.Test[1:]...) })
}

func (c *container) stop() {
	c.net.t.Helper()
	noError(c.net.t, unix.Kill(c.pid, unix.SIGTERM))
	if code := c.Wait(); code != 0 {
		c.net.t.Errorf("%s stopped with code %d", c.host, code)
	}
}
