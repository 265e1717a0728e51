//go:build unix

package boltdlq

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"syscall"
)

func noSpaceErrors() []error { return []error{syscall.ENOSPC, syscall.EDQUOT, syscall.EFBIG} }

// diskBytes is how much of a file has disk behind it. A failed commit or a
// sparse copy can leave holes where the headroom should be.
func diskBytes(info os.FileInfo) int64 {
	if stat, ok := info.Sys().(*syscall.Stat_t); ok {
		return min(info.Size(), stat.Blocks*512)
	}
	return info.Size()
}

// syncDirectory makes the names in a directory durable, where its file system can.
func syncDirectory(path string) error {
	dir, err := os.Open(path) //nolint:gosec // the user names the store
	if err == nil {
		err = errors.Join(dir.Sync(), dir.Close())
	}
	if errors.Is(err, syscall.EINVAL) || errors.Is(err, errors.ErrUnsupported) || errors.Is(err, os.ErrPermission) {
		return nil
	}
	return err
}

// abandon lets go of a file that bbolt panicked while opening. Its memory map
// is out of reach, and would keep the lock past Close.
func abandon(f *os.File) {
	_ = syscall.Flock(int(f.Fd()), syscall.LOCK_UN)
	_ = f.Close()
}

// copyOwner gives a file the owner and group of another.
func copyOwner(file *os.File, from os.FileInfo) error {
	stat := from.Sys().(*syscall.Stat_t)
	return file.Chown(int(stat.Uid), int(stat.Gid))
}

// replace renames temp to path, while the old file is still locked.
func replace(temp, path string, old *os.File, _ io.Closer) error {
	if err := os.Rename(temp, path); err != nil {
		return err
	}
	if err := syncDirectory(filepath.Dir(path)); err != nil {
		return err
	}
	// A program that has opened the old file and is waiting for its lock must not
	// write to it. bbolt refuses a file of one byte, but would adopt an empty one.
	info, err := old.Stat()
	if err == nil && info.Sys().(*syscall.Stat_t).Nlink == 0 {
		err = old.Truncate(1)
	}
	return err
}
