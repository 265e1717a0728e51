package admin

import (
	"bytes"
	"context"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http/httptest"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/parsec/parsec"
	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/internal/rpc"
	"github.com/parsec/parsec/internal/service"
	"github.com/parsec/parsec/sink"
)

func awkwardMessage() sink.Message {
	return sink.Message{
		ID: "id\xff", Subject: "s\xfe\x00", Body: []byte("\xff\x00body"),
		Recipient: map[string]string{"k\xff": "v"}, Headers: map[string]string{"X": "\xfd"},
	}
}

// bothWays runs test against Local and against Dial, each on a rig of its own.
func bothWays(t *testing.T, test func(*rig, service.Service), options ...rigOption) {
	t.Run("local", func(t *testing.T) {
		r := newRig(t, options...)
		test(r, service.Local(r.p, nil))
	})
	t.Run("remote", func(t *testing.T) {
		r := newRig(t, options...)
		test(r, r.dial(rigToken))
	})
}

// told is a result and an error as a command would see them.
func told[T any](result T, err error) string {
	text := asJSON(result)
	if err != nil {
		text += " ERROR " + parsec.Code(err) + " " + err.Error()
		for _, code := range []error{parsec.ErrSinkUnavailable, parsec.ErrDLQOverflow, parsec.ErrInvalidArgument} {
			text += fmt.Sprint(" ", errors.Is(err, code))
		}
	}
	return text
}

