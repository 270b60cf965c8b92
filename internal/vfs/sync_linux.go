package vfs

import (
	"errors"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"
)

// syncData skips the timestamps that fsync would also write.
func syncData(file *os.File) error {
	for {
		err := unix.Fdatasync(int(file.Fd()))
		switch {
		case err == nil:
			return nil
		case !errors.Is(err, unix.EINTR):
			return &fs.PathError{Op: "sync", Path: file.Name(), Err: err}
		}
	}
}
