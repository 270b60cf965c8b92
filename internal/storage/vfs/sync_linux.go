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

// DropCache asks that a range be read from the disk next time, and promises nothing.
func DropCache(file File, offset, length int64) {
	if f := file.OS(); f != nil {
		_ = unix.Fadvise(int(f.Fd()), offset, length, unix.FADV_DONTNEED)
	}
}

// allocate gives an empty file blocks, without writing them where it can.
func allocate(file File, size int64) error {
	if f := file.OS(); f != nil {
		if err := unix.Fallocate(int(f.Fd()), 0, 0, size); err == nil || IsFull(err) {
			return err
		}
	}
	return writeZeros(file, size)
}
