//go:build linux

package main

import (
	"errors"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/parsec/parsec"
	"github.com/parsec/parsec/internal/work"
	"github.com/parsec/parsec/sink"
	"github.com/parsec/parsec/test/system/rig"
)

const transactName = "transact"

// shop is an application that enqueues in its own transactions. Each message has
// a row in its table, which shows in the end whether the transaction committed.
type shop struct {
	pool   *pgxpool.Pool
	sender *parsec.Parsec

	mu           sync.Mutex
	transactions int
	offered      []sink.Message
}

// openShop must follow the upgrade, since it would bring the store to the new format.
func (s *site) openShop() {
	pool, err := pgxpool.New(s.Context(), s.postgres.URL)
	rig.Must(s, err)
	s.Cleanup(pool.Close)
	_, err = pool.Exec(s.Context(), "CREATE TABLE orders (message_id text PRIMARY KEY)")
	rig.Must(s, err)
	s.shop = &shop{pool: pool, sender: s.openStore(s.store(liveStore), transactName)}
	s.Cleanup(func() { _ = s.shop.sender.Close() })
}

var errChangedMind = errors.New("the shop rolls back")

// transact enqueues from Go and from SQL in turn. One transaction in three stays
// open while the servers poll, and one in five rolls back.
func (s *site) transact(_ *rig.Server, b batch) []sink.Message {
	s.shop.mu.Lock()
	s.shop.transactions++
	turn := s.shop.transactions
	s.shop.offered = append(s.shop.offered, b.messages...)
	s.shop.mu.Unlock()

	ctx := s.Context()
	enqueue := func(tx pgx.Tx, m sink.Message) (err error) {
		if turn%2 == 0 {
			_, err = s.shop.sender.EnqueueTx(ctx, tx, b.sink, m)
			return err
		}
		_, err = tx.Exec(ctx, "SELECT "+liveStore+"_outbox.enqueue_bytes($1, $2, tenant => $3, order_key => $4, message_id => $5, subject => $6, recipient => $7, headers => $8)",
			b.sink, m.Body, m.Tenant, m.OrderKey, m.ID, m.Subject, m.Recipient, m.Headers)
		return err
	}
	if pgx.BeginFunc(ctx, s.shop.pool, func(tx pgx.Tx) error {
		for _, m := range b.messages {
			if _, err := tx.Exec(ctx, "INSERT INTO orders VALUES ($1)", m.ID); err != nil {
				return err
			}
			if err := enqueue(tx, m); err != nil {
				return err
			}
		}
		if turn%3 == 0 {
			work.Sleep(ctx, 300*time.Millisecond)
		}
		if turn%5 == 0 {
			return errChangedMind
		}
		return nil
	}) != nil {
		return nil
	}
	return b.messages
}

// settleTransactions tells the history which committed, even where a fault took the answer.
func (s *site) settleTransactions() {
	committed := map[string]bool{}
	rig.Await(s, "the shop's orders", func() bool {
		var id string
		rows, _ := s.shop.pool.Query(s.Context(), "SELECT message_id FROM orders")
		_, err := pgx.ForEachRow(rows, []any{&id}, func() error { committed[id] = true; return nil })
		return err == nil
	})
	for _, m := range s.shop.offered {
		if committed[m.ID] {
			s.history.Accept(m)
		} else {
			s.history.RolledBack(m.ID)
		}
	}
}
