package vfs

import (
	"os"

	"golang.org/x/sys/unix"
)

// shrinkOrphan frees a deleted file a step at a time, before its last close would free it
// all at once and hold up every sync on the disk. It leaves alone what anyone could still read.
func shrinkOrphan(file *os.File) {
	fd := file.Fd()
	var stat unix.Stat_t
	// A cut inside a folio zeroes the rest, which sendfile may still be sending. With
	// pages of this size, no folio is larger than a step.
	if os.Getpagesize() != 4096 || unix.Fstat(int(fd), &stat) != nil || stat.Nlink > 0 || stat.Size <= shrinkStep {
		return
	}
	// The kernel grants a write lease only if the file is open nowhere else.
	if _, err := unix.FcntlInt(fd, unix.F_SETLEASE, unix.F_WRLCK); err != nil {
		return
	}
	for size := (stat.Size - 1) / shrinkStep * shrinkStep; size > 0 && file.Truncate(size) == nil; {
		size -= shrinkStep
	}
}
