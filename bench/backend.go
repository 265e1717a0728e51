package main

import (
	"cmp"
	"log/slog"
	"os"

	"github.com/parsec/parsec"
	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/outbox"
)

// backend is a running server, or what stands for one. Each call gives an empty
// place on it, which is wiped when the scope ends.
type backend func(*scope) place

// place is room for one store, or for one peer.
type place interface {
	// url names the place to Parsec and to the peers.
	url() string
	open(*scope) stores
	// plain gives the storage without Parsec, for this many goroutines.
	plain(s *scope, goroutines int) plain
	// analyze does at once what the server would soon do by itself after a load.
	analyze()
	// bytes is the room that the place takes.
	bytes() int64
}

// plain is a log of bodies, written straight on a store's driver.
type plain interface {
	// write appends the bodies in one round trip and one commit.
	write(bodies [][]byte)
	count() int
}

// plainQueue is a plain log that can also be read.
type plainQueue interface {
	plain
	// newest reads the last n bodies.
	newest(n int, each func(body []byte))
	// take reads up to n of the oldest bodies, deletes them, and says how many.
	take(n int, each func(body []byte)) int
}

type stores struct {
	dlq dlq.Store
	// outbox is for looking at what Parsec has stored.
	outbox outbox.Store
}

// withOutbox opens the outbox beside a store, as Options.DLQURL does.
func withOutbox[S interface {
	dlq.Store
	outbox.Opener
}](s *scope, store S) stores {
	return stores{own(s, store), own(s, must(store.Outbox(s.ctx)))}
}

// start runs Parsec on the stores. Only warnings and errors are shown.
func (st stores) start(s *scope, opts parsec.Options) *parsec.Parsec {
	opts.DLQ, opts.Logger = st.dlq, cmp.Or(opts.Logger, logAt(slog.LevelWarn))
	return own(s, must(parsec.New(s.ctx, opts)))
}

func logAt(level slog.Level) *slog.Logger {
	return slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: level}))
}

// depth counts the items of every sink.
func depth(s *scope, store dlq.Store) (n int) {
	for _, sink := range must(store.Stat(s.ctx, "")).Sinks {
		n += int(sink.Count)
	}
	return n
}

// waiting counts the enqueued messages of every sink.
func (st stores) waiting(s *scope) (n int) {
	for _, sink := range must(st.outbox.Stat(s.ctx)).Sinks {
		n += int(sink.Count)
	}
	return n
}

func (st stores) awaitEmptyOutbox(s *scope) {
	s.await("the outbox to empty", func() bool { return st.waiting(s) == 0 })
}
