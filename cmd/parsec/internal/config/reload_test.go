package config

import (
	"context"
	"errors"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/parsec/parsec"
	"github.com/parsec/parsec/admin"
	"github.com/parsec/parsec/retrier"
	"github.com/parsec/parsec/sink"
)

func parsedFile(t *testing.T, file string) *Config {
	t.Helper()
	c, err := Parse("p.yaml", []byte(file), lookup)
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func TestPolicyKeysAndTokens(t *testing.T) {
	c := parsedFile(t, `outbox_retry: {schedule: [5s, 2h], max_age: 7d}
history: {for: 30d, size: 2GiB}
tokens:
  - {name: shop, token: hunter2, role: Publish, sinks: [a]}
sinks:
  a:
    {type: webhook, url: "http://localhost/", id_header: X-Id, tenant_rate: 0.5, unique_for: 24h,
     on_dead_letter: continue, breaker: false, outbox_retry: {max_attempts: 3}}
`)
	opts, err := c.Options()
	if err != nil {
		t.Fatal(err)
	}
	const day = 24 * time.Hour
	for _, pair := range [][2]any{
		{opts.OutboxRetry, retrier.Config{Schedule: []time.Duration{5 * time.Second, 2 * time.Hour}, MaxAge: 7 * day}},
		{opts.History, &parsec.History{For: 30 * day, Size: 2 << 30}},
		{parsedFile(t, "history: false").history, &parsec.History{Off: true}},
		{opts.PerSink["a"], parsec.SinkOptions{
			TenantRate: 0.5, UniqueFor: day, OnDeadLetter: parsec.Continue, NoBreaker: true, OutboxRetry: retrier.Config{MaxAttempts: 3},
		}},
		{c.IDHeaders(), map[string]string{"a": "X-Id"}},
		{c.Tokens, []admin.Token{{Name: "shop", Token: "hunter2", Role: admin.RolePublish, Sinks: []string{"a"}}}},
	} {
		if !reflect.DeepEqual(pair[0], pair[1]) {
			t.Errorf("got %+v, want %+v", pair[0], pair[1])
		}
	}
}

func TestARefusalNamesItsField(t *testing.T) {
	inSink := func(key string) string { return `sinks: {a: {type: webhook, url: "http://localhost/", ` + key + "}}" }
	const token = "{name: a, token: hunter2, role: read"
	for file, want := range map[string]string{
		"outbox_retry: {schedule: []}":                                    "outbox_retry.schedule: ",
		"outbox_retry: {schedule: [1s, 5]}":                               "outbox_retry.schedule[1]: ",
		"outbox_retry: {max_age: 0s}":                                     "outbox_retry.max_age: ",
		"history: {size: big}":                                            "history.size: ",
		"history: 30d":                                                    "history: ",
		inSink("tenant_rate: 0"):                                          "sinks.a.tenant_rate: ",
		inSink("unique_for: true"):                                        "sinks.a.unique_for: ",
		inSink("unique_for: 4000d"):                                       "sinks.a.unique_for: ",
		inSink("on_dead_letter: skip"):                                    "sinks.a.on_dead_letter: ",
		inSink("id_header: 'X-Id: 7'"):                                    "sinks.a.id_header: ",
		"tokens: {a: hunter2}":                                            "tokens: expected a list",
		"tokens: [{name: a, token: hunter2}]":                             "tokens[0]: role is missing",
		"tokens: [{name: a, token: b, role: root}]":                       "tokens[0].role: ",
		"tokens: [" + token + ", sinks: []}]":                             "tokens[0].sinks: it is empty",
		"tokens: [" + token + ", sinks: ['a, b']}]":                       "tokens[0].sinks: ",
		"tokens: [" + token + "}, {name: a, token: b, role: read}]":       "tokens[1]: tokens[0] has the same name",
		"tokens: [" + token + "}, {name: b, token: hunter2, role: read}]": "tokens[1]: tokens[0] has the same token",
	} {
		_, err := Parse("p.yaml", []byte(file), lookup)
		if !errors.Is(err, parsec.ErrConfigInvalid) || !strings.Contains(err.Error(), "line 1: "+want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: got %v, want %q and no secret", file, err, want)
		}
	}
}

func TestOnlyAChangedSinkIsMadeAgain(t *testing.T) {
	reopen := func(earlier Sinks, file string) Sinks {
		_, sinks, err := parsedFile(t, file).Reopen(earlier)
		if err != nil {
			t.Fatal(err)
		}
		return sinks
	}
	before := reopen(nil, `sinks: {a: {type: webhook, url: "http://localhost/"}, b: {type: webhook, url: "http://localhost/", headers: {X: y}}}`)
	after := reopen(before, `sinks: {a: {type: webhook, rate: 5, url: 'http://localhost/'}, b: {type: webhook, url: "http://localhost/", headers: {X: z}}}`)
	if after["a"] != before["a"] || after["b"] == before["b"] {
		t.Errorf("kept a: %t, kept b: %t", after["a"] == before["a"], after["b"] == before["b"])
	}
}

type closingSink struct {
	sink.Sink
	closed bool
}

func (s *closingSink) Close() error {
	s.closed = true
	return nil
}

func TestARetiredSinkIsClosedAfterItsSends(t *testing.T) {
	replaced, kept := &closingSink{}, &closingSink{}
	sinks := Sinks{"replaced": {inner: replaced}, "kept": {inner: kept}}
	replaced.Sink = sink.Func("replaced", func(context.Context, sink.Message) error {
		if sinks.Retire(Sinks{"kept": sinks["kept"]}); replaced.closed {
			return errors.New("closed during its send")
		}
		return nil
	})
	if err := sinks["replaced"].send(t.Context(), sink.Message{}); err != nil || !replaced.closed || kept.closed {
		t.Errorf("sent with %v; the replaced sink is closed: %t, and the kept one: %t", err, replaced.closed, kept.closed)
	}
}

func TestNeedRestart(t *testing.T) {
	const relay = "sinks: {a: {type: webhook, url: 'http://localhost/'}}\nconsumers: [{redis: 'redis://localhost', list: l, sink: a}]\n"
	started := parsedFile(t, relay)
	for more, want := range map[string][]string{
		"token: t\nmax_in_flight: 5\nlog_level: debug\noutbox_retry: {max_age: 1h}": nil,
		"lease: 5s\nhistory: false\ndlq: 'memory:'":                                 {"dlq", "history", "lease"},
		"retry: {base_backoff: 2s}":                                                 {"retry (for consumers)"},
	} {
		if got, err := parsedFile(t, relay+more).NeedRestart(started); err != nil || !slices.Equal(got, want) {
			t.Errorf("%q: got %v, %v, want %v", more, got, err, want)
		}
	}
	for file, want := range map[string]string{"lease: 5s": "running consumer", "# nothing\n": "is empty"} {
		if _, err := parsedFile(t, file).NeedRestart(started); !errors.Is(err, parsec.ErrConfigInvalid) || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", file, err, want)
		}
	}
}
