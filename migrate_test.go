package parsec_test

import (
	"crypto/rand"
	"fmt"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/parsec/parsec"
	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/sink"
	"github.com/parsec/parsec/test/testserver"
)

// withoutIDs is all that p holds, with each id replaced by its order of appearance.
func withoutIDs(t *testing.T, p *parsec.Parsec) string {
	t.Helper()
	var out strings.Builder
	for _, q := range []queue{p.DLQ(), p.Outbox()} {
		var export strings.Builder
		must(q.Export(t.Context(), &export, "", dlq.Filter{}))
		numbers := map[string]int{}
		fmt.Fprintln(&out, regexp.MustCompile(`"\d{10,}-\d+"`).ReplaceAllStringFunc(export.String(), func(id string) string {
			if numbers[id] == 0 {
				numbers[id] = len(numbers) + 1
			}
			return fmt.Sprint(numbers[id])
		}))
	}
	return out.String()
}

func withOption(url, name, value string) string {
	if strings.Contains(url, "?") {
		return url + "&" + name + "=" + value
	}
	return url + "?" + name + "=" + value
}

func TestMigrateThroughEveryBackend(t *testing.T) {
	const raw = "\x00\xff"
	m := sink.Message{ID: raw, Subject: raw, Body: []byte(raw), Recipient: map[string]string{raw: raw}, Headers: map[string]string{"Authorization": raw}}
	from := open(t, parsec.Options{NoWorkers: true}, newReceiver("orders", sink.Terminal(errDown)))
	id := must(from.PublishOrSink(t.Context(), "orders", m)).ItemID
	must(from.DLQ().Replay(t.Context(), id))
	must(from.DLQ().Discard(t.Context(), must(from.DLQ().Replay(t.Context(), id)).NewID))
	must(from.Enqueue(t.Context(), "orders", m))
	want := withoutIDs(t, from)

	unique := "t" + strings.ToLower(rand.Text())
	for _, next := range []struct{ backend, url string }{
		{"bolt", "bolt:" + filepath.Join(t.TempDir(), "dlq.db")},
		{"redis", withOption(testserver.Redis(t).URL, "prefix", unique)},
		{"postgres", withOption(testserver.Postgres(t).URL, "schema", unique)},
		{"memory", "memory:"},
	} {
		to := open(t, parsec.Options{DLQURL: next.url, NoWorkers: true})
		equal(t, "dlq_backend", must(to.Status(t.Context())).DLQBackend, next.backend)
		equal(t, next.backend, must(to.MigrateFrom(t.Context(), from, dlq.CopyOptions{})),
			parsec.Migrated{DLQ: dlq.Copied{Total: 2, Imported: 2}, Outbox: dlq.Copied{Total: 1, Imported: 1}})
		equal(t, next.backend+" again", must(to.MigrateFrom(t.Context(), from, dlq.CopyOptions{})),
			parsec.Migrated{DLQ: dlq.Copied{Total: 2, Skipped: 2}, Outbox: dlq.Copied{Total: 1, Skipped: 1}})
		equal(t, next.backend, withoutIDs(t, to), want)
		from = to
	}

	occupied := open(t, parsec.Options{NoWorkers: true})
	must(occupied.DLQ().Park(t.Context(), "other", m, dlq.Failure{}))
	before := withoutIDs(t, occupied)
	_, err := occupied.MigrateFrom(t.Context(), from, dlq.CopyOptions{})
	refused(t, err, parsec.ErrInvalidArgument, "1 other items")
	equal(t, "after a refusal", withoutIDs(t, occupied), before)
}
