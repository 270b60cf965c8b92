//go:build !linux

package vfs

import "os"

// StartWriteback does nothing: only Linux takes the hint.
func StartWriteback(File, int64, int64) {}

func syncData(file *os.File) error { return file.Sync() }
