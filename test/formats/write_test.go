package formats_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/parsec/parsec"
	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/outbox"
	"github.com/parsec/parsec/retrier"
	"github.com/parsec/parsec/sink"
)

var errDown = errors.New("503 Service Unavailable")

var write = flag.String("write", "", "write a new folder of this name under testdata")

// tenYears keeps receipts and unique ids for as long as a setting can.
const tenYears = 3650 * 24 * time.Hour

// start serves the sinks "orders", "mail" and "hooks", which all send in the same way.
func start(t *testing.T, opts parsec.Options, send func(context.Context, sink.Message) error) *parsec.Parsec {
	t.Helper()
	opts.Logger, opts.History = slog.New(slog.DiscardHandler), &parsec.History{For: 10 * tenYears}
	opts.Sinks = []sink.Sink{sink.Func("orders", send), sink.Func("mail", send), sink.Func("hooks", send)}
	opts.SinkRetry = retrier.Config{MaxAttempts: 2, BaseBackoff: time.Millisecond}
	opts.PerSink = map[string]parsec.SinkOptions{"hooks": {UniqueFor: tenYears, OutboxRetry: retrier.Config{BaseBackoff: time.Hour, MaxBackoff: time.Hour}}}
	p, err := parsec.New(t.Context(), opts)
	check(t, err)
	t.Cleanup(func() { check(t, p.Close()) })
	return p
}

// open leaves the outbox alone, and gives every other send the same answer.
func open(t *testing.T, url string, mustExist bool, answer error) *parsec.Parsec {
	t.Helper()
	return start(t, parsec.Options{DLQURL: url, MustExist: mustExist, NoWorkers: true}, func(context.Context, sink.Message) error { return answer })
}

type exporter interface {
	Export(context.Context, io.Writer, string, dlq.Filter) (int64, error)
}

func export(t *testing.T, q exporter) []byte {
	var out bytes.Buffer
	must(q.Export(t.Context(), &out, "", dlq.Filter{}))
	return out.Bytes()
}

// sharedState returns a line for each receipt, and one that counts pauses and held keys.
func sharedState(t *testing.T, p *parsec.Parsec) []byte {
	var out bytes.Buffer
	for _, receipt := range must(p.History(t.Context(), outbox.ReceiptOptions{})).Receipts {
		check(t, json.NewEncoder(&out).Encode(receipt))
	}
	for _, s := range must(p.Status(t.Context())).Sinks {
		fmt.Fprintf(&out, `{"sink":%q,"paused":%t,"paused_tenants":%d,"held_keys":%d}`+"\n", s.Name, s.Paused, s.PausedTenants, s.HeldKeys)
	}
	return out.Bytes()
}

func await(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !done(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("waited a minute for %s", what)
		}
	}
}

// fillOutbox leaves a message in each state, and a receipt of each kind.
func fillOutbox(t *testing.T, url string) {
	ctx := t.Context()
	p := start(t, parsec.Options{DLQURL: url}, func(_ context.Context, m sink.Message) error {
		return map[string]error{"retried": errDown, "parked": sink.Terminal(errDown)}[m.ID]
	})
	enqueue := func(id, tenant, orderKey string, opts ...parsec.EnqueueOption) {
		must(p.Enqueue(ctx, "hooks", sink.Message{ID: id, Body: []byte(id), Tenant: tenant, OrderKey: orderKey}, opts...))
	}
	must(p.Pause(ctx, "hooks", "paused"))
	enqueue("delivered", "", "")
	enqueue("retried", "cus_1", "order-88")
	enqueue("behind", "cus_1", "order-88")
	enqueue("parked", "cus_é", "order-89")
	enqueue("held", "cus_é", "order-89")
	enqueue("paused", "paused", "")
	enqueue("scheduled", "cus_2", "", parsec.After(tenYears))
	enqueue("cancelled", "cus_2", "", parsec.After(time.Hour))
	must(p.Outbox().Cancel(ctx, []string{"cancelled"}))
	await(t, "the three sends", func() bool {
		state := sharedState(t, p)
		return bytes.Contains(state, []byte(`"held_keys":1`)) && bytes.Contains(state, []byte(`"message_id":"delivered"`)) &&
			bytes.Contains(export(t, p.Outbox()), []byte(`"attempts":1`))
	})
	check(t, p.Close())
}

// writeFolder stores one of everything in each backend, and saves the result.
func writeFolder(t *testing.T, dir string) {
	check(t, os.Mkdir(dir, 0o755)) // an existing folder is never rewritten
	ctx := t.Context()
	const raw = "\x00\xff é"
	odd := sink.Message{ID: raw, Subject: raw, Body: []byte(raw), Recipient: map[string]string{raw: raw}, Headers: map[string]string{"Authorization": "Bearer example"}}
	for _, b := range backends {
		url := b.empty(t)
		fillOutbox(t, url)
		p := open(t, url, false, errDown)
		q := p.DLQ()
		first := must(p.PublishOrSink(ctx, "orders", odd)).ItemID
		second := must(p.PublishOrSink(ctx, "orders", sink.Message{Body: bytes.Repeat([]byte("large "), 1000)})).ItemID
		must(p.PublishOrSink(ctx, "mail", sink.Message{Subject: "Invoice 88", Recipient: map[string]string{"address": "ada@example.com"}}))
		must(q.Recover(ctx, "orders", dlq.Recovery{}))
		must(q.EditAndReplay(ctx, first, dlq.Patch{Subject: new("edited")}))
		must(q.Replay(ctx, second))
		must(q.Discard(ctx, second))
		must(q.Import(ctx, strings.NewReader(`{"sink":"mail","at":"2027-01-01","damaged":true,"raw_base64":"AP8="}`), dlq.CopyOptions{Merge: true}))

		check(t, os.WriteFile(filepath.Join(dir, b.name+"-dlq.jsonl"), export(t, q), 0o644))
		check(t, os.WriteFile(filepath.Join(dir, b.name+"-outbox.jsonl"), export(t, p.Outbox()), 0o644))
		check(t, os.WriteFile(filepath.Join(dir, b.name+"-state.jsonl"), sharedState(t, p), 0o644))
		check(t, p.Close())
		check(t, os.WriteFile(filepath.Join(dir, b.file), b.dump(t, url), 0o644))
	}
}
