package redisdlq_test

import (
	"errors"
	"fmt"
	"sync"
	"testing"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/test/testserver"
)

// Adds to many sinks share calls, and each must still get its own answer.
func TestSharedAddsKeepTheirOwnAnswers(t *testing.T) {
	const sinks, rounds = 24, 20
	url, ctx := testserver.OwnRedis(t).URL, t.Context()
	s, admin := open(t, url), connect(t, url)
	addTo := func(sink, seq int) ([]dlq.ID, error) {
		req := request(1, 8)
		req.Sink, req.Key = fmt.Sprint("sink", sink), dlq.Key{Writer: "writer", Seq: int64(seq)}
		return s.Add(ctx, req)
	}
	broken := func(sink int) bool { return sink%5 == 0 }
	for sink := range sinks {
		_, err := addTo(sink, 1)
		if check(t, err); broken(sink) {
			check(t, admin.Set(ctx, fmt.Sprint("parsec:dlq:sink", sink), "another program's", 0).Err())
		}
	}
	check(t, admin.ScriptFlush(ctx).Err())

	var writers sync.WaitGroup
	for sink := range sinks {
		writers.Go(func() {
			for seq := 2; seq <= rounds; seq++ {
				ids, err := addTo(sink, seq)
				if broken(sink) {
					if !errors.Is(err, dlq.ErrConfigInvalid) {
						t.Errorf("Add to sink %d, whose key has the wrong type = %v, %v", sink, ids, err)
					}
					continue
				}
				if entries, getErr := s.Get(ctx, ids); err != nil || len(entries) != 1 || entries[0].Sink != fmt.Sprint("sink", sink) {
					t.Errorf("Add to sink %d = %v, %v; Get = %v, %v", sink, ids, err, entries, getErr)
				}
			}
		})
	}
	writers.Wait()
	for sink := range sinks {
		if n := admin.XLen(ctx, fmt.Sprint("parsec:dlq:sink", sink)).Val(); !broken(sink) && n != rounds {
			t.Errorf("sink %d has %d entries, want %d", sink, n, rounds)
		}
	}
}
