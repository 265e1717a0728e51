package pgdlq_test

import (
	"strconv"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/parsec/parsec/dlq/pgdlq"
	"github.com/parsec/parsec/outbox"
	"github.com/parsec/parsec/test/testserver"
)

// BenchmarkOutbox puts 4,000 messages, and then reads and removes them, on one
// durable server. With -benchtime=1m, the last case shows what a transaction that
// stays open for that long costs.
func BenchmarkOutbox(b *testing.B) {
	const round = 4000
	db := connect(b, testserver.OwnPostgres(b).URL)
	for _, c := range []struct {
		name          string
		tenants, keys int
		openTx        bool
	}{{"plain", 1, 0, false}, {"keys=1000", 1, 1000, false}, {"tenants=100000", 100_000, 0, false}, {"open transaction", 1, 0, true}} {
		b.Run(c.name, func(b *testing.B) {
			box := openBox(b, open(b, db.url, db.schema(b)))
			if c.openTx {
				tx, err := db.pool.Begin(b.Context())
				check(b, err)
				defer func() { check(b, tx.Rollback(b.Context())) }()
				_, err = tx.Exec(b.Context(), "SELECT pg_current_xact_id()")
				check(b, err)
			}
			var putting, delivering time.Duration
			sent := 0
			for b.Loop() {
				rows := messages(round, func(i int) outbox.NewRow {
					row := message(strconv.Itoa((sent+i)%c.tenants), "")
					if c.keys > 0 {
						row.OrderKey = strconv.Itoa(i % c.keys)
					}
					return row
				})
				start := time.Now()
				for i := 0; i < round; i += outbox.MaxBatch {
					box.put(rows[i : i+outbox.MaxBatch]...)
				}
				putting += time.Since(start)
				start = time.Now()
				for left := round; left > 0; {
					limit, queues := 256, []queue{{tenant: "0", timed: c.keys > 0 && left <= round-c.keys}}
					if c.tenants > 1 {
						limit, queues = 1, nil
						for _, row := range rows[round-left:][:250] {
							queues = append(queues, queue{tenant: row.Tenant})
						}
					}
					taken := box.take(limit, queues...)
					if len(taken) == 0 {
						b.Fatalf("%d messages cannot be read", left)
					}
					box.remove(taken)
					left -= len(taken)
				}
				delivering += time.Since(start)
				sent += round
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(float64(sent)/putting.Seconds(), "puts/s")
			b.ReportMetric(float64(sent)/delivering.Seconds(), "deliveries/s")
		})
	}
}

// BenchmarkAddTx compares, from 16 connections, a transaction that stores an
// order and calls AddTx with one that has a plain INSERT in its place. A ratio
// above 1 means that AddTx is faster.
func BenchmarkAddTx(b *testing.B) {
	const connections, turn = 16, 400
	db := connect(b, testserver.OwnPostgres(b).URL+"&pool_max_conns=16")
	schema := db.schema(b)
	box := openBox(b, open(b, db.url, schema))
	db.exec(b, "CREATE TABLE "+schema+".orders (id bigserial PRIMARY KEY, total integer); CREATE TABLE "+schema+".plain (id bigserial PRIMARY KEY, sink text, body bytea)")
	a := arrival(string(make([]byte, 300)))
	run := func(add func(pgx.Tx) error) time.Duration {
		return timed(b, connections, turn, func() error {
			return pgx.BeginFunc(b.Context(), db.pool, func(tx pgx.Tx) error {
				if _, err := tx.Exec(b.Context(), "INSERT INTO "+schema+".orders VALUES (DEFAULT, $1)", 1); err != nil {
					return err
				}
				return add(tx)
			})
		})
	}
	addTx := func(tx pgx.Tx) error { return box.Store.(pgdlq.TxOutbox).AddTx(b.Context(), tx, a) }
	insert := func(tx pgx.Tx) error {
		_, err := tx.Exec(b.Context(), "INSERT INTO "+schema+".plain VALUES (DEFAULT, $1, $2)", a.Sink, a.Data)
		return err
	}
	run(addTx)
	run(insert)
	var ours, plain time.Duration
	for b.Loop() {
		ours += run(addTx)
		plain += run(insert)
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(plain.Seconds()/ours.Seconds(), "ratio")
}
