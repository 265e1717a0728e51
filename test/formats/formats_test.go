package formats_test

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"reflect"
	"testing"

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
				hasFields(t, export(t, p.Outbox()), read(b.name+"-outbox.jsonl"))
				stillWorks(t, p)

				worker := p.Outbox().Worker("orders")
				defer worker.Close()
				if jobs := must(worker.Take(10)); len(jobs) != 2 || jobs[0].Item.Attempts+jobs[1].Item.Attempts != 1 {
					t.Errorf("the outbox gave %d jobs, want two with one attempt between them", len(jobs))
				}
			})
		}
		t.Run(folder.Name()+"/export", func(t *testing.T) {
			p, lines := open(t, "memory:", false, nil), read("bolt-dlq.jsonl")
			must(p.DLQ().Import(t.Context(), bytes.NewReader(lines), dlq.CopyOptions{}))
			hasFields(t, export(t, p.DLQ()), lines, "id", "replay_of")
			stillWorks(t, p)
		})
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
