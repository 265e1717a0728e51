package boltdlq

import (
	"bytes"
	"context"
	"errors"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/parsec/parsec/conformance"
	"github.com/parsec/parsec/dlq"
)

func harness() conformance.Harness {
	return conformance.Harness{New: func(t testing.TB, retention dlq.Retention) conformance.Storage {
		path := newPath(t)
		return conformance.Storage{
			Open: func(ctx context.Context) (dlq.Store, error) {
				return Open(ctx, path, WithCapacity(retention.Capacity), WithMaxLen(retention.MaxLen))
			},
			Join: func(_ context.Context, first dlq.Store) (dlq.Store, error) { return first, nil },
		}
	}}
}

func TestConformance(t *testing.T) { conformance.Run(t, harness()) }

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](v T, err error) T {
	check(err)
	return v
}

func newPath(t testing.TB) string { return filepath.Join(t.TempDir(), "dlq.db") }

func open(t testing.TB, path string, opts ...Option) *Store {
	t.Helper()
	s, err := Open(t.Context(), path, opts...)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { check(s.Close()) })
	return s
}

// The calls below all work on the sink "s".

func records(n, size int) []dlq.Record {
	return slices.Repeat([]dlq.Record{{At: time.Unix(1e9, 0).UTC(), Attempts: 1, Reason: "terminal", Data: bytes.Repeat([]byte{'d'}, size)}}, n)
}

func add(s *Store, writer string, records []dlq.Record) []dlq.ID {
	return must(s.Add(context.Background(), dlq.AddRequest{Sink: "s", Key: dlq.Key{Writer: writer, Seq: 1}, Records: records}))
}

func scanAll(s *Store) (all []dlq.Record) {
	for req := (dlq.ScanRequest{Sink: "s", Limit: dlq.MaxBatch, MaxBytes: 1 << 20, Notes: true}); ; req.After = all[len(all)-1].ID {
		page, more, err := s.Scan(context.Background(), req)
		check(err)
		if all = append(all, page...); !more {
			return all
		}
	}
}

func leaseIDs(s *Store, holder string, ids ...dlq.ID) []dlq.Grant {
	return must(s.Lease(context.Background(), dlq.LeaseRequest{Sink: "s", Holder: holder, TTL: time.Hour, IDs: ids}))
}

// leaseOldest asks for the oldest batch of records, and returns the leases that it got.
func leaseOldest(s *Store, holder string) []dlq.Grant {
	page, _, err := s.Scan(context.Background(), dlq.ScanRequest{Sink: "s", Limit: dlq.MaxBatch, MaxBytes: 1 << 30})
	check(err)
	ids := make([]dlq.ID, len(page))
	for i := range page {
		ids[i] = page[i].ID
	}
	return slices.DeleteFunc(leaseIDs(s, holder, ids...), func(g dlq.Grant) bool { return g.Busy })
}

func settle(s *Store, holder string, changes ...dlq.Change) []dlq.ID {
	return must(s.Settle(context.Background(), dlq.SettleRequest{Sink: "s", Holder: holder, Changes: changes}))
}

func removeLineages(s *Store, roots ...dlq.ID) {
	check(s.Remove(context.Background(), dlq.RemoveRequest{Sink: "s", Lineages: roots}))
}

func rowCount(s *Store, table int) (n int) {
	check(s.view(context.Background(), func(t *tables) {
		for range t.table(table).rows(nil, nil) {
			n++
		}
	}))
	return n
}

func commits(s *Store) (n int) {
	check(s.file.view(func(tx *txn) { n = tx.bolt.ID() }))
	return n
}

func TestReopeningEndsLeases(t *testing.T) {
	path := newPath(t)
	s := open(t, path)
	id := add(s, "w", records(1, 1))[0]
	leaseIDs(s, "dead", id)
	check(s.Close())
	if grants := leaseIDs(open(t, path), "next", id); grants[0].Busy {
		t.Errorf("got %+v", grants)
	}
}

// A synctest bubble starts in the year 2000, so entering one steps the clock back.
func TestClockStepsBack(t *testing.T) {
	path := newPath(t)
	s := open(t, path)
	ids := add(s, "w", records(2, 1))
	leaseIDs(s, "a", ids...)
	check(s.Close())
	synctest.Test(t, func(t *testing.T) {
		s := open(t, path)
		if grants := leaseOldest(s, "b"); len(grants) != 2 {
			t.Errorf("at once: %+v", grants)
		}
		time.Sleep(time.Hour)
		if grants := leaseOldest(s, "c"); len(grants) != 2 {
			t.Errorf("after the leases ran out: %+v", grants)
		}
		removeLineages(s, ids...)
		if id := add(s, "x", records(1, 1))[0]; id.Compare(ids[1]) <= 0 {
			t.Errorf("%v follows %v", id, ids[1])
		}
	})
}

func TestCallsThatChangeNothingDoNotCommit(t *testing.T) {
	s := open(t, newPath(t), WithCapacity(1))
	id := add(s, "w", records(1, 1))[0]
	leaseIDs(s, "a", id)
	before := commits(s)

	add(s, "w", records(1, 1))
	if _, err := s.Add(t.Context(), dlq.AddRequest{Sink: "s", Key: dlq.Key{Writer: "x", Seq: 1}, Records: records(1, 1)}); !errors.Is(err, dlq.ErrOverflow) {
		t.Errorf("at capacity: %v", err)
	}
	leaseIDs(s, "b", id)
	settle(s, "b", dlq.Change{Lineage: id, Release: true})
	removeLineages(s, dlq.ID{MS: 1})
	if n := commits(s) - before; n != 0 {
		t.Errorf("%d commits", n)
	}
}

func TestWaitingCallsShareACommitOrGiveUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := open(t, newPath(t))
		ids := add(s, "w", records(2, 1))
		leaseIDs(s, "a", ids[0])
		before := commits(s)

		var wg sync.WaitGroup
		stalled := make(chan struct{})
		wg.Go(func() {
			check(s.update(t.Context(), &write{apply: func(*tables) error { <-stalled; return nil }}))
		})
		synctest.Wait()
		for i := range 10 {
			wg.Go(func() {
				must(s.Add(t.Context(), dlq.AddRequest{Sink: "other" + strconv.Itoa(i), Records: records(1, 1)}))
			})
		}
		wg.Go(func() { settle(s, "a", dlq.Change{Lineage: ids[0], Release: true}) })
		wg.Go(func() { removeLineages(s, ids[1]) })

		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if err := s.Remove(ctx, dlq.RemoveRequest{Sink: "s", IDs: ids}); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("the impatient call returned %v", err)
		}
		close(stalled)
		wg.Wait()
		if n, left := commits(s)-before, scanAll(s); n != 1 || len(left) != 1 || rowCount(s, recordsTable) != 11 {
			t.Errorf("%d commits, which left %+v", n, left)
		}
	})
}

func TestTrimmingAndRemovalLeaveNoKey(t *testing.T) {
	s := open(t, newPath(t), WithMaxLen(200))
	ids := add(s, "", append(records(50, 10), records(50, 2*maxInline)...))
	for _, table := range []int{laterTable, leasesTable, notesTable} {
		if n := rowCount(s, table); n != 0 {
			t.Errorf("first records put %d rows in %s", n, bucketName(dlqSpace, table))
		}
	}
	later, changes := records(len(ids), 1), make([]dlq.Change, len(ids))
	for i, id := range ids {
		later[i].Lineage = id
		changes[i] = dlq.Change{Lineage: id, Release: i%2 == 0, Note: make([]byte, 1+i*50)}
	}
	add(s, "", later)
	leaseOldest(s, "a")
	settle(s, "a", changes...)
	fresh := add(s, "", records(150, 1)) // trims every first record, and half of the later ones
	removeLineages(s, append(fresh, ids[50:]...)...)
	for _, table := range []int{recordsTable, laterTable, leasesTable, notesTable} {
		if n := rowCount(s, table); n != 0 {
			t.Errorf("%d rows left in %s", n, bucketName(dlqSpace, table))
		}
	}
}

func TestWritersAreForgotten(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := open(t, newPath(t))
		for minute := range 45 {
			add(s, strconv.Itoa(minute), records(1, 1))
			if n := rowCount(s, writersTable); n <= min(minute, 10) || n > 21 {
				t.Fatalf("after %d minutes of one writer a minute, %d writers", minute, n)
			}
			time.Sleep(time.Minute)
		}
	})
}

func TestDamagedValueHidesNothingElse(t *testing.T) {
	for _, table := range []int{sinksTable, writersTable, recordsTable, leasesTable, notesTable} {
		t.Run(string(bucketName(dlqSpace, table)), func(t *testing.T) {
			path := newPath(t)
			s := open(t, path)
			ids := add(s, "w", records(3, 10))
			leaseOldest(s, "a")
			settle(s, "a", dlq.Change{Lineage: ids[0], Note: []byte("note")})
			want := scanAll(s)
			var damaged []byte
			check(s.file.db.Update(func(tx *bolt.Tx) error {
				b := tx.Bucket(bucketName(dlqSpace, table))
				k, value := b.Cursor().First()
				damaged = bytes.Clone(value)
				damaged[len(value)/2] ^= 1
				return b.Put(k, damaged)
			}))
			check(s.Close())
			s = open(t, path)

			switch table {
			case recordsTable:
				want[0] = dlq.Record{ID: ids[0], Sink: "s", Data: damaged, Note: want[0].Note}
			case notesTable:
				want[0].Note = nil
			}
			if got := scanAll(s); !reflect.DeepEqual(got, want) {
				t.Errorf("got %+v\nwant %+v", got, want)
			}
			ids = append(ids, add(s, "x", records(1, 1))...)
			if grants, stats := leaseOldest(s, "b"), must(s.Stat(t.Context(), "")); len(grants) != 4 || stats.Sinks[0].Count != 4 {
				t.Errorf("%d grants, stats %+v", len(grants), stats)
			}
			removeLineages(s, ids...)
			if n := rowCount(s, recordsTable) + rowCount(s, leasesTable); n != 0 {
				t.Errorf("%d rows left", n)
			}
		})
	}
}

func TestLongFreelistIsSavedOnClosingAndRebuiltAfterACrash(t *testing.T) {
	path, crashed := newPath(t), newPath(t)
	s := open(t, path)
	ids := add(s, "w", records(2, (maxSavedFreelist+1)*os.Getpagesize()))
	removeLineages(s, ids[0])
	add(s, "x", records(1, 1))
	check(os.WriteFile(crashed, must(os.ReadFile(path)), fileMode))
	check(s.Close())
	for path, saved := range map[string]bool{path: true, crashed: false} {
		s := open(t, path)
		if s.file.state.freelistSaved != saved || s.file.freePages() < maxSavedFreelist || len(scanAll(s)) != 2 {
			t.Errorf("%s: state %+v, %d free pages", path, s.file.state, s.file.freePages())
		}
	}
}
