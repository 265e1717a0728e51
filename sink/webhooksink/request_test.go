package webhooksink_test

import (
	"bytes"
	"context"
	"errors"
	"net/http"
	"strings"
	"testing"
	"time"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/parsec/parsec/internal/errcode"
	"github.com/parsec/parsec/retrier"
	"github.com/parsec/parsec/sink"
	"github.com/parsec/parsec/sink/internal/sinktest"
	"github.com/parsec/parsec/sink/webhooksink"
)

func verify(t *testing.T, secret string, r request) {
	t.Helper()
	verifier, err := standardwebhooks.NewWebhook(secret)
	if err != nil {
		t.Fatal(err)
	}
	if err := verifier.Verify(r.body, r.Header); err != nil {
		t.Errorf("signature: %v", err)
	}
}

func TestInvalidConfigNamesTheFieldAndNoSecret(t *testing.T) {
	const url = "http://127.0.0.1/"
	resolve := func(context.Context, sink.Message) (webhooksink.Endpoint, error) { return webhooksink.Endpoint{}, nil }
	for field, configs := range map[string][]webhooksink.Config{
		"URL": {
			{}, {URL: "example.com/hunter22"}, {URL: "ftp://example.com/hunter22"}, {URL: "https://example.com/hunter22%zz"}, {URL: "https:///hunter22"},
			{URL: "http://example.com:/hunter22"}, {URL: "http://[::1]:/hunter22"}, {URL: "http://example.com:0/"}, {URL: "http://example.com:65536/"},
		},
		"Secret":           {{URL: url, Secret: "hunter22!"}, {URL: url, Secret: "whsec_"}, {URL: url, Secret: " "}},
		"Secrets":          {{URL: url, Secrets: []string{"hunter22!"}}, {URL: url, Secret: signingSecret + " " + otherSecret}},
		"TerminalStatuses": {{URL: url, TerminalStatuses: []int{200}}},
		"AllowedNetworks":  {{URL: url, AllowedNetworks: []string{"intranet"}}},
		"Timeout":          {{URL: url, Timeout: -1}},
		"Resolve":          {{URL: url, Resolve: resolve}},
		"AllowedHosts": {
			{AllowedHosts: []string{""}}, {AllowedHosts: []string{"*"}}, {AllowedHosts: []string{"*example.com"}},
			{AllowedHosts: []string{"https://example.com/hunter22"}}, {AllowedHosts: []string{"a.example,b.example"}},
			{AllowedHosts: []string{"example.com:"}},
		},
		"Headers": {
			{URL: url, Headers: map[string]string{"Authorization: hunter22": ""}},
			{URL: url, Headers: map[string]string{"A": "hunter22\nB: c"}},
			{URL: url, Headers: map[string]string{"webhook-id": "1"}},
			{URL: url, Headers: map[string]string{"a": "1", "A": "2"}},
		},
	} {
		for _, cfg := range configs {
			_, err := webhooksink.New("hook", cfg)
			if !errors.Is(err, errcode.ConfigInvalid) || !strings.Contains(err.Error(), field) || strings.Contains(err.Error(), "hunter22") {
				t.Errorf("%+v: %v, want an error naming %s", cfg, err, field)
			}
		}
	}
}

func TestARetryRepeatsTheBytesAndID(t *testing.T) {
	for _, id := range []string{"order-88", "", "payments.dlq:1-0", "a\r\nX-Injected: 1", "\x00\xff"} {
		rc := listen(t, func(n int, w http.ResponseWriter, _ *http.Request) {
			if n == 1 {
				w.WriteHeader(http.StatusInternalServerError)
			}
		})
		r, err := retrier.New(open(t, webhooksink.Config{URL: rc.URL, Secret: signingSecret + "\n"}), retrier.Config{BaseBackoff: time.Millisecond})
		if err != nil {
			t.Fatal(err)
		}
		body := []byte("\x00\xff\r\n body ")
		sinktest.Deliver(t, r, sink.Message{ID: id, Body: body})
		got := rc.requests(t, 2)
		sent := got[0].Header.Get("Webhook-Id")
		if sent == "" || strings.Contains(sent, ".") || (sent == id) != (id == "order-88") {
			t.Errorf("id %q was sent as %q", id, sent)
		}
		for _, req := range got {
			verify(t, signingSecret, req)
			if req.Method != http.MethodPost || !bytes.Equal(req.body, body) || req.Header.Get("Webhook-Id") != sent || req.Header["X-Injected"] != nil {
				t.Errorf("id %q: got %s %q with %v", id, req.Method, req.body, req.Header)
			}
		}
	}
}

