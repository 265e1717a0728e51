package dlq_test

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/dlq/memdlq"
	"github.com/parsec/parsec/sink"
)

func TestMaxAgeTrimsAQueueThatNothingIsAddedTo(t *testing.T) {
	const day = 24 * time.Hour
	for maxAge, wants := range map[time.Duration][3]string{
		0:        {"1502/0", "1502/0", "1502/0"},
		10 * day: {"1501/1", "1/1501", "0/1502"},
	} {
		synctest.Test(t, func(t *testing.T) {
			q := must(dlq.New(must(memdlq.New(memdlq.WithMaxAge(maxAge))), dlq.Options{}))
			defer q.Close()
			park := func() { must(q.Park(t.Context(), "orders", sink.Message{}, dlq.Failure{Reason: "exhausted"})) }
			after := func(d time.Duration) string {
				time.Sleep(d)
				s := must(q.Stats(t.Context())).Sinks[0]
				return fmt.Sprint(s.Count, "/", s.Trimmed)
			}
			for range 1500 {
				park()
			}
			time.Sleep(5 * day)
			park()
			must(q.Import(t.Context(), strings.NewReader(`{"sink":"orders","at":"1999-01-01","body":"old"}`), dlq.CopyOptions{Merge: true}))

			equal(t, "count/trimmed, after an old item was imported behind young ones", after(5*day-time.Minute), wants[0])
			equal(t, "count/trimmed, once the first are too old", after(3*time.Minute), wants[1])
			equal(t, "count/trimmed, once all are", after(5*day), wants[2])
		})
	}
}

func TestANewQueueShowsNothingPastMaxAge(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := must(memdlq.New(memdlq.WithMaxAge(time.Hour)))
		first := must(dlq.New(store, dlq.Options{}))
		must(first.Park(t.Context(), "orders", sink.Message{}, dlq.Failure{Reason: "exhausted"}))
		equal(t, "Close", first.Close(), nil)
		time.Sleep(2 * time.Hour)
		second := must(dlq.New(store, dlq.Options{}))
		defer second.Close()
		equal(t, "count", must(second.Count(t.Context(), "orders", dlq.Filter{})), 0)
	})
}
