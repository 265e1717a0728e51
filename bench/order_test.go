package main

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/parsec/parsec"
	"github.com/parsec/parsec/sink"
)

// alternate gives two sites turns at delivering the same backlog, and reports the first's median beside the second's.
func alternate(b *testing.B, measured, base *site, ours, theirs func(int) sink.Message) {
	n := scaled(40_000)
	var speeds [2][]float64
	for range 3 {
		for i, st := range []*site{measured, base} {
			producer := st.process(parsec.SinkOptions{}, false)
			enqueueMany(st.scope, producer, n, []func(int) sink.Message{ours, theirs}[i])
			check(producer.Close())
			speeds[i] = append(speeds[i], st.drain(n))
		}
	}
	reportRatio(b, median(speeds[0]), median(speeds[1]))
}

// BenchmarkOrder compares ordered delivery with unordered, and times messages
// beside a million of the same tenant that cannot be sent yet.
func BenchmarkOrder(b *testing.B) {
	on(b, durableStores(), func(b *testing.B, _ *scope, server backend) {
		plain := ofTenants("t", 1)
		sub(b, "1000-keys", func(b *testing.B, s *scope) {
			keyed := func(i int) sink.Message { return sink.Message{Tenant: "t0", OrderKey: fmt.Sprint(i % 1000)} }
			alternate(b, newSite(s, server), newSite(s, server), keyed, plain)
		})
		sub(b, "beside-one-key", func(b *testing.B, s *scope) {
			st := newSite(s, server)
			st.set(func(_ context.Context, m sink.Message) error {
				return map[bool]error{true: errRefused}[m.OrderKey != ""]
			})
			enqueueMany(s, st.process(parsec.SinkOptions{}, false), scaled(million), func(int) sink.Message { return sink.Message{Tenant: "t0", OrderKey: "k"} })
			alternate(b, st, newSite(s, server), plain, plain)
		})
		sub(b, "beside-scheduled", func(b *testing.B, s *scope) {
			st := newSite(s, server)
			enqueueMany(s, st.process(parsec.SinkOptions{}, false), scaled(million), plain, parsec.After(24*time.Hour))
			alternate(b, st, newSite(s, server), plain, plain)

			p, n := st.worker(), scaled(200)
			for i := range n {
				m, at := timed("t0"), time.Now().Add(time.Second+time.Duration(i)*10*time.Millisecond)
				m.Subject = at.Format(time.RFC3339Nano)
				must(p.Enqueue(s.ctx, topic, m, parsec.At(at)))
			}
			reportP99(b, "late", st.takeDelays(n))
		})
	})
}

// BenchmarkTransactions times EnqueueTx, and delivery while another session keeps a transaction open.
func BenchmarkTransactions(b *testing.B) {
	on(b, fourStores()[3:], func(b *testing.B, _ *scope, server backend) {
		const connections = 16
		sub(b, "enqueue", func(b *testing.B, s *scope) {
			st := newSite(s, server)
			p, pool, body := st.process(parsec.SinkOptions{}, false), dialPostgres(s, st.at.url(), connections), text(bodyBytes)
			must(pool.Exec(s.ctx, "CREATE TABLE orders (id bigserial PRIMARY KEY, total int); CREATE TABLE plain (id bigserial PRIMARY KEY, body bytea)"))
			withOrder := func(second func(pgx.Tx)) load {
				return load{calls: scaled(6400), goroutines: connections, op: func(i int) {
					check(pgx.BeginFunc(s.ctx, pool, func(tx pgx.Tx) error {
						must(tx.Exec(s.ctx, "INSERT INTO orders (total) VALUES ($1)", i))
						second(tx)
						return nil
					}))
				}}
			}
			compare(b,
				withOrder(func(tx pgx.Tx) { must(p.EnqueueTx(s.ctx, tx, topic, sink.Message{Body: body})) }),
				withOrder(func(tx pgx.Tx) { must(tx.Exec(s.ctx, "INSERT INTO plain (body) VALUES ($1)", body)) }))
			expect("messages", must(p.Status(s.ctx)).Sinks[0].OutboxCount, rounds*scaled(6400))
		})
		sub(b, "commit-to-send", func(b *testing.B, s *scope) {
			st := newSite(s, server)
			p, pool := st.worker(), dialPostgres(s, st.at.url(), 1)
			var delays []time.Duration
			for i := range scaled(200) {
				time.Sleep(time.Duration(i%100) * time.Millisecond) // so that commits fall anywhere between two polls
				check(pgx.BeginFunc(s.ctx, pool, func(tx pgx.Tx) error {
					must(p.EnqueueTx(s.ctx, tx, topic, timed("t")))
					return nil
				}))
				delays = append(delays, st.takeDelays(1)...)
			}
			reportP99(b, "delay", delays)
		})
		sub(b, "left-open", func(b *testing.B, s *scope) {
			st := newSite(s, server)
			p := st.worker()
			speedOver := func(d time.Duration) float64 {
				before, began := st.delivered.Load(), time.Now()
				for sent := before; time.Since(began).Seconds() < d.Seconds()**scale; sent += 1000 {
					enqueueMany(s, p, 1000, ofTenants("t", 100))
					s.await("delivery", func() bool { return st.delivered.Load() >= sent-4000 })
				}
				speed := float64(st.delivered.Load()-before) / time.Since(began).Seconds()
				st.awaitEmptyOutbox(s)
				return speed
			}
			usual := speedOver(8 * time.Second)
			tx := must(dialPostgres(s, st.at.url(), 1).BeginTx(s.ctx, pgx.TxOptions{IsoLevel: pgx.RepeatableRead}))
			s.Cleanup(func() { _ = tx.Rollback(context.WithoutCancel(s.ctx)) })
			must(tx.Exec(s.ctx, "SELECT pg_current_xact_id()"))
			speedOver(time.Minute)
			reportRatio(b, speedOver(8*time.Second), usual)
		})
	})
}