func TestAMessageCannotReplaceTheSinksHeaders(t *testing.T) {
	rc := listen(t, nil)
	s := open(t, webhooksink.Config{URL: rc.URL, Secret: signingSecret, Headers: map[string]string{"authorization": "Bearer ours", "Content-Type": "text/csv"}})
	sinktest.Deliver(t, s, sink.Message{ID: "1", Body: []byte("body"), Headers: map[string]string{
		"AUTHORIZATION": "Bearer theirs", "webhook-id": "2", "Webhook-Signature": "v1,x", "host": "other.example",
		"content-length": "1", "transfer-encoding": "chunked", "Connection": "close", "Upgrade": "h2c",
		"content-type": "text/plain", "x-order": "88", "X-Order": "87", "Idempotency-Key": "k",
	}})
	got := rc.requests(t, 1)[0]
	for name, want := range map[string]string{
		"Authorization": "Bearer ours", "Webhook-Id": "1", "Upgrade": "", "Connection": "",
		"Content-Type": "text/plain", "X-Order": "87,88", "Idempotency-Key": "k",
	} {
		if value := strings.Join(got.Header[name], ","); value != want {
			t.Errorf("%s is %q, want %q", name, value, want)
		}
	}
	verify(t, signingSecret, got)
	if got.Host != rc.host() || string(got.body) != "body" {
		t.Errorf("host %q, body %q", got.Host, got.body)
	}
}

func TestDefaultHeaders(t *testing.T) {
	rc := listen(t, nil)
	sinktest.Deliver(t, open(t, webhooksink.Config{URL: " http://ada:pw@" + rc.host() + "/?q=a b\r\n"}), sink.Message{Headers: map[string]string{"Authorization": "theirs"}})
	sinktest.Deliver(t, open(t, webhooksink.Config{URL: rc.URL, Headers: map[string]string{"content-type": "text/csv"}}), sink.Message{})
	got := rc.requests(t, 2)
	if user, password, _ := got[0].BasicAuth(); user != "ada" || password != "pw" || got[0].URL.Query().Get("q") != "a b" {
		t.Errorf("signed in as %q:%q at %s", user, password, got[0].URL)
	}
	if first, second := got[0].Header.Get("Content-Type"), got[1].Header.Get("Content-Type"); first != "application/json" || second != "text/csv" {
		t.Errorf("content types %q and %q", first, second)
	}
}

func TestABadHeaderIsTerminalAndNothingIsSent(t *testing.T) {
	rc := listen(t, nil)
	s := open(t, webhooksink.Config{URL: rc.URL})
	for name, value := range map[string]string{"A\r\nB": "c", "": "c", "a b": "c", "A": "b\r\nC: d", "B": "\x00"} {
		sinktest.WantFailure(t, s.Send(t.Context(), sink.Message{Headers: map[string]string{name: value}}), true, "header")
	}
	rc.requests(t, 0)
}

func TestEachSecretSigns(t *testing.T) {
	rc := listen(t, nil)
	both := []string{signingSecret, "", otherSecret + "\n"}
	sinktest.Deliver(t, open(t, webhooksink.Config{URL: rc.URL, Secrets: both}), sink.Message{})
	sinktest.Deliver(t, open(t, webhooksink.Config{AllowedNetworks: loopback, Resolve: func(context.Context, sink.Message) (webhooksink.Endpoint, error) {
		return webhooksink.Endpoint{URL: rc.URL, Secrets: both}, nil
	}}), sink.Message{})
	for _, got := range rc.requests(t, 2) {
		verify(t, signingSecret, got)
		verify(t, otherSecret, got)
	}
}

func TestASendersSignaturePassesThroughASinkWithNoSecret(t *testing.T) {
	rc := listen(t, nil)
	theirs := map[string]string{"webhook-id": "evt.1", "webhook-timestamp": "1700000000", "webhook-signature": "v1,YQ== v1,Yg=="}
	sinktest.Deliver(t, open(t, webhooksink.Config{URL: rc.URL}), sink.Message{ID: "ours", Headers: theirs})
	for name, want := range theirs {
		if got := strings.Join(rc.requests(t, 1)[0].Header.Values(name), "|"); got != want {
			t.Errorf("%s is %q, want %q", name, got, want)
		}
	}
}
