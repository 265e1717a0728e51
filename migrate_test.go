package parsec_test

import (
	"context"
	"crypto/rand"
	"fmt"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/parsec/parsec"
	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/dlq/memdlq"
	"github.com/parsec/parsec/sink"
	"github.com/parsec/parsec/test/testserver"
)

func backupOf(t testing.TB, p *parsec.Parsec) string {
	t.Helper()
	var out strings.Builder
	must(p.Backup(t.Context(), &out, parsec.BackupOptions{}))
	return out.String()
}

// withoutIDs is all that p holds, with each id replaced by its order of appearance.
func withoutIDs(t *testing.T, p *parsec.Parsec) string {
	t.Helper()
	numbers := map[string]int{}
	return regexp.MustCompile(`"\d{10,}-\d+"`).ReplaceAllStringFunc(backupLines(t, p), func(id string) string {
		if numbers[id] == 0 {
			numbers[id] = len(numbers) + 1
		}
		return fmt.Sprint(numbers[id])
	})
}

func withOption(url, name, value string) string {
	if strings.Contains(url, "?") {
		return url + "&" + name + "=" + value
	}
	return url + "?" + name + "=" + value
}

// everyKind is what storeOfEveryKind holds.
var everyKind = parsec.BackupContents{DLQ: 3, Outbox: 7, HeldKeys: 1, Pauses: 2, Receipts: 1}

// storeOfEveryKind fills a store with one of each thing that a copy
// must keep. It runs in a bubble. Its waiting messages are:
//
//	held-2, held-3   behind the dead letter held-1
//	replayed-1       back from the DLQ, so ahead of the older replayed-2
//	failing          with attempts made, and a retry due
//	later            due in a day
//	paused           of a paused tenant, and not UTF-8
func storeOfEveryKind(t *testing.T, store *memdlq.Store) {
	t.Helper()
	const raw = "\x00\xff"
	ctx, r := t.Context(), newReceiver("orders", nil)
	r.answer = func(_ context.Context, m sink.Message) error {
		return map[string]error{"held-1": sink.Terminal(errDown), "replayed-1": sink.Terminal(errDown), "parked": sink.Terminal(errDown), "failing": errDown}[m.ID]
	}
	p := open(t, parsec.Options{DLQ: store}, r, newReceiver("mail", nil))
	id := must(p.PublishOrSink(ctx, "orders", sink.Message{ID: "parked", Body: []byte(raw)})).ItemID
	must(p.DLQ().Replay(ctx, id))
	must(p.DLQ().Discard(ctx, must(p.DLQ().Replay(ctx, id)).NewID))
	must(p.Pause(ctx, "mail", ""))
	must(p.Pause(ctx, "orders", "asleep"))
	must(p.EnqueueMany(ctx, "orders", []sink.Message{
		{ID: "held-1", Tenant: "a", OrderKey: "held"}, {ID: "held-2", Tenant: "a", OrderKey: "held"}, {ID: "held-3", Tenant: "a", OrderKey: "held"},
		{ID: "replayed-1", OrderKey: "replayed"}, {ID: "replayed-2", OrderKey: "replayed"},
		{ID: "failing", Recipient: map[string]string{"url": "https://shop.example.com/hook"}}, {ID: "done" + raw, Tenant: "b"},
		{ID: "paused", Tenant: "asleep", Subject: raw, Body: []byte(raw), Recipient: map[string]string{raw: raw}, Headers: map[string]string{"Authorization": raw}},
	}))
	must(p.Enqueue(ctx, "orders", sink.Message{ID: "later"}, parsec.After(24*time.Hour)))
	time.Sleep(time.Minute)
	_ = p.Close()

	p = open(t, parsec.Options{DLQ: store, NoWorkers: true}, r)
	must(p.DLQ().ReplayAsync(ctx, deadLetter(t, p, "replayed-1"), nil))
	time.Sleep(time.Second) // for its hold to be released
	_ = p.Close()
}

func deadLetter(t *testing.T, p *parsec.Parsec, messageID string) string {
	t.Helper()
	for _, item := range items(t, p.DLQ()) {
		if item.Message.ID == messageID {
			return item.ID
		}
	}
	t.Fatalf("the DLQ has no message %q", messageID)
	return ""
}

