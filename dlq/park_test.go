package dlq_test

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"
	"unicode/utf8"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/dlq/memdlq"
	"github.com/parsec/parsec/retrier"
	"github.com/parsec/parsec/sink"
)

// hookedStore runs before ahead of each Add.
type hookedStore struct {
	dlq.Store
	before func(context.Context, dlq.AddRequest) error
}

func (s hookedStore) Add(ctx context.Context, req dlq.AddRequest) ([]dlq.ID, error) {
	if err := s.before(ctx, req); err != nil {
		return nil, err
	}
	return s.Store.Add(ctx, req)
}

func TestOneBadItemFailsOnlyItsCaller(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		largest := 0
		f := newFixtureOn(t, hookedStore{must(memdlq.New()), func(_ context.Context, req dlq.AddRequest) error {
			time.Sleep(time.Millisecond)
			largest = max(largest, len(req.Records))
			for _, r := range req.Records {
				if r.Error == "5" {
					return dlq.ErrInvalidArgument
				}
			}
			return nil
		}}, dlq.Options{})
		var callers sync.WaitGroup
		for i := range 10 {
			callers.Go(func() {
				if _, err := f.Park(t.Context(), "orders", sink.Message{}, dlq.Failure{Error: fmt.Sprint(i)}); (err != nil) != (i == 5) {
					t.Errorf("caller %d: %v", i, err)
				}
			})
			synctest.Wait()
		}
		callers.Wait()
		equal(t, "largest batch", largest, 9)
		equal(t, "count", f.count(), 9)
	})
}

func TestASilentStoreHangsNoCaller(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixtureOn(t, hookedStore{must(memdlq.New()), func(ctx context.Context, _ dlq.AddRequest) error {
			<-ctx.Done()
			return ctx.Err()
		}}, dlq.Options{})
		start := time.Now()
		var callers sync.WaitGroup
		for range 3 * dlq.MaxBatch {
			callers.Go(func() {
				_, err := f.Park(context.Background(), "orders", sink.Message{}, dlq.Failure{})
				refused(t, err, dlq.ErrOverflow, "did not answer within 10s")
			})
		}
		callers.Wait()
		if took := time.Since(start); took > 20*time.Second {
			t.Errorf("the last caller waited %s", took)
		}
	})
}

func TestLimits(t *testing.T) {
	f := newFixtureOn(t, must(memdlq.New()), dlq.Options{MaxBodyBytes: 10})
	try := func(name string, m sink.Message) error {
		_, err := f.Park(t.Context(), name, m, dlq.Failure{})
		return err
	}
	refused(t, try("orders", sink.Message{Body: make([]byte, 11)}), dlq.ErrInvalidArgument, "limit of 10")
	full := strings.Repeat("s", dlq.MaxMetadataBytes)
	refused(t, try("orders", sink.Message{Subject: full, Headers: map[string]string{"a": ""}}), dlq.ErrInvalidArgument, "256 KiB")
	for _, name := range []string{"", "a b", "a:b", "é", strings.Repeat("a", 129)} {
		refused(t, try(name, sink.Message{}), dlq.ErrInvalidArgument, "1 to 128")
	}

	failure := dlq.Failure{Reason: retrier.Exhausted, Attempts: 50, Error: "\x00\xff" + strings.Repeat("é", 5000)}
	for i := range 50 {
		failure.History = append(failure.History, retrier.Attempt{At: time.Now(), Error: fmt.Sprint(i)})
	}
	item := must(f.Get(t.Context(), must(f.Park(t.Context(), "orders", sink.Message{Subject: full, Body: make([]byte, 10)}, failure))))
	if text := item.LastError; len(text) > 4096 || len(text) < 4090 || !utf8.ValidString(text) || strings.Contains(text, "\x00") {
		t.Errorf("the error is %d bytes: %.20q", len(text), text)
	}
	equal(t, "history", fmt.Sprint(len(item.History), " ", item.History[0].Error, " ", item.History[31].Error), "32 0 49")
	equal(t, "an item at every limit can be imported", must(newFixture(t).Import(t.Context(), strings.NewReader(f.export()), dlq.CopyOptions{})).Imported, 1)
}

func TestCredentialsShowOnlyInExportAndReplay(t *testing.T) {
	var hooked []dlq.Item
	f := newFixtureOn(t, must(memdlq.New()), dlq.Options{OnPark: func(item dlq.Item) {
		hooked = append(hooked, item)
		panic("the hook's own fault")
	}})
	const url = "https://user:hunter2pw@hooks.example/T0/pathsecret?k=querysecret"
	m := sink.Message{Recipient: map[string]string{"url": url}, Headers: map[string]string{"authorization": "Bearer tokensecret", "X-Order": "88"}}
	id := f.parkWith(m, retrier.Exhausted, "Post "+url+": refused tokensecret")
	f.fail(fmt.Errorf("echo: tokensecret at %s", url))
	replayed := must(f.Replay(t.Context(), id))

	shown := must(json.Marshal([]any{
		hooked, replayed, f.audited, must(f.Get(t.Context(), id)), must(f.Lineage(t.Context(), id)),
		must(f.List(t.Context(), "orders", dlq.ListOptions{})), must(f.Causes(t.Context(), "", dlq.Filter{})),
	}))
	for _, secret := range []string{"hunter2pw", "pathsecret", "querysecret", "tokensecret"} {
		equal(t, secret+" shown", bytes.Contains(shown, []byte(secret)), false)
		equal(t, secret+" exported", strings.Contains(f.export(), secret), true)
		equal(t, secret+" searched", must(f.Count(t.Context(), "orders", dlq.Filter{Search: secret})), 0)
		equal(t, secret+" searched as a recipient", must(f.Count(t.Context(), "orders", dlq.Filter{Recipient: secret})), 0)
	}
	equal(t, "the host is searched", must(f.Count(t.Context(), "orders", dlq.Filter{Recipient: "*hooks.example*"})), 2)
	equal(t, "hook calls", len(hooked), 2)
	equal(t, "replayed header", f.sent[0].Headers["authorization"], "Bearer tokensecret")
	equal(t, "the caller's own message", m.Recipient["url"], url)
}

func TestStatsWarnFromEightyPercent(t *testing.T) {
	f := newFixture(t, memdlq.WithCapacity(5))
	warned := func() bool {
		return strings.Contains(strings.Join(must(f.Stats(t.Context())).Warnings, "\n"), "capacity of 5")
	}
	for range 3 {
		f.park("m")
	}
	equal(t, "at 60%", warned(), false)
	f.park("m")
	equal(t, "at 80%", warned(), true)
}
