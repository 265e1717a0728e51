//go:build linux || darwin

package boltdlq

import (
	"errors"
	"strconv"
	"testing"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/outbox"
)

func TestOutboxOnAFullDisk(t *testing.T) {
	for _, size := range []int{16, 1500, 100_000} {
		t.Run(strconv.Itoa(size), func(t *testing.T) {
			inChild(t, func(path string, limitFiles func(uint64)) {
				limitFiles(2 << 20)
				fullOutbox(t, openOutbox(t, open(t, path)), make([]byte, size))
			})
		})
	}
}

// fillOutbox puts rows until not even one fits.
func fillOutbox(o outbox.Store, data []byte) (accepted int64) {
	for n := 256; n > 0; {
		if err := putRows(o, n, data); errors.Is(err, dlq.ErrOverflow) {
			n /= 4
		} else {
			accepted += must(int64(n), err)
		}
	}
	return accepted
}

func fillHistory(t *testing.T, o outbox.Store) {
	for last := int64(-1); ; {
		must(o.Settle(t.Context(), outbox.SettleRequest{Sink: "s", Receipts: &outbox.Receipts{At: 1, Keys: []byte("k"), Data: make([]byte, 50_000)}}))
		size := must(o.Stat(t.Context())).HistoryBytes
		if size == last {
			return
		}
		last = size
	}
}

func fullOutbox(t *testing.T, o outbox.Store, data []byte) {
	first := outbox.PutRequest{Key: outbox.Key{Writer: "w", N: 1}, Rows: []outbox.NewRow{{Row: outbox.Row{Lane: outbox.Lane{Sink: "s"}}}}}
	must(o.Put(t.Context(), first))
	fillHistory(t, o)
	accepted := fillOutbox(o, data)
	if stats := must(o.Stat(t.Context())); stats.Sinks[0].Count != accepted+1 || stats.HistoryBytes != 0 || len(stats.Warnings) != 1 {
		t.Errorf("with %d rows accepted, the stats are %+v", accepted, stats)
	}
	must(o.Put(t.Context(), first))
	must(o.Sync(t.Context(), outbox.SyncRequest{Writes: []outbox.Write{{Entry: outbox.Entry{Name: "pause"}}}}))

	// Failed attempts go on, without their notes if need be, and everything can then be removed in the largest batches.
	check(changeRows(o, scanRows(o), outbox.Change{Action: outbox.Postpone, Due: 5, Note: make([]byte, 2000)}))
	for rows := scanRows(o); len(rows) > 0; rows = scanRows(o) {
		check(changeRows(o, rows, outbox.Change{Action: outbox.Remove}))
	}
	if again := fillOutbox(o, data); accepted == 0 || again < accepted*3/4 {
		t.Errorf("%d rows fitted at first, and %d after removing them", accepted, again)
	}
}

func TestReceiptsGiveWayToDeadLetters(t *testing.T) {
	inChild(t, func(path string, limitFiles func(uint64)) {
		limitFiles(2 << 20)
		s := open(t, path)
		o := openOutbox(t, s)
		fillHistory(t, o)
		if ids := fill(t, s, 1500); len(ids) < 500 || must(o.Stat(t.Context())).HistoryBytes != 0 {
			t.Errorf("%d records fitted, beside %d bytes of receipts", len(ids), must(o.Stat(t.Context())).HistoryBytes)
		}
	})
}
