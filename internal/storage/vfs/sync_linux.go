package vfs

import (
	"errors"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"
)

// StartWriteback lets the disk begin on a range, and promises nothing. Since it does
// not wait, it leaves any write error for Sync to report.
func StartWriteback(file File, offset, length int64) {
	if f := file.OS(); f != nil {
		_ = unix.SyncFileRange(int(f.Fd()), offset, length, unix.SYNC_FILE_RANGE_WRITE)
	}
}

// syncData skips the timestamps that fsync would also write.
func syncData(file *os.File) error {
	for {
		err := unix.Fdatasync(int(file.Fd()))
		switch {
		case err == nil:
			return nil
		case !errors.Is(err, unix.EINTR):
			// Pages that failed to reach the disk stay cached, and clean. Dropping them
			// keeps the next process from taking them for stored.
			_ = unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_DONTNEED)
			return &fs.PathError{Op: "sync", Path: file.Name(), Err: err}
		}
	}
}
