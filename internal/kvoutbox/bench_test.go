package kvoutbox_test

import (
	"math/rand/v2"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/parsec/parsec/dlq/boltdlq"
	"github.com/parsec/parsec/dlq/memdlq"
	"github.com/parsec/parsec/outbox"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// BenchmarkDeliver puts, reads and removes messages of 300 bytes, 1,000 at a time.
func BenchmarkDeliver(b *testing.B) {
	for _, backend := range []string{"memory", "bolt"} {
		for _, shape := range []string{"one tenant", "1,000 tenants", "1,000 keys"} {
			b.Run(backend+"/"+shape, func(b *testing.B) {
				var opener outbox.Opener = must(memdlq.New())
				if backend == "bolt" {
					s := must(boltdlq.Open(b.Context(), filepath.Join(b.TempDir(), "dlq.db")))
					defer s.Close()
					opener = s
				}
				store := must(opener.Outbox(b.Context()))
				defer store.Close()
				deliver(b, store, shape)
			})
		}
	}
}

func deliver(b *testing.B, store outbox.Store, shape string) {
	ctx, random := b.Context(), rand.New(rand.NewPCG(1, 2))
	put := outbox.PutRequest{Key: outbox.Key{Writer: "w"}, Rows: make([]outbox.NewRow, outbox.MaxBatch), Room: outbox.Room{Sink: 1e6, Crowded: 9e5, Tenant: 1e4}}
	read := outbox.ReadRequest{Sink: "s", Now: 1, MaxBytes: 1 << 30, Ranges: []outbox.Range{
		{Limit: outbox.MaxBatch, MaxBytes: 1 << 30}, {Timed: true, Limit: outbox.MaxBatch, MaxBytes: 1 << 30},
	}}
	if shape == "1,000 tenants" {
		read.Ranges = nil
	}
	for i := range put.Rows {
		r := &put.Rows[i]
		r.Sink, r.Data = "s", make([]byte, 300)
		switch shape {
		case "1,000 tenants":
			r.Tenant = strconv.Itoa(i)
			read.Ranges = append(read.Ranges, outbox.Range{Tenant: r.Tenant, Limit: 1, MaxBytes: 1 << 30})
		case "1,000 keys":
			r.OrderKey = strconv.Itoa(i)
		}
	}
	putBatch := func() {
		for i := range put.Rows {
			put.Rows[i].IDHash = random.Int64()
		}
		put.Key.N++
		must(store.Put(ctx, put))
	}
	putBatch() // so that each removal brings another row to the front
	delivered := 0
	for b.Loop() {
		putBatch()
		settle := outbox.SettleRequest{Sink: "s", Now: 1, Changes: make([]outbox.Change, 0, outbox.MaxBatch)}
		for _, result := range must(store.Read(ctx, read)) {
			for _, r := range result.Rows {
				settle.Changes = append(settle.Changes, outbox.Change{Row: r})
			}
		}
		delivered += len(must(store.Settle(ctx, settle)))
	}
	b.ReportMetric(float64(delivered)/b.Elapsed().Seconds(), "messages/s")
}
