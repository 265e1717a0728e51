package boltdlq

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	bolt "go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"

	"github.com/parsec/parsec/internal/errcode"
)

// Sizes is the length of a file in bytes, before and after it was compacted.
type Sizes struct{ Before, After int64 }

// CompactURL is Compact for a URL, as OpenURL takes.
func CompactURL(ctx context.Context, rawURL string) (Sizes, error) {
	path, _, err := parseURL(rawURL)
	if err != nil {
		return Sizes{}, err
	}
	return Compact(ctx, path)
}

// Compact rewrites the store at path, so that it shrinks and what was removed is
// no longer in it. It keeps the file's mode and owner, and needs room for a copy
// of the data in the same directory. If it fails or is killed, the path has a
// whole store. It fails with dlq.ErrUnavailable if any process has the file open.
func Compact(ctx context.Context, path string) (Sizes, error) {
	o := opener{path: path, mustExist: true, deadline: time.Now().Add(lockWait)}
	var db *bolt.DB
	var old *os.File
	err := o.prepare(ctx)
	if err == nil {
		db, old, err = o.lock(ctx, false)
	}
	if errors.Is(err, bolterrors.ErrTimeout) {
		return Sizes{}, errcode.Unavailable.Errorf("cannot compact the bolt file %q: a process has it open; stop that process first", path)
	}
	if err != nil {
		return Sizes{}, o.explain(ctx, err)
	}
	defer db.Close()

	switch sizes, err := rewrite(ctx, db, old); {
	case err == nil || errors.Is(err, ctx.Err()):
		return sizes, err
	case isNoSpace(err):
		return Sizes{}, errcode.Overflow.Errorf("cannot compact the bolt file %q: %w; free enough space for a copy of its data", path, err)
	case errors.Is(err, errDamaged):
		return Sizes{}, errcode.Unavailable.Errorf("cannot compact the bolt file %q, which is damaged (%w); export what can be read, or restore a backup", path, err)
	default:
		return Sizes{}, errcode.Unavailable.Errorf("cannot compact the bolt file %q: %w; run this as the file's owner, with the right to write in its directory", path, err)
	}
}

// rewrite copies a locked file, and puts the copy in its place.
func rewrite(ctx context.Context, db *bolt.DB, old *os.File) (Sizes, error) {
	before, err := old.Stat()
	if err != nil {
		return Sizes{}, err
	}
	path, err := filepath.EvalSymlinks(db.Path())
	if err != nil {
		return Sizes{}, err
	}
	// The name is fixed so that a run removes what a killed one left.
	temp := filepath.Join(filepath.Dir(path), ".parsec-compact-"+filepath.Base(path))
	if err := os.Remove(temp); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return Sizes{}, err
	}
	if err = writeCopy(ctx, db, temp, before); err != nil {
		_ = os.Remove(temp)
		return Sizes{}, err
	}
	after, err := os.Stat(temp)
	if err == nil {
		err = replace(temp, path, old, db)
	}
	if err != nil {
		_ = os.Remove(temp)
		return Sizes{}, err
	}
	return Sizes{Before: before.Size(), After: after.Size()}, nil
}

// writeCopy makes a synced copy of db at path, with the owner and mode of like.
func writeCopy(ctx context.Context, db *bolt.DB, path string, like os.FileInfo) error {
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_EXCL, fileMode) //nolint:gosec // the user names the store
	if err != nil {
		return err
	}
	defer file.Close()
	if err := errors.Join(copyOwner(file, like), file.Chmod(like.Mode().Perm())); err != nil {
		return err
	}
	to, err := bolt.Open(path, fileMode, &bolt.Options{NoSync: true, OpenFile: func(string, int, os.FileMode) (*os.File, error) { return file, nil }})
	if err != nil {
		return err
	}
	to.AllocSize = 0
	err = guard(func() error {
		return db.View(func(tx *bolt.Tx) error {
			return tx.ForEach(func(name []byte, b *bolt.Bucket) error {
				if string(name) == setAsideBucket {
					return nil
				}
				return copyTable(ctx, to, name, &table{bucket: b})
			})
		})
	})
	if err == nil {
		err = to.Sync()
	}
	return errors.Join(err, to.Close())
}

// copyTable commits as it goes, to bound its memory. bbolt's own Compact cannot
// be stopped, and cannot leave out setAsideBucket.
func copyTable(ctx context.Context, to *bolt.DB, name []byte, from *table) error {
	c := from.bucket.Cursor()
	k, value := c.First()
	for {
		err := to.Update(func(boltTx *bolt.Tx) error {
			b, err := boltTx.CreateBucketIfNotExists(name)
			if err != nil {
				return err
			}
			b.FillPercent = 1
			t := &table{&txn{bolt: boltTx}, b}
			t.wrote(b.SetSequence(from.bucket.Sequence()))
			for size := 0; k != nil && size < maxBytesPerCommit; k, value = c.Next() {
				value = from.resolve(k, value)
				t.put(k, value)
				size += len(k) + len(value) + rowOverhead
			}
			return errors.Join(t.tx.err, ctx.Err())
		})
		if err != nil || k == nil {
			return err
		}
	}
}
