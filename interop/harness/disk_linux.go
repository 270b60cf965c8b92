package harness

import (
	"os"
	"os/exec"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// Disk is a file system of one node's own, whose power a test can cut.
type Disk struct {
	t            T
	image, mount string
	node         *Node
}

// MountDisk puts the data directory of a node that has not started on a new ext4 file system,
// on a loop device. That takes root.
func (n *Node) MountDisk() *Disk {
	t := n.cluster.t
	t.Helper()
	if os.Geteuid() != 0 {
		t.Skipf("only root can mount a file system")
	}
	d := &Disk{t: t, image: filepath.Join(t.TempDir(), "disk"), mount: t.TempDir(), node: n}
	Output(t, exec.Command(Require(t, "/sbin/mkfs.ext4", "e2fsprogs"), "-q", d.image, "256M"))
	d.attach()
	// The node's process may still hold files, so the kernel finishes this later.
	t.Cleanup(func() { _ = unix.Unmount(d.mount, unix.MNT_DETACH) })
	n.DataDir = filepath.Join(d.mount, "data")
	return d
}

func (d *Disk) attach() {
	d.t.Helper()
	Output(d.t, exec.Command(Require(d.t, "mount", "mount"), "-o", "loop", d.image, d.mount))
}

// CutPower stops the disks dead, with all that they had not been told to sync unwritten, kills
// their nodes, and mounts them again.
func CutPower(disks ...*Disk) {
	// EXT4_IOC_SHUTDOWN, with the flag that flushes neither the journal nor any data.
	const shutdown, noFlush = 0x8004587d, 2
	for _, d := range disks {
		dir, err := os.Open(d.mount)
		check(d.t, err)
		check(d.t, unix.IoctlSetPointerInt(int(dir.Fd()), shutdown, noFlush))
		check(d.t, dir.Close())
	}
	for _, d := range disks {
		if d.node.Running() {
			d.node.Kill()
		}
	}
	for _, d := range disks {
		// A process that another test is starting holds copies of our files for a moment.
		Eventually(d.t, func() error { return unix.Unmount(d.mount, 0) })
		d.attach()
	}
}
