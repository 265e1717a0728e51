package boltdlq

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"time"

	bolt "go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"

	"github.com/parsec/parsec/internal/errcode"
)

const (
	fileMode = 0o600
	// lockWait is long enough for a short command to finish with the file.
	lockWait = time.Second
	lockPoll = 20 * time.Millisecond
)

// openFile returns the file at path, locked, with one handle on it.
func openFile(ctx context.Context, path string, mustExist bool) (*file, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if path == "" {
		return nil, errcode.ConfigInvalid.Errorf("a bolt store needs a path, such as dlq.db")
	}
	o := opener{path: path, mustExist: mustExist, deadline: time.Now().Add(lockWait)}
	f, err := o.open(ctx)
	return f, o.explain(ctx, err)
}

// explain gives an error of opening its code, and says what to do.
func (o opener) explain(ctx context.Context, err error) error {
	path := o.path
	switch {
	case err == nil || errcode.Of(err) != "" || errors.Is(err, ctx.Err()):
		return err
	case errors.Is(err, bolterrors.ErrTimeout):
		return errcode.Unavailable.Errorf("the bolt file %q is locked: another process has it open, and only one can; if that is parsec serve, go through it with --server", path)
	case isNoSpace(err):
		return errcode.Overflow.Errorf("cannot create the bolt file %q: %w; free some disk space", path, err)
	case errors.Is(err, fs.ErrNotExist):
		return errcode.ConfigInvalid.Errorf("cannot create the bolt file %q: its directory does not exist; check the path, or make the directory", path)
	}
	if _, fromSystem := errors.AsType[*fs.PathError](err); fromSystem {
		return errcode.ConfigInvalid.Errorf("cannot open the bolt file %q: %w", path, err)
	}
	return o.refuse(err)
}

type opener struct {
	path      string
	mustExist bool
	deadline  time.Time
}

func (o opener) refuse(cause error) error {
	return errcode.ConfigInvalid.Errorf("%q is not a Parsec store, or is damaged (%w); it was left untouched, so check the path or restore a backup", o.path, cause)
}

func (o opener) absent() error {
	return errcode.ConfigInvalid.Errorf("%w at %q; check the path", errcode.NoStore, o.path)
}

// prepare checks what is at the path, or creates a store there.
func (o opener) prepare(ctx context.Context) error {
	info, err := os.Stat(o.path)
	missing := errors.Is(err, fs.ErrNotExist)
	switch {
	case err != nil && !missing:
	case !missing && !info.Mode().IsRegular():
		err = errcode.ConfigInvalid.Errorf("%q is not a regular file; give a bolt store a file's path, such as dlq.db", o.path)
	case !missing && info.Size() > 0:
		err = o.inspect(ctx)
	case o.mustExist:
		err = o.absent()
	case missing:
		err = o.create(ctx)
	}
	return err
}

func (o opener) open(ctx context.Context) (*file, error) {
	if err := o.prepare(ctx); err != nil {
		return nil, err
	}
	f, err := o.openForWriting(ctx)
	if err != nil {
		return nil, err
	}
	// Whoever made the file or wrote it last may have died before syncing.
	if err := errors.Join(f.db.Sync(), syncDirectory(filepath.Dir(f.path))); err != nil {
		return nil, errors.Join(err, f.close())
	}
	if err := f.upgrade(ctx); err != nil {
		return nil, errors.Join(err, f.close())
	}
	return f, nil
}

// create builds a store under another name and links it into place, so that a
// crash or a full disk cannot leave half a file at the path.
func (o opener) create(ctx context.Context) error {
	temp, err := os.CreateTemp(filepath.Dir(o.path), ".parsec-new-*")
	if err != nil {
		return err
	}
	defer func() { _ = os.Remove(temp.Name()) }()
	if err := temp.Close(); err != nil {
		return err
	}
	f, err := opener{path: temp.Name(), deadline: o.deadline}.openForWriting(ctx)
	if err != nil {
		return err
	}
	if err := f.close(); err != nil {
		return err
	}
	// This fails if another process came first, or the file system has no
	// links. Either way, opening the path is the right next step.
	_ = os.Link(temp.Name(), o.path)
	return nil
}