func TestLocalAndRemoteAgree(t *testing.T) {
	ctx := t.Context()
	orders, to := service.Selection{Sink: "orders"}, service.Target{Sink: "orders"}
	filtered := func(f dlq.Filter) service.Selection { return service.Selection{Sink: "orders", Filter: f} }
	const line = `{"sink":"orders","at":"2027-01-01T00:00:00Z","body":"imported"}` + "\r\n"
	type side struct {
		*rig
		service.Service
		id string
	}
	batch := func(results []service.Published, err error) (text string) {
		for _, r := range results {
			text += told(r, r.Err)
		}
		return text + told("", err)
	}
	// The steps are one story: each builds on those before it.
	steps := []struct {
		name, want string
		run        func(*side) string
	}{
		{"empty status", `"reporters":[]`, func(s *side) string { return told(s.Status(ctx)) }},
		{"empty list", `"items":[]`, func(s *side) string { return told(s.List(ctx, orders, 0, "")) }},
		{"no causes", `"causes":[]`, func(s *side) string { return told(s.Causes(ctx, orders)) }},
		{"limits", "1048576", func(s *side) string { return told(s.Limits(ctx)) }},
		{"publish", "dead_lettered", func(s *side) string {
			p, err := s.Publish(ctx, to, awkwardMessage())
			s.id, p.MessageID = p.ID, ""
			return told(p, err)
		}},
		{"unknown sink", "PARSEC_SINK_UNAVAILABLE", func(s *side) string { return told(s.Publish(ctx, service.Target{Sink: "x"}, sink.Message{})) }},
		{"oversized", "max_body_bytes", func(s *side) string {
			return told(s.Publish(ctx, to, sink.Message{Body: make([]byte, rigBodyBytes+1)}))
		}},
		{"enqueue", "queued", func(s *side) string {
			return told(s.Publish(ctx, service.Target{Sink: "orders", Async: true}, sink.Message{ID: "q"}))
		}},
		{"batch", "PARSEC_INVALID_ARGUMENT", func(s *side) string {
			return batch(s.PublishBatch(ctx, service.Target{Sink: "stuck", Async: true}, []sink.Message{{ID: "a"}, {Body: make([]byte, rigBodyBytes+1)}, {ID: "c"}}))
		}},
		{"batch, unknown sink", "PARSEC_SINK_UNAVAILABLE", func(s *side) string { return batch(s.PublishBatch(ctx, service.Target{Sink: "x"}, nil)) }},
		{"batch too long", "limit of 1000", func(s *side) string { return batch(s.PublishBatch(ctx, to, make([]sink.Message, 1001))) }},
		{"list outbox", `"message_id":"q"`, func(s *side) string { return told(s.List(ctx, service.Selection{Sink: "orders", Outbox: true}, 0, "")) }},
		{"show", "headers_base64", func(s *side) string { return told(s.Show(ctx, s.id)) }},
		{"show unknown", "PARSEC_SINK_DLQ_NOT_FOUND", func(s *side) string { return told(s.Show(ctx, "1-1")) }},
		{"show malformed", "PARSEC_INVALID_ARGUMENT", func(s *side) string { return told(s.Show(ctx, "x")) }},
		{"edit", "new_id", func(s *side) string {
			return told(s.Replay(ctx, s.id, &dlq.Patch{Subject: new(""), Body: new(bytes.Repeat([]byte("é"), 5000)), Headers: map[string]string{"Authorization": "x"}, RemoveHeaders: []string{"x"}}))
		}},
		{"empty edit", "changes nothing", func(s *side) string { return told(s.Replay(ctx, s.id, &dlq.Patch{})) }},
		{"lineage", `"subject":"","body":"éé`, func(s *side) string { return told(s.Show(ctx, s.id)) }},
		{"page", `"body_bytes":10000`, func(s *side) string { return told(s.List(ctx, orders, 1, "")) }},
		{"bad limit", "the limit is -1", func(s *side) string { return told(s.List(ctx, orders, -1, "")) }},
		{"bad cursor", "not a cursor", func(s *side) string { return told(s.List(ctx, orders, 0, "x")) }},
		{"count", "2", func(s *side) string {
			return told(s.Count(ctx, filtered(dlq.Filter{Since: time.Now().Add(-time.Hour), Reason: "exhausted", Error: "503"})))
		}},
		{"count none", "0", func(s *side) string {
			return told(s.Count(ctx, filtered(dlq.Filter{Until: time.Now().Add(-time.Hour)})))
		}},
		{"causes", `"count":2`, func(s *side) string { return told(s.Causes(ctx, service.Selection{})) }},
		{"import beside others", `"others":2} ERROR`, func(s *side) string { return told(s.Import(ctx, strings.NewReader(line), dlq.CopyOptions{})) }},
		{"import a bad line", "line 2", func(s *side) string {
			return told(s.Import(ctx, strings.NewReader(line+"{"), dlq.CopyOptions{Merge: true}))
		}},
		{"import cut short", "unexpected EOF", func(s *side) string {
			return told(s.Import(ctx, io.MultiReader(strings.NewReader(line), iotest.ErrReader(io.ErrUnexpectedEOF)), dlq.CopyOptions{Merge: true}))
		}},
		{"import", `"imported":1`, func(s *side) string {
			return told(s.Import(ctx, strings.NewReader(line), dlq.CopyOptions{Merge: true}))
		}},
		{"overflow", `"message_id":"full"} ERROR PARSEC_SINK_DLQ_OVERFLOW`, func(s *side) string {
			p, err := s.Publish(ctx, to, sink.Message{ID: "full"})
			p.Reason, p.LastError = "", ""
			return told(p, err)
		}},
		{"export", `"Authorization":"x"`, func(s *side) string {
			var out strings.Builder
			n, err := s.Export(ctx, &out, service.Selection{})
			return out.String() + told(n, err)
		}},
		{"export unknown", "PARSEC_SINK_UNAVAILABLE", func(s *side) string { return told(s.Export(ctx, io.Discard, service.Selection{Sink: "x"})) }},
		{"status", `"outbox_count":2`, func(s *side) string {
			status, err := s.Status(ctx)
			for i := range status.Sinks {
				status.Sinks[i].Hourly = [24]int64{} // the hour may turn between the sides
			}
			return told(status, err)
		}},
		{"bulk without all", "needs a filter", func(s *side) string { return told(s.DiscardAll(ctx, dlq.Bulk{Sink: "orders"})) }},
		{"dry run", `"matched":2,"done":0`, func(s *side) string {
			return told(s.DiscardAll(ctx, dlq.Bulk{Sink: "orders", All: true, DryRun: true}))
		}},
		{"through", `"matched":0`, func(s *side) string {
			return told(s.DiscardAll(ctx, dlq.Bulk{Sink: "orders", All: true, Through: "1-1"}))
		}},
		{"discard", "remaining", func(s *side) string { return told(s.Discard(ctx, s.id, false)) }},
		{"replay all", `"delivered":1,"failed":0,"queued":0,"skipped":1`, func(s *side) string {
			s.up.Store(true)
			var first *dlq.Summary
			return told(s.ReplayAll(ctx, dlq.Bulk{Sink: "orders", All: true, Rate: dlq.Unlimited, Progress: func(p dlq.Summary) {
				if first == nil {
					first = &p
				}
			}})) + asJSON(first)
		}},
		{"discard all", `"discarded":1`, func(s *side) string { return told(s.DiscardAll(ctx, dlq.Bulk{Sink: "orders", All: true})) }},
	}

	small := func(o *parsec.Options, _ *Options) { o.DLQURL = "memory:?capacity=3" }
	local, remote := &side{rig: newRig(t, small)}, &side{rig: newRig(t, small)}
	local.Service, remote.Service = service.Local(local.p, nil), remote.dial(rigToken)
	varying := regexp.MustCompile(`\d{13}-\d+|20\d\d-[\d-]+T[\d:.]+Z|msg_\w+`)
	duration := regexp.MustCompile(`,"duration_ms":[\d.]+`) // left out if under a microsecond
	steady := func(text string) string { return varying.ReplaceAllString(duration.ReplaceAllString(text, ""), "*") }
	for _, step := range steps {
		here, there := steady(step.run(local)), steady(step.run(remote))
		if here != there || !strings.Contains(here, step.want) {
			t.Errorf("%s: want both the same, with %s\nlocal:  %.2000s\nremote: %.2000s", step.name, step.want, here, there)
		}
	}
}

