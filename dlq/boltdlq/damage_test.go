package boltdlq

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"slices"
	"syscall"
	"testing"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/outbox"
)

// body returns a message that can be found in a file by its number.
func body(n, size int) []byte { return append(fmt.Appendf(nil, "<body %d>", n), make([]byte, size)...) }

// wipePages zeroes the head of each page of a closed file that has the start of a body.
func wipePages(path string, n int) {
	content, page := must(os.ReadFile(path)), os.Getpagesize()
	var head []byte // a page that overflows goes on with no head, which starts with the page's number
	for id, p := range slices.Collect(slices.Chunk(content, page)) {
		if binary.NativeEndian.Uint64(p) == uint64(id) {
			head = p[:16]
		}
		if bytes.Contains(p, body(n, 0)) {
			clear(head)
		}
	}
	check(os.WriteFile(path, content, fileMode))
}

// eachDamage runs test for a damaged page at each place in a table of count bodies.
func eachDamage(t *testing.T, test func(t *testing.T, count, size, damaged int)) {
	for _, c := range [][3]int{{1, 1500, 0}, {30, 1500, 0}, {30, 1500, 15}, {30, 1500, 29}, {30, 3000, 0}, {30, 3000, 29}} {
		t.Run(fmt.Sprintf("body %d of %d, of %d bytes", c[2], c[0], c[1]), func(t *testing.T) { test(t, c[0], c[1], c[2]) })
	}
}

func TestUnreadablePageDoesNotStopNewRecords(t *testing.T) {
	eachDamage(t, func(t *testing.T, count, size, damaged int) {
		for _, maxLen := range []int64{0, 30} {
			path := newPath(t)
			s, old := open(t, path), records(count, 0)
			for i := range old {
				old[i].Data = body(i, size)
			}
			oldIDs := add(s, "", old)
			check(s.Close())
			wipePages(path, damaged)

			s = open(t, path, WithMaxLen(maxLen))
			must(s.Stat(t.Context(), ""))
			ids := add(s, "w", records(5, size))
			if got := must(s.Get(t.Context(), ids)); len(got) != len(ids) || ids[0].Compare(oldIDs[count-1]) <= 0 {
				t.Errorf("found %d of the new records %v", len(got), ids)
			}
			removeLineages(s, oldIDs[damaged])
			if stats := must(s.Stat(t.Context(), "")); len(stats.Warnings) == 0 || stats.Sinks[0].Count != int64(len(scanAll(s))) {
				t.Errorf("with %d records, the stats are %+v", len(scanAll(s)), stats)
			}
			if n := len(scanAll(s)); maxLen == 0 && n < count+5-4 {
				t.Errorf("only %d records are left, though a page holds at most four", n)
			}
			before := scanAll(s)
			check(s.Close())
			must(Compact(t.Context(), path))
			if s = open(t, path); len(scanAll(s)) != len(before) || len(must(s.Stat(t.Context(), "")).Warnings) != 0 {
				t.Errorf("after Compact, %d of %d records, or a warning", len(scanAll(s)), len(before))
			}
		}
	})
}

func TestUnreadablePageDoesNotStopTheOutbox(t *testing.T) {
	eachDamage(t, func(t *testing.T, count, size, damaged int) {
		path := newPath(t)
		s := open(t, path)
		o := openOutbox(t, s)
		for i := range count {
			check(putRows(o, 1, body(i, size)))
		}
		check(errors.Join(o.Close(), s.Close()))
		wipePages(path, damaged)

		o = openOutbox(t, open(t, path))
		check(putRows(o, 1, body(count, size)))
		rows, whole := scanRows(o), 0
		for i, r := range rows {
			if bytes.Equal(r.Data, body(i, size)) {
				whole++
			}
		}
		if len(rows) != count+1 || whole == len(rows) || whole < max(len(rows)-4, 1) || len(must(o.Stat(t.Context())).Warnings) == 0 {
			t.Errorf("%d rows, of which %d are whole; stats %+v", len(rows), whole, must(o.Stat(t.Context())))
		}
		check(changeRows(o, rows, outbox.Change{Action: outbox.Remove}))
		if left := scanRows(o); len(left) != 0 {
			t.Errorf("%d rows are left", len(left))
		}
	})
}

