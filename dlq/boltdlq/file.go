package boltdlq

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/parsec/parsec/internal/batch"
	"github.com/parsec/parsec/internal/errcode"
	"github.com/parsec/parsec/internal/kvoutbox"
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
	damaged  atomic.Bool // the file is known to have a page that cannot be read
	setAside atomic.Bool // the file has setAsideBucket
	// commitTx is bbolt's Commit, which a test replaces to make a sync fail.
	commitTx func(*bolt.Tx) error

	loading sync.Mutex // held to load the outbox
	outbox  atomic.Pointer[kvoutbox.Outbox]

	// The store's clock reads epoch at the moment opened, and is monotonic.
	// Each opening has a later epoch, which marks the leases given during it.
	epoch  time.Duration
	opened time.Time

	mu        sync.Mutex // held to commit or close; guards what follows
	state     state
	allocated int64 // bytes of the file that have disk behind them
	unsynced  bool  // a commit is visible, but its last sync failed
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
	f.commitTx = (*bolt.Tx).Commit
	f.handles.Store(1)
	f.writes = batch.New(maxWritesPerCommit, maxBytesPerCommit, f.flush)
	return f, db.View(func(tx *bolt.Tx) error {
		f.state = decodeState(tx.Bucket([]byte(metaBucket)).Get([]byte(stateKey)))
		f.setAside.Store(tx.Bucket([]byte(setAsideBucket)) != nil)
		// The wall clock tells how long the file was closed, unless it stepped back.
		f.epoch = f.state.clock + max(1, time.Duration(f.opened.UnixNano()-f.state.wall))
		return nil
	})
}

// release gives up one handle, and closes the file if that was the last.
func (f *file) release() error {
	if f.handles.Add(-1) > 0 {
		return nil
	}
	return f.close()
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

// update commits w, along with whatever else is waiting.
func (f *file) update(ctx context.Context, w *write) error {
	if err := f.writes.Do(ctx, w, w.size); err != nil {
		return err
	}
	return w.err
}

func (f *file) flush(_ context.Context, writes []*write) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.commitAll(writes)
}

// commitAll commits writes together or, if that fails, one by one, so that each
// fails only for its own reasons.
func (f *file) commitAll(writes []*write) {
	visible, err := f.applyAll(writes)
	if !visible && len(writes) == 1 && errors.Is(err, errDamaged) && f.rebuildMessages(writes[0].space) {
		visible, err = f.applyAll(writes)
	}
	if visible && err != nil {
		// Only the last sync failed, so the writes must not be applied again.
		// Another commit makes them durable.
		_, err = f.applyAll(nil)
	}
	if err == nil {
		return
	}
	for _, w := range writes {
		if visible || len(writes) == 1 {
			w.err = err
		} else {
			f.commitAll([]*write{w})
		}
	}
}

// applyAll also reports whether it committed changes that readers can see.
func (f *file) applyAll(writes []*write) (visible bool, err error) {
	err = f.transact(true, func(tx *txn) error {
		for _, w := range writes {
			w.err = w.apply(tx.tables(w.space))
		}
		tx.saveQueues()
		if tx.err != nil || !tx.dirty && !f.unsynced {
			return tx.err
		}
		// The list of free pages cannot be rebuilt from a damaged file.
		err := f.commit(tx, f.freePages() <= maxSavedFreelist || f.damaged.Load() || f.setAside.Load())
		visible = tx.visible
		return err
	})
	return visible, err
}

// errUnsynced marks a failure that is no refusal, whatever its cause. That
// includes any failure while an earlier commit is unsynced, since the call may
// be a repeat of one that is in it.
var errUnsynced = errors.New("a write may have been stored, but could not be synced")

func (f *file) commit(tx *txn, saveFreelist bool) error {
	next := state{clock: tx.now, wall: tx.wall.UnixNano(), largest: max(f.state.largest, tx.largest), freelistSaved: saveFreelist}
	if err := tx.bolt.Bucket([]byte(metaBucket)).Put([]byte(stateKey), next.encode()); err != nil {
		return err
	}
	f.db.NoFreelistSync = !saveFreelist
	id := tx.bolt.ID()
	err := f.commitTx(tx.bolt)
	if tx.visible = err == nil || f.mayHaveCommitted(id); tx.visible {
		f.state, f.unsynced = next, err != nil
	}
	if err != nil && f.unsynced {
		return fmt.Errorf("%w: %w", errUnsynced, err)
	}
	return err
}

// mayHaveCommitted is false only if the file is known to be older than the transaction id.
func (f *file) mayHaveCommitted(id int) bool {
	current := id
	_ = f.view(func(tx *txn) { current = tx.bolt.ID() })
	return current >= id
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
	case isNoSpace(err) && !errors.Is(err, errUnsynced):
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
	if f.setAside.Load() {
		warnings = append(warnings, fmt.Sprintf("%q had pages that cannot be read, and the messages in them are lost; check the disk, keep a copy of the file, and run parsec compact", f.path))
	}
	if f.damaged.Load() {
		warnings = append(warnings, fmt.Sprintf("%q has pages that cannot be read; check the disk, and export what can be read or restore a backup", f.path))
	}
	if isReplaced(f.os, f.path) {
		warnings = append(warnings, fmt.Sprintf("%q was deleted, moved or replaced while open; export the items before this process stops", f.path))
	}
	return warnings
}

// isReplaced reports whether path no longer names an open file.
func isReplaced(file *os.File, path string) bool {
	open, openErr := file.Stat()
	named, namedErr := os.Stat(path)
	return openErr == nil && (namedErr != nil || !os.SameFile(open, named))
}
