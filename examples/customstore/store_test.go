//go:build unix

package customstore

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/parsec/parsec/conformance"
	"github.com/parsec/parsec/dlq"
)

func TestConformance(t *testing.T) {
	conformance.Run(t, conformance.Harness{
		New: func(t testing.TB, retention dlq.Retention) conformance.Storage {
			path := filepath.Join(t.TempDir(), "dlq.journal")
			return conformance.Storage{
				Open: func(context.Context) (dlq.Store, error) { return Open(path, retention) },
				// The file admits one opener, so a second user shares the first's store.
				Join: func(_ context.Context, first dlq.Store) (dlq.Store, error) { return first, nil },
			}
		},
	})
}

// The suite cannot reach into storage, so what a crash leaves is tested here.
func TestLineCutShortByACrashIsDropped(t *testing.T) {
	path := filepath.Join(t.TempDir(), "dlq.journal")
	for seq := range int64(3) {
		store, err := Open(path, dlq.Retention{})
		must(t, err)
		_, err = store.Add(t.Context(), dlq.AddRequest{Sink: "orders", Key: dlq.Key{Writer: "w", Seq: seq + 1}, Records: make([]dlq.Record, 1)})
		must(t, err)
		stats, err := store.Stat(t.Context(), "orders")
		must(t, err)
		if got := stats.Sinks[0].Count; got != seq+1 {
			t.Fatalf("Count is %d, want %d", got, seq+1)
		}
		_, err = store.journal.file.WriteAt([]byte(`{"At":"20`), store.journal.size)
		must(t, errors.Join(err, store.Close()))
	}
}

func TestRefusesAFileThatItCannotUse(t *testing.T) {
	path := filepath.Join(t.TempDir(), "dlq.journal")
	wantRefusal := func(cause string) {
		t.Helper()
		if _, err := Open(path, dlq.Retention{}); !errors.Is(err, dlq.ErrConfigInvalid) || !strings.Contains(err.Error(), cause) {
			t.Fatalf("Open returned %v, want a refusal with %q", err, cause)
		}
	}
	store, err := Open(path, dlq.Retention{})
	must(t, err)
	wantRefusal("another store has it open")
	must(t, store.Close())

	for content, cause := range map[string]string{"notes": "other kind", "notes\n": "other kind", header + "X\n{\n": "line 2"} {
		must(t, os.WriteFile(path, []byte(content), 0o600))
		wantRefusal(cause)
		if after, err := os.ReadFile(path); err != nil || string(after) != content {
			t.Fatalf("the file now holds %q (%v), want %q", after, err, content)
		}
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
