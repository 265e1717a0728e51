package pgdlq_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/parsec/parsec/dlq/memdlq"
	"github.com/parsec/parsec/outbox"
)

// sameAsMemory makes the same seeded calls of this outbox and of the one in
// memory. It folds the counts at random moments, which quick tests never meet.
func (db database) sameAsMemory(t *testing.T) {
	schema := db.schema(t)
	memory, err := memdlq.New()
	check(t, err)
	defer memory.Close()
	model, err := memory.Outbox(t.Context())
	check(t, err)
	defer model.Close()
	b := openBox(t, open(t, db.url, schema))

	random := rand.New(rand.NewPCG(1, 2))
	for step := range 200 {
		seed, now := random.Uint64(), outbox.Time(100+step)
		got, want := randomCall(t, b.Store, seed, now), randomCall(t, model, seed, now)
		if random.IntN(4) == 0 {
			db.exec(t, "CALL "+schema+"_outbox.tidy()")
		}
		if got, want = got+describe(t, b.Store, now), want+describe(t, model, now); got != want {
			t.Fatalf("after step %d, got\n%s\nwant\n%s", step, got, want)
		}
	}
}

func testTenants() []string { return []string{"", "a", "a\x00"} }

// randomCall makes one Put or Settle, and returns the outcomes of a Put.
func randomCall(t *testing.T, store outbox.Store, seed uint64, now outbox.Time) (outcomes string) {
	random := rand.New(rand.NewPCG(seed, 0))
	if random.IntN(2) == 0 {
		req := outbox.SettleRequest{Sink: sinkName, Now: now}
		// One kind of change in a call, since the contract gives several no order.
		action := []outbox.Action{outbox.Remove, outbox.Remove, outbox.Remove, outbox.Postpone, outbox.Annotate, outbox.MakeHold}[random.IntN(6)]
		for _, row := range everyRow(t, store) {
			if random.IntN(2) == 0 {
				req.Changes = append(req.Changes, outbox.Change{Row: row, Action: action, Due: now + outbox.Time(random.IntN(9)-4), Note: []byte("note")[random.IntN(5):]})
			}
		}
		_, err := store.Settle(t.Context(), req)
		check(t, err)
		return ""
	}
	req := outbox.PutRequest{Key: outbox.Key{Writer: "w", N: int64(now)}, Now: now, Room: outbox.Room{Sink: 14, Crowded: 6, Tenant: 3}}
	for i := range 1 + random.IntN(8) {
		row := message(testTenants()[random.IntN(3)], []string{"", "j", "k"}[random.IntN(3)])
		row.Accepted, row.Due = now*10+outbox.Time(i), []outbox.Time{0, 0, now + 3}[random.IntN(3)]
		if row.OrderKey != "" {
			row.Rank = []outbox.Rank{outbox.Ordinary, outbox.Ordinary, outbox.Ordinary, outbox.Replay, outbox.Hold}[random.IntN(5)]
		}
		if row.Rank == outbox.Hold {
			row.Data = nil
		}
		req.Rows = append(req.Rows, row)
	}
	results, err := store.Put(t.Context(), req)
	check(t, err)
	for _, result := range results {
		outcomes += fmt.Sprint(result.Outcome)
	}
	return outcomes
}

func everyRow(t *testing.T, store outbox.Store) []outbox.Row {
	rows, _, err := store.Scan(t.Context(), outbox.ScanRequest{Sink: sinkName, Limit: outbox.MaxBatch})
	check(t, err)
	holds, _, err := store.Scan(t.Context(), outbox.ScanRequest{Sink: sinkName, Limit: outbox.MaxBatch, Holds: true})
	check(t, err)
	return slices.Concat(rows, holds)
}

// describe writes out an outbox, with each row's Accepted standing for its Seq.
func describe(t *testing.T, store outbox.Store, now outbox.Time) (text string) {
	for _, row := range everyRow(t, store) {
		if row.Rank == outbox.Hold {
			row.Due, row.Note = 0, nil
		}
		text += fmt.Sprintf("\n%d %q %q rank %d due %d %q behind %v held %v", row.Accepted, row.Tenant, row.OrderKey, row.Rank, row.Due, row.Note, row.Behind, row.Held)
	}
	req := outbox.ReadRequest{Sink: sinkName, Now: now, MaxBytes: 1 << 20}
	for _, tenant := range testTenants() {
		req.Ranges = append(req.Ranges, outbox.Range{Tenant: tenant, Limit: 3, MaxBytes: 1 << 20}, outbox.Range{Tenant: tenant, Timed: true, Limit: 3, MaxBytes: 1 << 20})
	}
	results, err := store.Read(t.Context(), req)
	check(t, err)
	for _, result := range results {
		text += fmt.Sprint("\nqueue ", result.More, result.NextDue)
		for _, row := range result.Rows {
			text += fmt.Sprint(" ", row.Accepted)
		}
	}
	lanes, _, err := store.Lanes(t.Context(), outbox.LanesRequest{Sink: sinkName, Limit: 9})
	check(t, err)
	return text + fmt.Sprintf("\n%#v", append([]outbox.LaneStats{}, lanes...))
}
