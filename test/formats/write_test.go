package formats_test

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/parsec/parsec"
	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/retrier"
	"github.com/parsec/parsec/sink"
)

var write = flag.String("write", "", "write a new folder of this name under testdata")

// open serves the sinks "orders" and "mail", which both give the same answer.
func open(t *testing.T, url string, mustExist bool, answer error) *parsec.Parsec {
	t.Helper()
	send := func(context.Context, sink.Message) error { return answer }
	p, err := parsec.New(t.Context(), parsec.Options{
		DLQURL: url, MustExist: mustExist, NoWorkers: true, Logger: slog.New(slog.DiscardHandler),
		Sinks:     []sink.Sink{sink.Func("orders", send), sink.Func("mail", send)},
		SinkRetry: retrier.Config{MaxAttempts: 2, BaseBackoff: time.Millisecond},
	})
	check(t, err)
	t.Cleanup(func() { check(t, p.Close()) })
	return p
}

func export(t *testing.T, q *dlq.Queue) []byte {
	var out bytes.Buffer
	must(q.Export(t.Context(), &out, "", dlq.Filter{}))
	return out.Bytes()
}

// writeFolder stores one of everything in each backend, and saves the result.
func writeFolder(t *testing.T, dir string) {
	check(t, os.Mkdir(dir, 0o755)) // an existing folder is never rewritten
	ctx, down := t.Context(), errors.New("503 Service Unavailable")
	const raw = "\x00\xff é"
	odd := sink.Message{ID: raw, Subject: raw, Body: []byte(raw), Recipient: map[string]string{raw: raw}, Headers: map[string]string{"Authorization": "Bearer example"}}
	for _, b := range backends {
		url := b.empty(t)
		p := open(t, url, false, down)
		q := p.DLQ()
		first := must(p.PublishOrSink(ctx, "orders", odd)).ItemID
		second := must(p.PublishOrSink(ctx, "orders", sink.Message{Body: bytes.Repeat([]byte("large "), 1000)})).ItemID
		must(p.PublishOrSink(ctx, "mail", sink.Message{Subject: "Invoice 88", Recipient: map[string]string{"address": "ada@example.com"}}))
		must(q.Recover(ctx, "orders", dlq.Recovery{}))
		must(q.EditAndReplay(ctx, first, dlq.Patch{Subject: new("edited")}))
		must(q.Replay(ctx, second))
		must(q.Discard(ctx, second))
		must(q.Import(ctx, strings.NewReader(`{"sink":"mail","at":"2027-01-01","damaged":true,"raw_base64":"AP8="}`), dlq.CopyOptions{Merge: true}))

		must(p.Enqueue(ctx, "orders", odd))
		worker := p.Outbox().Worker("orders")
		job := must(worker.Take(1))[0]
		job.Fail(down)
		check(t, job.Defer(0))
		worker.Close()
		must(p.Enqueue(ctx, "orders", sink.Message{Body: []byte("never tried")}))

		check(t, os.WriteFile(filepath.Join(dir, b.name+"-dlq.jsonl"), export(t, q), 0o644))
		check(t, os.WriteFile(filepath.Join(dir, b.name+"-outbox.jsonl"), export(t, p.Outbox()), 0o644))
		check(t, p.Close())
		check(t, os.WriteFile(filepath.Join(dir, b.file), b.dump(t, url), 0o644))
	}
}
