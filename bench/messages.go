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

var bodyFiller = text(bodyBytes - numberBytes)

// nthBody returns a body that a tally can tell from the others.
func nthBody(i int) []byte {
	body := make([]byte, numberBytes, bodyBytes)
	for digit := numberBytes - 1; digit >= 0; digit, i = digit-1, i/10 {
		body[digit] = byte('0' + i%10)
	}
	return append(body, bodyFiller...)
}

// numbered returns the first n bodies.
func numbered(n int) [][]byte {
	bodies := make([][]byte, n)
	for i := range bodies {
		bodies[i] = nthBody(i)
	}
	return bodies
}

// namesOf returns n names, of which the first is the prefix itself.
func namesOf(prefix string, n int) []string {
	names := []string{prefix}
	for i := 1; i < n; i++ {
		names = append(names, fmt.Sprint(prefix, "-", i))
	}
	return names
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
	// keys, unless zero, says that each message must come after the one that many before it.
	keys  int
	early atomic.Int64
}

// newTally expects n bodies, and gives each the same answer.
func newTally(n int, answer error) *tally {
	return &tally{seen: make([]atomic.Bool, n), all: make(chan struct{}), answer: answer}
}

// numberOf returns a body's number, or -1 if it is not whole.
func numberOf[B string | []byte](body B) int {
	if len(body) == bodyBytes {
		if i, err := strconv.Atoi(string(body[:numberBytes])); err == nil {
			return i
		}
	}
	return -1
}

func (t *tally) handle(body []byte) error { return t.note(numberOf(body)) }

func (t *tally) note(i int) error {
	if i >= 0 && i < len(t.seen) && !t.seen[i].Swap(true) {
		t.whole.Add(1)
		if t.keys > 0 && i >= t.keys && !t.seen[i-t.keys].Load() {
			t.early.Add(1)
		}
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
	expect("messages handled out of order", t.early.Load(), 0)
}

// desk lets one running worker serve one tally after another.
type desk struct {
	atomic.Pointer[tally]
	// keys is that of each tally.
	keys int
}

// admit starts a new tally.
func (d *desk) admit(n int, answer error) *tally {
	t := newTally(n, answer)
	t.keys = d.keys
	d.Store(t)
	return t
}

// receiver is what a worker calls with the number of each body.
type receiver func(ctx context.Context, i int) error

func (d *desk) receive(_ context.Context, i int) error { return d.Load().note(i) }