func TestMessagesStayExact(t *testing.T) {
	bothWays(t, func(r *rig, s service.Service) {
		r.up.Store(true)
		large := sink.Message{ID: "large", Body: make([]byte, 100<<10)} // many chunks of an export
		for _, m := range []sink.Message{awkwardMessage(), large} {
			_, err := s.Publish(t.Context(), service.Target{Sink: "orders"}, m)
			r.check(err)
			id := r.park(m)
			var file bytes.Buffer
			_, err = s.Export(t.Context(), &file, service.Selection{})
			r.check(err)
			_, err = s.Discard(t.Context(), id, true)
			r.check(err)
			_, err = s.Import(t.Context(), &file, dlq.CopyOptions{})
			r.check(err)
			page, err := s.List(t.Context(), service.Selection{Sink: "orders"}, 0, "")
			r.check(err)
			shown, err := s.Show(t.Context(), page.Items[0].ID)
			r.check(err)
			r.mu.Lock()
			if !reflect.DeepEqual(r.last, m) || !reflect.DeepEqual(shown.Item.Message, m) {
				r.t.Errorf("message %q changed on its way", m.ID)
			}
			r.mu.Unlock()
			_, err = s.Discard(t.Context(), shown.Item.ID, true)
			r.check(err)
		}
	})
}

