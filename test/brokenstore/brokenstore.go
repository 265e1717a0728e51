// Package brokenstore makes memory stores with a chosen fault, to show that the
// checks of a store can fail.
package brokenstore

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/parsec/parsec/conformance"
	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/dlq/memdlq"
)

// Fault is a set of replacement methods. Each gets the sound store beneath,
// and a nil one passes the call on. The zero Fault is a sound store.
type Fault struct {
	Retention func(dlq.Retention) dlq.Retention
	Open      func(context.Context, dlq.Store) error

	Add    func(context.Context, dlq.Store, dlq.AddRequest) ([]dlq.ID, error)
	Get    func(context.Context, dlq.Store, []dlq.ID) ([]dlq.Entry, error)
	Scan   func(context.Context, dlq.Store, dlq.ScanRequest) ([]dlq.Record, bool, error)
	Lease  func(context.Context, dlq.Store, dlq.LeaseRequest) ([]dlq.Grant, error)
	Settle func(context.Context, dlq.Store, dlq.SettleRequest) ([]dlq.ID, error)
	Remove func(context.Context, dlq.Store, dlq.RemoveRequest) error
	Stat   func(context.Context, dlq.Store, string) (dlq.Stats, error)

	IgnoreClose bool
}

// LeasesOneByOne is a fault that a lone caller cannot see: other calls get in
// between the ids of one Lease.
func LeasesOneByOne() Fault {
	return Fault{Lease: func(ctx context.Context, s dlq.Store, req dlq.LeaseRequest) ([]dlq.Grant, error) {
		if len(req.IDs) < 2 {
			return s.Lease(ctx, req)
		}
		var all []dlq.Grant
		for _, id := range req.IDs {
			req.IDs = []dlq.ID{id}
			grants, err := s.Lease(ctx, req)
			if err != nil {
				return nil, err
			}
			all = append(all, grants...)
			time.Sleep(time.Millisecond)
		}
		return all, nil
	}}
}

// Harness returns a harness for stores that have the fault.
func (f Fault) Harness() conformance.Harness {
	return conformance.Harness{New: func(t testing.TB, retention dlq.Retention) conformance.Storage {
		if f.Retention != nil {
			retention = f.Retention(retention)
		}
		option := memdlq.WithCapacity(retention.Capacity)
		if retention.MaxLen > 0 {
			option = memdlq.WithMaxLen(retention.MaxLen)
		}
		sound, err := memdlq.New(option)
		if err != nil {
			t.Fatal(err)
		}
		return conformance.Storage{Open: func(ctx context.Context) (dlq.Store, error) {
			h := &handle{fault: f, sound: sound}
			if f.Open != nil {
				return h, f.Open(ctx, sound)
			}
			return h, nil
		}}
	}}
}

// handle can be closed without losing the records.
type handle struct {
	fault  Fault
	sound  dlq.Store
	closed atomic.Bool
}

// check returns a context that has ended if the handle is closed, so that the
// store beneath refuses the call.
func (h *handle) check(ctx context.Context) context.Context {
	if !h.closed.Load() {
		return ctx
	}
	ctx, cancel := context.WithCancelCause(ctx)
	cancel(errors.New("the store is closed"))
	return ctx
}

func (h *handle) Add(ctx context.Context, req dlq.AddRequest) ([]dlq.ID, error) {
	if h.fault.Add != nil {
		return h.fault.Add(h.check(ctx), h.sound, req)
	}
	return h.sound.Add(h.check(ctx), req)
}

func (h *handle) Get(ctx context.Context, ids []dlq.ID) ([]dlq.Entry, error) {
	if h.fault.Get != nil {
		return h.fault.Get(h.check(ctx), h.sound, ids)
	}
	return h.sound.Get(h.check(ctx), ids)
}

func (h *handle) Scan(ctx context.Context, req dlq.ScanRequest) ([]dlq.Record, bool, error) {
	if h.fault.Scan != nil {
		return h.fault.Scan(h.check(ctx), h.sound, req)
	}
	return h.sound.Scan(h.check(ctx), req)
}

func (h *handle) Lease(ctx context.Context, req dlq.LeaseRequest) ([]dlq.Grant, error) {
	if h.fault.Lease != nil {
		return h.fault.Lease(h.check(ctx), h.sound, req)
	}
	return h.sound.Lease(h.check(ctx), req)
}

func (h *handle) Settle(ctx context.Context, req dlq.SettleRequest) ([]dlq.ID, error) {
	if h.fault.Settle != nil {
		return h.fault.Settle(h.check(ctx), h.sound, req)
	}
	return h.sound.Settle(h.check(ctx), req)
}

func (h *handle) Remove(ctx context.Context, req dlq.RemoveRequest) error {
	if h.fault.Remove != nil {
		return h.fault.Remove(h.check(ctx), h.sound, req)
	}
	return h.sound.Remove(h.check(ctx), req)
}

func (h *handle) Stat(ctx context.Context, sink string) (dlq.Stats, error) {
	if h.fault.Stat != nil {
		return h.fault.Stat(h.check(ctx), h.sound, sink)
	}
	return h.sound.Stat(h.check(ctx), sink)
}

func (h *handle) Close() error {
	h.closed.Store(!h.fault.IgnoreClose)
	return nil
}