// inspect checks an existing file through a read-only descriptor, because
// opening for writing trusts the file and may change it.
func (o opener) inspect(ctx context.Context) error {
	db, osFile, err := o.lock(ctx, true)
	if err != nil {
		return err
	}
	defer func() { _ = db.Close() }()
	info, err := osFile.Stat()
	if err != nil {
		return err
	}
	return guard(func() error {
		return db.View(func(tx *bolt.Tx) error {
			if tx.Size() > info.Size() {
				return o.refuse(errors.New("it is cut short"))
			}
			blank, err := o.checkFormat(tx)
			if err == nil && !blank && !decodeState(tx.Bucket([]byte(metaBucket)).Get([]byte(stateKey))).freelistSaved {
				// bbolt is about to walk every page in a goroutine of its own,
				// where a panic cannot be caught. Meet any damage here first.
				return tx.ForEach(func(_ []byte, b *bolt.Bucket) error { return walk(b) })
			}
			return err
		})
	})
}

func walk(b *bolt.Bucket) error {
	return b.ForEachBucket(func(name []byte) error { return walk(b.Bucket(name)) })
}

// checkFormat accepts this version's stores and, as blank, a bbolt file to
// which nothing was ever committed.
func (o opener) checkFormat(tx *bolt.Tx) (blank bool, err error) {
	meta := tx.Bucket([]byte(metaBucket))
	if meta == nil {
		if first, _ := tx.Cursor().First(); first != nil || tx.ID() > 1 {
			return false, o.refuse(errors.New("it is another program's bbolt database"))
		}
		if o.mustExist {
			return false, o.absent()
		}
		return true, nil
	}
	version, err := strconv.Atoi(string(meta.Get([]byte(formatKey))))
	if err != nil || version < 1 {
		return false, o.refuse(errors.New("it has no format version"))
	}
	if version > formatVersion {
		return false, errcode.ConfigInvalid.Errorf("the bolt file %q has format version %d, which is newer than this build's %d; it was left untouched, so upgrade Parsec", o.path, version, formatVersion)
	}
	return false, nil
}

func (o opener) openForWriting(ctx context.Context) (*file, error) {
	db, osFile, err := o.lock(ctx, false)
	if err != nil {
		return nil, err
	}
	var f *file
	err = guard(func() error {
		var blank bool
		err := db.View(func(tx *bolt.Tx) (err error) {
			blank, err = o.checkFormat(tx)
			return err
		})
		if err == nil && blank {
			// Best effort: some file systems have no modes.
			_ = osFile.Chmod(fileMode)
			db.NoFreelistSync = false
			err = db.Update(createBuckets)
		}
		if err == nil {
			f, err = newFile(db, osFile)
		}
		return err
	})
	if err != nil {
		return nil, errors.Join(err, db.Close())
	}
	return f, nil
}

// lock opens the file in bbolt, waiting for its lock until the deadline.
func (o opener) lock(ctx context.Context, readOnly bool) (db *bolt.DB, osFile *os.File, err error) {
	options := &bolt.Options{
		ReadOnly:       readOnly,
		Timeout:        time.Nanosecond, // one try, since bbolt's own wait ignores ctx
		NoFreelistSync: true,            // or opening may write
		FreelistType:   bolt.FreelistMapType,
		OpenFile: func(name string, flag int, mode os.FileMode) (_ *os.File, err error) {
			osFile, err = os.OpenFile(name, flag, mode) //nolint:gosec // the user names the store
			return osFile, err
		},
	}
	for {
		err = guard(func() (err error) {
			db, err = bolt.Open(o.path, fileMode, options)
			return err
		})
		if errors.Is(err, errDamaged) {
			abandon(osFile)
		}
		if err == nil && isReplaced(osFile, o.path) {
			// Compact replaced the file between its being opened and locked.
			db, err = nil, errors.Join(bolterrors.ErrTimeout, db.Close())
		}
		if !errors.Is(err, bolterrors.ErrTimeout) || time.Now().After(o.deadline) {
			return db, osFile, err
		}
		select {
		case <-ctx.Done():
			return nil, nil, ctx.Err()
		case <-time.After(lockPoll):
		}
	}
}
