package outboxtest_test

import (
	"context"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/parsec/parsec/dlq/memdlq"
	"github.com/parsec/parsec/outbox"
	"github.com/parsec/parsec/test/system/outboxtest"
)

// broken is a sound store in which some methods are replaced.
type broken struct {
	outbox.Store
	put    func(context.Context, outbox.Store, outbox.PutRequest) ([]outbox.PutResult, error)
	read   func(context.Context, outbox.Store, outbox.ReadRequest) ([]outbox.RangeResult, error)
	settle func(context.Context, outbox.Store, outbox.SettleRequest) ([]outbox.ChangeResult, error)
	sync   func(context.Context, outbox.Store, outbox.SyncRequest) (outbox.SyncResult, error)
}

func (b broken) Put(ctx context.Context, req outbox.PutRequest) ([]outbox.PutResult, error) {
	if b.put == nil {
		return b.Store.Put(ctx, req)
	}
	return b.put(ctx, b.Store, req)
}

func (b broken) Read(ctx context.Context, req outbox.ReadRequest) ([]outbox.RangeResult, error) {
	if b.read == nil {
		return b.Store.Read(ctx, req)
	}
	return b.read(ctx, b.Store, req)
}

func (b broken) Settle(ctx context.Context, req outbox.SettleRequest) ([]outbox.ChangeResult, error) {
	if b.settle == nil {
		return b.Store.Settle(ctx, req)
	}
	return b.settle(ctx, b.Store, req)
}

func (b broken) Sync(ctx context.Context, req outbox.SyncRequest) (outbox.SyncResult, error) {
	if b.sync == nil {
		return b.Store.Sync(ctx, req)
	}
	return b.sync(ctx, b.Store, req)
}

// verdict runs a check in fake time, in which calls that sleep are sure to overlap.
func (b broken) verdict(t *testing.T, check func(context.Context, [2]outbox.Store) error) (verdict error) {
	synctest.Test(t, func(t *testing.T) {
		memory, err := memdlq.New()
		if err != nil {
			t.Fatal(err)
		}
		defer memory.Close()
		if b.Store, err = memory.Outbox(t.Context()); err != nil {
			t.Fatal(err)
		}
		defer b.Close()
		verdict = check(t.Context(), [2]outbox.Store{b, b})
	})
	return verdict
}

func wantFailure(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got %v, want a failure with %q", err, want)
	}
}

func TestModelCatchesFaults(t *testing.T) {
	editPut := func(edit func(*outbox.PutRequest)) broken {
		return broken{put: func(ctx context.Context, s outbox.Store, req outbox.PutRequest) ([]outbox.PutResult, error) {
			edit(&req)
			return s.Put(ctx, req)
		}}
	}
	for name, store := range map[string]broken{
		"a repeat is written again":      editPut(func(req *outbox.PutRequest) { req.Key = outbox.Key{} }),
		"unique ids run out early":       editPut(func(req *outbox.PutRequest) { req.Now++ }),
		"a tenant may have one too many": editPut(func(req *outbox.PutRequest) { req.Room.Tenant++ }),
		"a row is read early": {read: func(ctx context.Context, s outbox.Store, req outbox.ReadRequest) ([]outbox.RangeResult, error) {
			req.Now++
			return s.Read(ctx, req)
		}},
		"the next of a key is due too soon": {settle: func(ctx context.Context, s outbox.Store, req outbox.SettleRequest) ([]outbox.ChangeResult, error) {
			req.Now--
			return s.Settle(ctx, req)
		}},
		"an entry's version is ignored": {sync: func(ctx context.Context, s outbox.Store, req outbox.SyncRequest) (outbox.SyncResult, error) {
			req.Writes = slices.Clone(req.Writes)
			for i := range req.Writes {
				req.Writes[i].Version = outbox.AnyVersion
			}
			return s.Sync(ctx, req)
		}},
	} {
		t.Run(name, func(t *testing.T) {
			wantFailure(t, store.verdict(t, outboxtest.Model), "the store and the model disagree")
		})
	}
}

// These stores are sound for a lone caller, so only the concurrent check can tell.
func TestLinearizableCatchesCallsThatAreNotAtomic(t *testing.T) {
	for name, store := range map[string]broken{
		"rows are found, and later changed": {settle: func(ctx context.Context, s outbox.Store, req outbox.SettleRequest) ([]outbox.ChangeResult, error) {
			look := outbox.SettleRequest{Sink: req.Sink}
			for _, c := range req.Changes {
				look.Changes = append(look.Changes, outbox.Change{Row: c.Row, Action: outbox.Annotate})
			}
			found, err := s.Settle(ctx, look)
			if err != nil {
				return nil, err
			}
			time.Sleep(time.Millisecond)
			results, err := s.Settle(ctx, req)
			for i := range results {
				results[i].Found = found[i].Found
			}
			return results, err
		}},
		"entries are written one by one": {sync: func(ctx context.Context, s outbox.Store, req outbox.SyncRequest) (outbox.SyncResult, error) {
			if len(req.Writes) < 2 {
				return s.Sync(ctx, req)
			}
			var all outbox.SyncResult
			for _, w := range req.Writes {
				time.Sleep(time.Millisecond)
				one, err := s.Sync(ctx, outbox.SyncRequest{Writes: []outbox.Write{w}})
				if err != nil {
					return all, err
				}
				all.Written = append(all.Written, one.Written...)
			}
			return all, nil
		}},
	} {
		t.Run(name, func(t *testing.T) {
			if err := store.verdict(t, outboxtest.Model); err != nil {
				t.Fatal(err)
			}
			wantFailure(t, store.verdict(t, outboxtest.Linearizable), "not linearizable")
		})
	}
}

func TestSlowStoreIsLinearizable(t *testing.T) {
	slow := broken{
		put: func(ctx context.Context, s outbox.Store, req outbox.PutRequest) ([]outbox.PutResult, error) {
			defer time.Sleep(time.Millisecond)
			return s.Put(ctx, req)
		},
		settle: func(ctx context.Context, s outbox.Store, req outbox.SettleRequest) ([]outbox.ChangeResult, error) {
			time.Sleep(time.Millisecond)
			return s.Settle(ctx, req)
		},
	}
	if err := slow.verdict(t, outboxtest.Linearizable); err != nil {
		t.Fatal(err)
	}
}
