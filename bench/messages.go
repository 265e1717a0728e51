package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/retrier"
	"github.com/parsec/parsec/sink"
)

const (
	// topic names the sink, stream or queue.
	topic     = "orders"
	bodyBytes = 256
	// numberBytes is the length of the number with which each body begins.
	numberBytes = 8
)

var errDeclined = errors.New("503 Service Unavailable")

// text returns random letters, which JSON need not escape and Postgres does not compress.
func text(size int) []byte {
	random := rand.New(rand.NewPCG(1, uint64(size)))
	b := make([]byte, size)
	for i := range b {
		b[i] = byte('a' + random.IntN(26))
	}
	return b
}

// numbered returns n bodies that a tally can tell apart.
func numbered(n int) [][]byte {
	bodies, filler := make([][]byte, n), text(bodyBytes-numberBytes)
	for i := range bodies {
		bodies[i] = append(fmt.Appendf(make([]byte, 0, bodyBytes), "%0*d", numberBytes, i), filler...)
	}
	return bodies
}

// exhausted describes some attempts that all met the same error.
func exhausted(attempts int, cause string) dlq.Failure {
	history := slices.Repeat([]retrier.Attempt{{At: time.Now(), Error: cause}}, attempts)
	return dlq.Failure{Reason: retrier.Exhausted, Attempts: attempts, Error: cause, History: history}
}

// tally is the handler on every side: it notes which numbered bodies arrive.
type tally struct {
	seen   []atomic.Bool
	calls  atomic.Int64
	whole  atomic.Int64
	all    chan struct{}
	answer error
}

// newTally expects n bodies, and gives each the same answer.
func newTally(n int, answer error) *tally {
	return &tally{seen: make([]atomic.Bool, n), all: make(chan struct{}), answer: answer}
}

func (t *tally) handle(body []byte) error {
	return t.note(string(body[:min(len(body), numberBytes)]), len(body))
}

func (t *tally) note(number string, size int) error {
	i, err := strconv.Atoi(number)
	if err == nil && size == bodyBytes && i < len(t.seen) && !t.seen[i].Swap(true) {
		t.whole.Add(1)
	}
	if t.calls.Add(1) == int64(len(t.seen)) {
		close(t.all)
	}
	return t.answer
}

func (t *tally) send(_ context.Context, m sink.Message) error { return t.handle(m.Body) }

// wait returns at the last handler call.
func (t *tally) wait(ctx context.Context) {
	select {
	case <-t.all:
	case <-ctx.Done():
		check(ctx.Err())
	case <-time.After(patience):
		failf("only %d of %d messages were handled within %s", t.calls.Load(), len(t.seen), patience)
	}
}

// verify checks that n messages arrived whole, each once.
func (t *tally) verify(n int) {
	expect("distinct messages handled", t.whole.Load(), n)
	expect("handler calls", t.calls.Load(), n)
}

// desk lets one running worker serve one tally after another.
type desk struct{ atomic.Pointer[tally] }

// admit starts a new tally.
func (d *desk) admit(n int, answer error) *tally {
	t := newTally(n, answer)
	d.Store(t)
	return t
}
