package formats_test

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/parsec/parsec"
	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/sink"
)

func TestEveryFormatOpensWhole(t *testing.T) {
	if *write != "" {
		writeFolder(t, filepath.Join("testdata", *write))
	}
	for _, folder := range must(os.ReadDir("testdata")) {
		read := func(name string) []byte { return must(os.ReadFile(filepath.Join("testdata", folder.Name(), name))) }
		for _, b := range backends {
			t.Run(folder.Name()+"/"+b.name, func(t *testing.T) {
				t.Parallel()
				url := b.empty(t)
				b.restore(t, url, read(b.file))
				p := open(t, url, true, nil)
				hasFields(t, export(t, p.DLQ()), read(b.name+"-dlq.jsonl"))
				if folder.Name() == "format1" {
					check(t, p.Close())
					p = open(t, url, true, nil) // which must not move anything again
					hasFields(t, export(t, p.Outbox()), read(b.name+"-outbox.jsonl"), "id")
					stillWorks(t, p)
					check(t, p.Close())
					delivers(t, url, `["\x00\xff é" "never tried"]`)
					return
				}
				// A copy of a store is another DLQ, in which a worker has yet to find the dead letter that holds a key.
				hasFields(t, export(t, p.Outbox()), read(b.name+"-outbox.jsonl"), "state", "held_by")
				hasFields(t, sharedState(t, p), read(b.name+"-state.jsonl"))
				stillWorks(t, p)
				must(p.DLQ().ReplayAll(t.Context(), dlq.Bulk{Sink: "hooks", All: true}))
				must(p.Resume(t.Context(), "hooks", "paused"))
				must(p.Outbox().SendNow(t.Context(), []string{"retried", "scheduled"}))
				// The fixture's unique ids run out in 2036.
				if res := must(p.Enqueue(t.Context(), "hooks", sink.Message{ID: "delivered"})); time.Now().Year() < 2036 && res.Outcome != dlq.Duplicate {
					t.Errorf("a repeat within unique_for was %s", res.Outcome)
				}
				check(t, p.Close())
				delivers(t, url, `["behind" "held" "paused" "retried" "scheduled"]`)
			})
		}
		t.Run(folder.Name()+"/export", func(t *testing.T) {
			p, lines := open(t, "memory:", false, nil), read("bolt-dlq.jsonl")
			must(p.DLQ().Import(t.Context(), bytes.NewReader(lines), dlq.CopyOptions{}))
			hasFields(t, export(t, p.DLQ()), lines, "id", "replay_of")
			stillWorks(t, p)

			// Waiting messages come in as dead letters, which a replay sends.
			p, lines = open(t, "memory:", false, nil), read("bolt-outbox.jsonl")
			must(p.DLQ().Import(t.Context(), bytes.NewReader(lines), dlq.CopyOptions{}))
			hasFields(t, export(t, p.DLQ()), lines, "id", "reason", "state", "next_attempt_at", "held_by")
		})
	}
}

// delivers works the outbox until it is empty, and compares the bodies that were sent.
func delivers(t *testing.T, url, want string) {
	t.Helper()
	var mu sync.Mutex
	var bodies []string
	p := start(t, parsec.Options{DLQURL: url}, func(_ context.Context, m sink.Message) error {
		mu.Lock()
		defer mu.Unlock()
		bodies = append(bodies, string(m.Body))
		return nil
	})
	await(t, "an empty outbox", func() bool { return len(export(t, p.Outbox())) == 0 })
	check(t, p.Close())
	if slices.Sort(bodies); fmt.Sprintf("%q", bodies) != want {
		t.Errorf("the outbox sent %q, want %s", bodies, want)
	}
}

// hasFields checks that each line of got has the fields of want's. It may have more.
func hasFields(t *testing.T, got, want []byte, except ...string) {
	t.Helper()
	gotLines, wantLines := bytes.Split(bytes.TrimSpace(got), []byte("\n")), bytes.Split(bytes.TrimSpace(want), []byte("\n"))
	if len(gotLines) != len(wantLines) {
		t.Fatalf("got %d items, want %d", len(gotLines), len(wantLines))
	}
	for i := range wantLines {
		var gotItem, wantItem map[string]json.RawMessage
		check(t, json.Unmarshal(gotLines[i], &gotItem))
		check(t, json.Unmarshal(wantLines[i], &wantItem))
		for _, name := range except {
			delete(wantItem, name)
		}
		for name, value := range wantItem {
			if !reflect.DeepEqual(gotItem[name], value) {
				t.Errorf("item %d, %s: got %.80s, want %.80s", i+1, name, gotItem[name], value)
			}
		}
	}
}

// stillWorks checks that the lineages and their notes came along, and that the store takes writes.
func stillWorks(t *testing.T, p *parsec.Parsec) {
	t.Helper()
	must(p.DLQ().Park(t.Context(), "orders", sink.Message{}, dlq.Failure{Reason: "exhausted"}))
	got := must(p.DLQ().ReplayAll(t.Context(), dlq.Bulk{Sink: "orders", All: true}))
	left := must(p.DLQ().Count(t.Context(), "orders", dlq.Filter{}))
	if got.Delivered != 2 || got.Skipped != 1 || left != 1 {
		t.Errorf("replaying all gave %+v and left %d, want 2 delivered and the one with a discarded entry left", got, left)
	}
}
