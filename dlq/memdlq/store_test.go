package memdlq

import (
	"context"
	"errors"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/parsec/parsec/conformance"
	"github.com/parsec/parsec/dlq"
)

// harness stands in for reopening with further handles on the same data.
func harness() conformance.Harness {
	return conformance.Harness{New: func(_ testing.TB, retention dlq.Retention) conformance.Storage {
		shared := newData("memory:")
		return conformance.Storage{Open: func(context.Context) (dlq.Store, error) {
			s, err := New(WithCapacity(retention.Capacity), WithMaxLen(retention.MaxLen))
			if err == nil {
				s.data.Store(shared)
			}
			return s, err
		}}
	}}
}

func TestConformance(t *testing.T) { conformance.Run(t, harness()) }

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func add(s *Store, writer string, records []dlq.Record) []dlq.ID {
	return must(s.Add(context.Background(), dlq.AddRequest{Sink: "s", Key: dlq.Key{Writer: writer, Seq: 1}, Records: records}))
}

func TestRetentionFromURLAndInOutbox(t *testing.T) {
	standard := dlq.Retention{Capacity: dlq.DefaultCapacity}
	for _, c := range []struct {
		url          string
		opts         []Option
		want, outbox dlq.Retention
	}{
		{"memory:", nil, standard, standard},
		{"MEMORY://", nil, standard, standard},
		{"memory:?capacity=5", nil, dlq.Retention{Capacity: 5}, dlq.Retention{Capacity: 5}},
		{"memory:?max_len=5", nil, dlq.Retention{MaxLen: 5}, standard},
		{"memory:?max_age=30d", nil, dlq.Retention{Capacity: dlq.DefaultCapacity, MaxAge: 720 * time.Hour}, standard},
		{"memory:?capacity=5", []Option{WithMaxAge(time.Hour)}, dlq.Retention{Capacity: 5, MaxAge: time.Hour}, dlq.Retention{Capacity: 5}},
		{"memory:", []Option{WithCapacity(0)}, dlq.Retention{}, dlq.Retention{}},
	} {
		s := must(OpenURL(t.Context(), c.url, c.opts...))
		got, outbox := must(s.Stat(t.Context(), "")), must(must(s.Outbox(t.Context())).Stat(t.Context()))
		if got.Retention != c.want || outbox.Capacity != c.outbox.Capacity || got.Identity == outbox.Identity {
			t.Errorf("%s: store %+v, outbox %+v", c.url, got, outbox)
		}
	}
	for _, url := range []string{"", "memory", "memory:x", "bolt:", "memory:?size=1", "memory:?capacity=0", "memory:?capacity=1&max_len=1", "memory:?%",
		"memory:?max_age=0", "memory:?max_age=30", "memory:?max_age=6M", "memory:?max_age=-1h", "memory:?max_age=", "memory:?max_age=1d&max_age=2d"} {
		if _, err := OpenURL(t.Context(), url); !errors.Is(err, dlq.ErrConfigInvalid) {
			t.Errorf("%q: %v", url, err)
		}
	}
}

func TestTrimmingAndRemovalLeaveNothing(t *testing.T) {
	s := must(New(WithMaxLen(600)))
	ids := add(s, "a", make([]dlq.Record, 300))
	later := make([]dlq.Record, len(ids))
	for i, id := range ids {
		later[i].Lineage = id
	}
	add(s, "b", later)
	must(s.Lease(t.Context(), dlq.LeaseRequest{Sink: "s", Holder: "h", TTL: time.Hour, IDs: ids}))
	add(s, "c", make([]dlq.Record, 450)) // trims every first record, and half of the later ones
	rest, _, _ := s.Scan(t.Context(), dlq.ScanRequest{Sink: "s", Limit: 1000, MaxBytes: 1})
	var roots []dlq.ID
	for _, r := range rest {
		roots = append(roots, r.Root())
	}
	if err := s.Remove(t.Context(), dlq.RemoveRequest{Sink: "s", Lineages: roots}); err != nil {
		t.Fatal(err)
	}
	if q := s.data.Load().byName["s"]; len(q.log.chunks)+len(q.later)+len(q.leases) != 0 {
		t.Errorf("left behind: %+v", q)
	}
}

func TestWritersAreForgotten(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := must(New())
		for minute := range 100 {
			add(s, strconv.Itoa(minute), make([]dlq.Record, 1))
			if n := len(s.data.Load().writers); n <= min(minute, 10) || n > 22 {
				t.Fatalf("after %d minutes of one writer a minute, %d writers", minute, n)
			}
			time.Sleep(time.Minute)
		}
	})
}

func FuzzOpenURL(f *testing.F) {
	f.Add("memory:?capacity=5")
	f.Add("memory://?max_len=1&x=%zz")
	f.Fuzz(func(t *testing.T, url string) {
		s, err := OpenURL(t.Context(), url)
		if err != nil {
			if !errors.Is(err, dlq.ErrConfigInvalid) {
				t.Fatal(err)
			}
		} else if r := s.config.retention(); (r.Capacity > 0) == (r.MaxLen > 0) {
			t.Fatalf("%q gives %+v, and not exactly one bound", url, r)
		}
	})
}