func sourceOfEveryKind(t *testing.T) *parsec.Parsec {
	t.Helper()
	store := must(memdlq.New())
	storeOfEveryKind(t, store)
	return open(t, parsec.Options{DLQ: store, NoWorkers: true})
}

// copiers are the two ways to fill one Parsec from another.
func copiers(t *testing.T, from *parsec.Parsec) map[string]func(context.Context, *parsec.Parsec, func()) error {
	t.Helper()
	backup := backupOf(t, from)
	return map[string]func(context.Context, *parsec.Parsec, func()) error{
		"migrate": func(ctx context.Context, to *parsec.Parsec, wrote func()) error {
			_, err := to.MigrateFrom(ctx, from, dlq.CopyOptions{Progress: func(dlq.Copied) { wrote() }})
			return err
		},
		"restore": func(ctx context.Context, to *parsec.Parsec, wrote func()) error {
			_, err := to.Restore(ctx, strings.NewReader(backup), parsec.BackupOptions{Progress: func(_, _ int64) { wrote() }})
			return err
		},
	}
}

func (r *receiver) sent(prefix string) string {
	r.mu.Lock()
	defer r.mu.Unlock()
	var ids []string
	for _, id := range r.ids {
		if strings.HasPrefix(id, prefix) {
			ids = append(ids, id)
		}
	}
	return strings.Join(ids, " ")
}

func TestACopyThatIsStoppedSendsNothingAndThenGoesOnAsTheSourceWould(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		from := sourceOfEveryKind(t)
		for name, copyTo := range copiers(t, from) {
			for stopAfter := 1; stopAfter <= 3; stopAfter++ { // the outbox, and the DLQ's two batches
				r := newReceiver("orders", nil)
				to := open(t, guarded(parsec.SinkOptions{UniqueFor: time.Hour}), r)
				ctx, stop := context.WithCancel(t.Context())
				writes := 0
				refused(t, copyTo(ctx, to, func() {
					if writes++; writes == stopAfter {
						stop()
					}
				}), context.Canceled, "")
				stop()
				time.Sleep(2 * time.Minute)
				equal(t, name+": sent while unfinished", r.sent(""), "")
				_, err := to.Backup(t.Context(), &strings.Builder{}, parsec.BackupOptions{})
				refused(t, err, parsec.ErrDLQBusy, "has not ended")

				if err := copyTo(t.Context(), to, func() {}); err != nil {
					t.Fatal(err)
				}
				time.Sleep(5 * time.Minute)
				equal(t, name+": replayed", r.sent("replayed"), "replayed-1 replayed-2")
				equal(t, name+": failing", r.sent("failing"), "failing")
				equal(t, name+": all that was sent", r.attempts(), 3)
				equal(t, name+": dead letters", statusOf(t, to, "orders").Count, everyKind.DLQ)

				must(to.DLQ().Replay(t.Context(), deadLetter(t, to, "held-1")))
				time.Sleep(10 * time.Second)
				equal(t, name+": held", r.sent("held"), "held-1 held-2 held-3")
				_ = to.Close()
			}
		}
	})
}

