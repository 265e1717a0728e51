package boltdlq

import (
	"io"
	"os"
	"syscall"
)

func noSpaceErrors() []error {
	const handleDiskFull, diskFull, quotaExceeded = syscall.Errno(39), syscall.Errno(112), syscall.Errno(1295)
	return []error{handleDiskFull, diskFull, quotaExceeded}
}

// diskBytes is how much of a file has disk behind it.
func diskBytes(info os.FileInfo) int64 { return info.Size() }

// syncDirectory does nothing: Windows flushes a file's name with the file.
func syncDirectory(string) error { return nil }

// abandon lets go of a file that bbolt panicked while opening.
func abandon(f *os.File) { _ = f.Close() }

// copyOwner does nothing: a new file takes its permissions from its directory.
func copyOwner(*os.File, os.FileInfo) error { return nil }

// replace renames temp to path. Windows refuses that while any process has the
// old file open, so the lock is given up first.
func replace(temp, path string, _ *os.File, lock io.Closer) error {
	if err := lock.Close(); err != nil {
		return err
	}
	return os.Rename(temp, path)
}
