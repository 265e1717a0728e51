package boltdlq

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/parsec/parsec/internal/batch"
	"github.com/parsec/parsec/internal/errcode"
)

const (
	maxWritesPerCommit = 1024
	maxBytesPerCommit  = 16 << 20
	// maxSavedFreelist is the number of free pages whose list fits in one page.
	// bbolt rewrites the whole list at each commit, so a longer one is saved only
	// on closing, and rebuilt after a crash.
	maxSavedFreelist = 500
)

// file is an open, locked bbolt file, shared by a store and its outbox.
type file struct {
	path     string // absolute, with no symbolic links
	db       *bolt.DB
	os       *os.File // bbolt's own descriptor
	pageSize int64
	handles  atomic.Int64
	writes   *batch.Group[write]
	full     atomic.Bool // the last attempt to grow the file failed

	// The store's clock reads epoch at the moment opened, and is monotonic.
	// Each opening has a later epoch, which marks the leases given during it.
	epoch  time.Duration
	opened time.Time

	mu        sync.Mutex // held to commit or close; guards what follows
	state     state
	allocated int64 // bytes of the file that have disk behind them
	unsynced  bool  // a commit failed, and may be visible without being durable
}

func newFile(db *bolt.DB, osFile *os.File) (*file, error) {
	info, err := osFile.Stat()
	if err != nil {
		return nil, err
	}
	path, err := filepath.Abs(db.Path())
	if err == nil {
		path, err = filepath.EvalSymlinks(path)
	}
	if err != nil {
		return nil, err
	}
	db.AllocSize = 0 // bbolt would grow the file by holes; see reserve
	f := &file{path: path, db: db, os: osFile, pageSize: int64(db.Info().PageSize), allocated: diskBytes(info), opened: time.Now()}
	f.handles.Store(1)
	f.writes = batch.New(maxWritesPerCommit, maxBytesPerCommit, f.flush)
	return f, db.View(func(tx *bolt.Tx) error {
		f.state = decodeState(tx.Bucket([]byte(metaBucket)).Get([]byte(stateKey)))
		// The wall clock tells how long the file was closed, unless it stepped back.
		f.epoch = f.state.clock + max(1, time.Duration(f.opened.UnixNano()-f.state.wall))
		return nil
	})
}

func (f *file) close() error {
	f.writes.Wait()
	f.mu.Lock()
	defer f.mu.Unlock()
	if !f.state.freelistSaved {
		// This only spares the next opening some work, and a full disk may refuse it.
		_ = f.transact(true, func(tx *txn) error { return f.commit(tx, true) })
	}
	return f.explain(f.db.Close())
}

// write is one call's changes.
type write struct {
	space space
	size  int // about how many bytes it stores
	// apply returns the call's own refusal, which spoils nothing else in the
	// transaction. It runs again if the transaction is rolled back.
	apply func(*tables) error
	err   error
}

// flush commits writes together or, if that fails, one by one, so that each
// fails only for its own reasons.
func (f *file) flush(_ context.Context, writes []*write) {
	f.mu.Lock()
	defer f.mu.Unlock()
	err := f.applyAll(writes)
	if err == nil {
		return
	}
	for _, w := range writes {
		if len(writes) > 1 {
			err = f.applyAll([]*write{w})
		}
		if err != nil {
			w.err = err
		}
	}
}

func (f *file) applyAll(writes []*write) error {
	return f.transact(true, func(tx *txn) error {
		for _, w := range writes {
			w.err = w.apply(tx.tables(w.space))
		}
		tx.saveQueues()
		if tx.err != nil || !tx.dirty && !f.unsynced {
			return tx.err
		}
		return f.commit(tx, f.freePages() <= maxSavedFreelist)
	})
}

func (f *file) commit(tx *txn, saveFreelist bool) error {
	next := state{clock: tx.now, wall: tx.wall.UnixNano(), largest: max(f.state.largest, tx.largest), freelistSaved: saveFreelist}
	if err := tx.bolt.Bucket([]byte(metaBucket)).Put([]byte(stateKey), next.encode()); err != nil {
		return err
	}
	f.db.NoFreelistSync = !saveFreelist
	f.unsynced = true
	if err := tx.bolt.Commit(); err != nil {
		return err
	}
	f.state, f.unsynced = next, false
	return nil
}

func (f *file) view(read func(*txn)) error {
	return f.transact(false, func(tx *txn) error {
		read(tx)
		return nil
	})
}

// transact runs work in a transaction, which is rolled back unless work commits it.
func (f *file) transact(writable bool, work func(*txn) error) error {
	return f.explain(guard(func() error {
		tx, err := f.db.Begin(writable)
		if err != nil {
			return err
		}
		defer func() { _ = tx.Rollback() }()
		now := time.Now()
		return work(&txn{file: f, bolt: tx, wall: now, now: f.epoch + now.Sub(f.opened)})
	}))
}

// explain names the file in a storage error, and gives it a code.
func (f *file) explain(err error) error {
	switch {
	case err == nil:
		return nil
	case isNoSpace(err):
		return errcode.Overflow.Errorf("the disk of the bolt file %q is full (%w); free some space, or replay or discard some items", f.path, err)
	case errors.Is(err, errDamaged):
		return errcode.Unavailable.Errorf("the bolt file %q is damaged (%w); export what can be read, or restore a backup", f.path, err)
	}
	return errcode.Unavailable.Errorf("the bolt file %q: %w", f.path, err)
}

func (f *file) warnings() []string {
	var warnings []string
	if f.full.Load() {
		warnings = append(warnings, fmt.Sprintf("the disk of %q was full when new items last needed room; free some space, or replay or discard some items", f.path))
	}
	open, openErr := f.os.Stat()
	named, namedErr := os.Stat(f.path)
	if openErr == nil && (namedErr != nil || !os.SameFile(open, named)) {
		warnings = append(warnings, fmt.Sprintf("%q was deleted, moved or replaced while open; export the items before this process stops", f.path))
	}
	return warnings
}

var errDamaged = errors.New("a page cannot be read")

// guard turns into errDamaged the panics and memory faults with which bbolt
// meets a corrupt page.
func guard(work func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%w: %v", errDamaged, cause)
		}
	}()
	return work()
}
