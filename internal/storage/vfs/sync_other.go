//go:build !linux

package vfs

import "os"

// StartWriteback does nothing: only Linux takes the hint.
func StartWriteback(File, int64, int64) {}

func syncData(file *os.File) error { return file.Sync() }

// DropCache does nothing here.
func DropCache(File, int64, int64) {}

func allocate(file File, size int64) error { return writeZeros(file, size) }

func shrinkOrphan(*os.File) {}