func TestInterruptedCallsSayHowFarTheyGot(t *testing.T) {
	bothWays(t, func(r *rig, s service.Service) {
		r.parkMany(1000)
		r.up.Store(true)
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		summary, err := s.ReplayAll(ctx, dlq.Bulk{Sink: "orders", All: true, Progress: func(p dlq.Summary) {
			if p.Delivered > 0 {
				cancel()
			}
		}})
		if err != nil || summary.Stopped != dlq.StopInterrupted || summary.Delivered != r.sent.Load() || summary.Delivered != 1000-r.count() {
			r.t.Errorf("got %+v, %v; %d were sent and %d are left", summary, err, r.sent.Load(), r.count())
		}

		ctx, cancel = context.WithCancel(t.Context())
		go func() {
			defer cancel()
			r.until("the send begins", func() bool { return r.waiting.Load() == 1 })
		}()
		p, err := s.Publish(ctx, service.Target{Sink: "stuck"}, sink.Message{})
		if err != nil || p.Outcome != dlq.DeadLettered || p.Reason != "interrupted" {
			r.t.Errorf("got %+v, %v; want it parked as interrupted", p, err)
		}

		left := r.count()
		summary, err = s.DiscardAll(ctx, dlq.Bulk{Sink: "orders", All: true})
		if err != nil || summary.Stopped != dlq.StopInterrupted || r.count() != left {
			r.t.Errorf("a run begun after its context ended: %+v, %v, and %d of %d are left", summary, err, r.count(), left)
		}
	})
}

func TestBatchNamesAMessagePastTheRequestLimit(t *testing.T) {
	bothWays(t, func(r *rig, s service.Service) {
		r.up.Store(true)
		results, err := s.PublishBatch(t.Context(), service.Target{Sink: "orders"}, []sink.Message{{Body: make([]byte, 8*rigBodyBytes)}, {}})
		r.check(err)
		if !errors.Is(results[0].Err, parsec.ErrInvalidArgument) || results[1].Outcome != dlq.Delivered {
			r.t.Errorf("got %+v", results)
		}
	})
}

func TestDial(t *testing.T) {
	r := newRig(t)
	secure := httptest.NewUnstartedServer(r.handler)
	secure.EnableHTTP2, secure.Config.ErrorLog = true, log.New(io.Discard, "", 0)
	secure.StartTLS()
	defer secure.Close()
	ca := filepath.Join(t.TempDir(), "ca.pem")
	r.check(os.WriteFile(ca, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: secure.Certificate().Raw}), 0o600))

	for name, c := range map[string]struct {
		address, token, ca string
		want               error
	}{
		"TLS":              {secure.URL, rigToken, ca, nil},
		"no scheme":        {r.addr + "/ops/", rigToken + "\n", "", nil},
		"untrusted":        {secure.URL, rigToken, "", parsec.ErrSinkUnavailable},
		"wrong path":       {r.addr, rigToken, "", parsec.ErrSinkUnavailable},
		"wrong token":      {r.url, "s3cret", "", parsec.ErrAuthDenied},
		"no token":         {r.url, "", "", parsec.ErrAuthDenied},
		"password":         {"http://u:s3cret@" + r.addr, rigToken, "", parsec.ErrConfigInvalid},
		"CA without TLS":   {r.url, rigToken, ca, parsec.ErrConfigInvalid},
		"CA file not here": {secure.URL, rigToken, ca + "x", parsec.ErrConfigInvalid},
	} {
		remote, err := rpc.Dial(c.address, c.token, c.ca)
		if err == nil {
			_, err = remote.Import(t.Context(), strings.NewReader(strings.Repeat("\n", 1<<20)), dlq.CopyOptions{})
			r.check(remote.Close())
		}
		if !errors.Is(err, c.want) || strings.Contains(fmt.Sprint(err), "s3cret") {
			t.Errorf("%s: got %v, want %v", name, err, c.want)
		}
	}
}

func BenchmarkList100(b *testing.B) {
	r := newRig(b)
	r.parkMany(100)
	for name, s := range map[string]service.Service{"local": service.Local(r.p, nil), "remote": r.dial(rigToken)} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				_, err := s.List(b.Context(), service.Selection{Sink: "orders"}, 100, "")
				r.check(err)
			}
		})
	}
	b.Run("json", func(b *testing.B) {
		for b.Loop() {
			r.expect(r.curl(rigToken, "DlqList", `{"sink":"orders","limit":100}`), 200)
		}
	})
}