func TestAlteredOutboxValueHidesNothingElse(t *testing.T) {
	for table, wantRows := range map[string]int{"state": 4, "sinks": 4, "lanes": 4, "data": 4, "rows": 3} {
		t.Run(table, func(t *testing.T) {
			s := open(t, newPath(t))
			o := openOutbox(t, s)
			check(putRows(o, 3, []byte("body")))
			check(s.file.db.Update(func(tx *bolt.Tx) error {
				b := tx.Bucket([]byte("outbox2." + table))
				k, value := b.Cursor().First()
				return b.Put(k, append([]byte{value[0] ^ 2}, value[1:]...))
			}))
			check(putRows(o, 1, []byte("body")))
			rows, stats := scanRows(o), must(o.Stat(t.Context()))
			lanes, _, err := o.Lanes(t.Context(), outbox.LanesRequest{Sink: "s", Limit: 1})
			if err != nil || len(rows) != wantRows || stats.Sinks[0].Count != 4 || lanes[0].Count != 4 || len(stats.Warnings) != 4-wantRows {
				t.Errorf("%d rows, stats %+v, lanes %+v, %v", len(rows), stats, lanes, err)
			}
			if bytes.HasPrefix(rows[0].Data, []byte("damaged")) != (table == "data") {
				t.Errorf("the first body is %q", rows[0].Data)
			}
		})
	}
}

// Only a Stat that read the whole of the oldest body could tell that its end was altered.
func TestStatReadsNoBody(t *testing.T) {
	path := newPath(t)
	s, r := open(t, path), records(1, 0)
	r[0].Data = append(make([]byte, 1<<20), body(1, 0)...)
	add(s, "", r)
	check(s.Close())
	check(os.WriteFile(path, bytes.ReplaceAll(must(os.ReadFile(path)), body(1, 0), body(2, 0)), fileMode))
	if got := must(open(t, path).Stat(t.Context(), "s")).Sinks[0].Oldest; !got.Equal(r[0].At) {
		t.Errorf("Oldest is %v", got)
	}
}

// failLastSync makes the next commits fail after they have become visible.
func failLastSync(s *Store, times int) {
	s.file.commitTx = func(tx *bolt.Tx) error {
		if err := tx.Commit(); err != nil || times == 0 {
			return err
		}
		times--
		return syscall.ENOSPC
	}
}

func TestWriteThatLandedIsNoRefusal(t *testing.T) {
	s := open(t, newPath(t))
	o := openOutbox(t, s)
	failLastSync(s, 1)
	add(s, "", records(1, 1))

	// A shared commit must not be applied a second time.
	failLastSync(s, 1)
	a := &addition{sink: "s", records: []newRecord{{at: time.Now(), value: encodeRecord(&records(1, 1)[0])}}}
	apply := func(t *tables) error { _, err := a.apply(t); return err }
	shared := []*write{{space: dlqSpace, apply: apply}, {space: dlqSpace, apply: apply}}
	s.file.flush(t.Context(), shared)
	if n := len(scanAll(s)); n != 3 || shared[0].err != nil || shared[1].err != nil {
		t.Errorf("%d records, %v, %v", n, shared[0].err, shared[1].err)
	}

	failLastSync(s, 100)
	req := dlq.AddRequest{Sink: "s", Key: dlq.Key{Writer: "w", Seq: 1}, Records: records(1, 1)}
	_, first := s.Add(t.Context(), req)
	put := putRows(o, 1, nil)
	s.file.commitTx = func(tx *bolt.Tx) error { check(tx.Rollback()); return syscall.ENOSPC }
	_, repeat := s.Add(t.Context(), req)
	for _, err := range []error{first, put, repeat} {
		if !errors.Is(err, dlq.ErrUnavailable) || errors.Is(err, dlq.ErrOverflow) {
			t.Errorf("while syncs fail: %v", err)
		}
	}
	failLastSync(s, 0)
	if must(s.Add(t.Context(), req)); len(scanAll(s)) != 4 {
		t.Errorf("%d records after the repeat", len(scanAll(s)))
	}
}
