package kvoutbox

import (
	"context"
	"fmt"
	"sync/atomic"

	"github.com/parsec/parsec/internal/errcode"
	"github.com/parsec/parsec/outbox"
)

// Outbox is what all the views of one storage share.
type Outbox struct {
	storage Storage
	entries *entries
	// damagedRow is the Seq of the last row that was found unreadable.
	damagedRow atomic.Int64
}

// Load returns the outbox in storage. There must be only one for each storage.
func Load(ctx context.Context, storage Storage) (*Outbox, error) {
	o := &Outbox{storage: storage}
	if err := o.view(ctx, func(tx *txn) { o.entries = loadEntries(tx) }); err != nil {
		return nil, err
	}
	return o, nil
}

// Owner is the store that an outbox belongs to.
type Owner struct {
	// Describe returns the store's Backend, Location, Identity, Capacity and Warnings.
	Describe func() outbox.Stats
	// Release is called once, when the view is closed.
	Release func() error
}

// Open returns a view, which can be closed without affecting any other.
func (o *Outbox) Open(owner Owner) outbox.Store { return &store{Outbox: o, owner: owner} }

type store struct {
	*Outbox
	owner  Owner
	closed atomic.Bool
}

func (s *store) Close() error {
	if s.closed.Swap(true) {
		return nil
	}
	return s.owner.Release()
}

func (s *store) ready(ctx context.Context) error {
	if s.closed.Load() {
		return errcode.Unavailable.Errorf("the outbox in %s is closed", s.owner.Describe().Location)
	}
	return ctx.Err()
}

// read is view for a call that does nothing else.
func (s *store) read(ctx context.Context, read func(*txn)) error {
	if err := s.ready(ctx); err != nil {
		return err
	}
	return s.view(ctx, read)
}

func (o *Outbox) view(ctx context.Context, read func(*txn)) error {
	return o.storage.View(ctx, func(tx Tx) { read(&txn{Tx: tx, outbox: o}) })
}

func (o *Outbox) update(ctx context.Context, size int, write func(*txn) error) error {
	return o.storage.Update(ctx, size, func(storage Tx) error {
		tx := &txn{Tx: storage, outbox: o, sinks: map[string]*sinkCounts{}, lanes: map[outbox.Lane]int64{}}
		tx.state = tx.loadState()
		before := tx.state
		if err := write(tx); err != nil {
			return err
		}
		tx.saveCounts()
		if tx.state != before {
			tx.saveState()
		}
		return nil
	})
}

func (o *Outbox) warnings() []string {
	if seq := o.damagedRow.Load(); seq != 0 {
		return []string{fmt.Sprintf("some of the outbox's rows are damaged and cannot be sent, such as number %d; restore a backup", seq)}
	}
	return nil
}
