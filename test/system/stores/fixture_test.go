package stores_test

import (
	"crypto/rand"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/parsec/parsec/dlq"
)

const sinkName = "orders"

func unique() string { return "t" + strings.ToLower(rand.Text()[:12]) }

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err, code error, words string) {
	t.Helper()
	if !errors.Is(err, code) || !strings.Contains(err.Error(), words) || strings.Contains(err.Error(), "\n") {
		t.Fatalf("got the error %v; want %v with %q, on one line", err, code, words)
	}
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

// request is a new writer's first Add, of n records.
func request(n int) dlq.AddRequest {
	record := dlq.Record{At: time.Now().UTC().Truncate(time.Microsecond), Attempts: 5, Reason: "exhausted", Error: "503", Data: []byte("body")}
	return dlq.AddRequest{Sink: sinkName, Key: dlq.Key{Writer: unique(), Seq: 1}, Records: slices.Repeat([]dlq.Record{record}, n)}
}

func add(t *testing.T, s dlq.Store, req dlq.AddRequest) []dlq.ID {
	t.Helper()
	ids, err := s.Add(t.Context(), req)
	check(t, err)
	return ids
}

// wantLog checks that the sink has just these records, by Scan and by Get.
func wantLog(t *testing.T, s dlq.Store, want ...dlq.ID) {
	t.Helper()
	entries, err := s.Get(t.Context(), want)
	check(t, err)
	records, _, err := s.Scan(t.Context(), dlq.ScanRequest{Sink: sinkName, Limit: dlq.MaxBatch, MaxBytes: 1 << 20})
	check(t, err)
	if !slices.EqualFunc(records, want, func(r dlq.Record, id dlq.ID) bool { return r.ID == id }) || len(entries) != len(want) {
		t.Fatalf("Scan found %d records and Get %d; want %v", len(records), len(entries), want)
	}
}