func TestCopiesThroughEveryBackendKeepEverything(t *testing.T) {
	var backup string
	synctest.Test(t, func(t *testing.T) { backup = backupOf(t, sourceOfEveryKind(t)) })
	for _, field := range []string{`"replay":true`, `"since"`, `"next_attempt_at"`, `"replay_of"`, `"lineage_discarded"`, `"headers_base64"`, `"message_id_base64"`} {
		equal(t, "the backup has "+field, strings.Contains(backup, field), true)
	}
	from := open(t, parsec.Options{NoWorkers: true})
	equal(t, "contents", must(from.Restore(t.Context(), strings.NewReader(backup), parsec.BackupOptions{})), everyKind)
	want := withoutIDs(t, from)
	ids := regexp.MustCompile(`"(id|replay_of)":"?[\w-]*"?`)
	equal(t, "the restored store is what the backup holds", strings.Contains(ids.ReplaceAllString(backup, ""), ids.ReplaceAllString(want, "")), true)

	unique := func() string { return "t" + strings.ToLower(rand.Text()) }
	for _, next := range []struct {
		backend string
		url     func() string
	}{
		{"bolt", func() string { return "bolt:" + filepath.Join(t.TempDir(), "dlq.db") }},
		{"redis", func() string { return withOption(testserver.Redis(t).URL, "prefix", unique()) }},
		{"postgres", func() string { return withOption(testserver.Postgres(t).URL, "schema", unique()) }},
		{"memory", func() string { return "memory:" }},
	} {
		to := open(t, parsec.Options{DLQURL: next.url(), NoWorkers: true})
		equal(t, "dlq_backend", must(to.Status(t.Context())).DLQBackend, next.backend)
		equal(t, next.backend+" dry run", must(to.MigrateFrom(t.Context(), from, dlq.CopyOptions{DryRun: true})),
			parsec.Migrated{DLQ: dlq.Copied{Total: 3}, Outbox: dlq.Copied{Total: 7}})
		equal(t, next.backend+" after a dry run", withoutIDs(t, to), "")
		equal(t, next.backend, must(to.MigrateFrom(t.Context(), from, dlq.CopyOptions{})),
			parsec.Migrated{DLQ: dlq.Copied{Total: 3, Imported: 3}, Outbox: dlq.Copied{Total: 7, Imported: 7}})
		equal(t, next.backend+" again", must(to.MigrateFrom(t.Context(), from, dlq.CopyOptions{})),
			parsec.Migrated{DLQ: dlq.Copied{Total: 3, Skipped: 3}, Outbox: dlq.Copied{Total: 7, Skipped: 7}})
		equal(t, next.backend, withoutIDs(t, to), want)
		equal(t, "the source of "+next.backend, withoutIDs(t, from), want)

		from = open(t, parsec.Options{DLQURL: next.url(), NoWorkers: true})
		must(from.Restore(t.Context(), strings.NewReader(backupOf(t, to)), parsec.BackupOptions{}))
		equal(t, next.backend+" restored", withoutIDs(t, from), want)
	}
}

func TestARefusedCopyChangesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		from := sourceOfEveryKind(t)
		for name, copyTo := range copiers(t, from) {
			parked := open(t, parsec.Options{NoWorkers: true})
			must(parked.DLQ().Park(t.Context(), "other", sink.Message{}, dlq.Failure{}))
			waiting := open(t, parsec.Options{NoWorkers: true}, newReceiver("other", nil))
			must(waiting.Enqueue(t.Context(), "other", sink.Message{}))
			occupied := map[string]string{"migrate": "1 other items", "restore": "needs an empty store"}[name]
			for _, c := range []struct {
				to      *parsec.Parsec
				code    error
				mention string
			}{
				{parked, parsec.ErrInvalidArgument, occupied},
				{waiting, parsec.ErrInvalidArgument, occupied},
				{open(t, parsec.Options{DLQURL: "memory:?capacity=6"}), parsec.ErrDLQOverflow, `outbox: sink "orders" would hold 7`},
				{open(t, parsec.Options{DLQURL: "memory:?max_len=2"}), parsec.ErrDLQOverflow, "limit of 2"},
			} {
				before := withoutIDs(t, c.to)
				refused(t, copyTo(t.Context(), c.to, func() {}), c.code, c.mention)
				equal(t, name+": after a refusal", withoutIDs(t, c.to), before)
			}
		}
		_, err := from.MigrateFrom(t.Context(), from, dlq.CopyOptions{Merge: true})
		refused(t, err, parsec.ErrInvalidArgument, "same store")
	})
}

func TestAnExportOfTheOutboxIsImportedAsInterruptedDeadLetters(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var export strings.Builder
		must(sourceOfEveryKind(t).Outbox().Export(t.Context(), &export, "", dlq.Filter{}))
		export.WriteString(`{"id":"1767225600123-0","sink":"orders","at":"2026-01-01T00:00:00Z","message_id":"from format 1","reason":""}`)
		p := open(t, parsec.Options{})
		equal(t, "imported", must(p.DLQ().Import(t.Context(), strings.NewReader(export.String()), dlq.CopyOptions{})).Imported, everyKind.Outbox+1)
		for _, item := range items(t, p.DLQ()) {
			equal(t, item.Message.ID, fmt.Sprint(item.Reason, item.State), "interrupted")
		}
		equal(t, "waiting", statusOf(t, p, "orders").OutboxCount, 0)
	})
}
