package boltdlq

import (
	"bytes"
	"context"
	"errors"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/parsec/parsec/conformance"
	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/outbox"
)

func TestOutboxConformance(t *testing.T) {
	conformance.RunOutbox(t, conformance.OutboxHarness{New: func(t testing.TB, capacity int64) conformance.OutboxStorage {
		path := newPath(t)
		return conformance.OutboxStorage{
			Open: func(ctx context.Context) (outbox.Store, error) {
				s, err := Open(ctx, path, WithCapacity(capacity))
				if err != nil {
					return nil, err
				}
				defer s.Close()
				return s.Outbox(ctx)
			},
			Join: func(_ context.Context, first outbox.Store) (outbox.Store, error) { return first, nil },
		}
	}})
}

func openOutbox(t testing.TB, s *Store) outbox.Store {
	o := must(s.Outbox(t.Context()))
	t.Cleanup(func() { check(o.Close()) })
	return o
}

// putRows adds n rows to the sink "s". Their ids are scattered, as real hashes are.
func putRows(o outbox.Store, n int, data []byte) error {
	rows := make([]outbox.NewRow, n)
	for i := range rows {
		rows[i].Row = outbox.Row{Lane: outbox.Lane{Sink: "s"}, IDHash: int64(i) * 0x61c8864680b583eb, Data: data}
	}
	_, err := o.Put(context.Background(), outbox.PutRequest{Rows: rows})
	return err
}

func scanRows(o outbox.Store) []outbox.Row {
	rows, _, err := o.Scan(context.Background(), outbox.ScanRequest{Sink: "s", Limit: outbox.MaxBatch, MaxBytes: 1 << 30})
	return must(rows, err)
}

func changeRows(o outbox.Store, rows []outbox.Row, change outbox.Change) error {
	req := outbox.SettleRequest{Sink: "s"}
	for _, change.Row = range rows {
		req.Changes = append(req.Changes, change)
	}
	_, err := o.Settle(context.Background(), req)
	return err
}

func TestIdleSyncAndVolatileEntriesDoNotCommit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := open(t, newPath(t))
		o := openOutbox(t, s)
		check(putRows(o, 3, nil))
		before, cursor := commits(s), "0"
		for i := range 5 {
			lease := outbox.Write{Entry: outbox.Entry{Name: strconv.Itoa(i), TTL: time.Second}, Volatile: true}
			must(o.Sync(t.Context(), outbox.SyncRequest{Writes: []outbox.Write{lease}}))
			cursor = must(o.Sync(t.Context(), outbox.SyncRequest{Watch: true, Cursor: cursor})).Cursor
			time.Sleep(time.Minute)
		}
		if n := commits(s) - before; n != 0 {
			t.Errorf("%d commits", n)
		}
	})
}

func TestOutboxSharesCommitsWithTheDLQ(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := open(t, newPath(t))
		o := openOutbox(t, s)
		before, stalled := commits(s), make(chan struct{})
		var wg sync.WaitGroup
		wg.Go(func() { check(s.update(t.Context(), &write{apply: func(*tables) error { <-stalled; return nil }})) })
		synctest.Wait()
		for range 3 {
			wg.Go(func() { check(putRows(o, 2, nil)) })
			wg.Go(func() { add(s, "", records(1, 1)) })
		}
		synctest.Wait()
		close(stalled)
		wg.Wait()
		if n, count := commits(s)-before, must(o.Stat(t.Context())).Sinks[0].Count; n != 1 || count != 6 || len(scanAll(s)) != 3 {
			t.Errorf("%d commits stored %d rows and %d records", n, count, len(scanAll(s)))
		}
	})
}

func TestOutboxLeavesNothingBehind(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := open(t, newPath(t))
		o := openOutbox(t, s)
		now, rows := outbox.TimeOf(time.Now()), make([]outbox.NewRow, 30)
		for i := range rows {
			rows[i] = outbox.NewRow{Unique: [16]byte{byte(i)}, UniqueUntil: now.Add(time.Minute), Row: outbox.Row{
				Lane: outbox.Lane{Sink: "s", Tenant: strconv.Itoa(i % 2)}, OrderKey: strings.Repeat("k", i%3), Data: make([]byte, i*100), Note: make([]byte, i*100),
			}}
		}
		must(o.Put(t.Context(), outbox.PutRequest{Key: outbox.Key{Writer: "old", N: 1}, Rows: rows, Now: now}))
		must(o.Sync(t.Context(), outbox.SyncRequest{Writes: []outbox.Write{{Entry: outbox.Entry{Name: "e", TTL: time.Minute}}}}))
		stored := scanRows(o)
		check(changeRows(o, stored[:20], outbox.Change{Action: outbox.Postpone, Due: 5, Note: []byte("note")}))
		check(changeRows(o, stored[10:], outbox.Change{Action: outbox.MakeHold}))
		must(o.Settle(t.Context(), outbox.SettleRequest{Sink: "s", Receipts: &outbox.Receipts{Keys: []byte("k"), Data: []byte("d")}}))
		check(changeRows(o, stored, outbox.Change{Action: outbox.Remove}))
		must(o.Settle(t.Context(), outbox.SettleRequest{Sink: "s", Keep: &outbox.Keep{}}))
		time.Sleep(2 * outbox.KeyLifetime)
		must(o.Sync(t.Context(), outbox.SyncRequest{}))
		must(o.Put(t.Context(), outbox.PutRequest{Key: outbox.Key{Writer: "new", N: 1}}))
		check(s.file.db.View(func(tx *bolt.Tx) error {
			return tx.ForEach(func(name []byte, b *bolt.Bucket) error {
				want := map[string]int{"outbox2.state": 1, "outbox2.writers": 1}[string(name)]
				if n := b.Stats().KeyN; bytes.HasPrefix(name, []byte(outboxSpace)) && n != want {
					t.Errorf("%s has %d keys, want %d", name, n, want)
				}
				return nil
			})
		}))
	})
}

func TestNewerOutboxIsRefused(t *testing.T) {
	path := newPath(t)
	check(open(t, path).Close())
	edit(path, func(tx *bolt.Tx) error {
		return tx.Bucket([]byte(metaBucket)).Put([]byte(outboxFormatKey), []byte("3"))
	})
	if _, err := open(t, path).Outbox(t.Context()); !errors.Is(err, dlq.ErrConfigInvalid) || !strings.Contains(err.Error(), "upgrade") {
		t.Errorf("got %v", err)
	}
}
