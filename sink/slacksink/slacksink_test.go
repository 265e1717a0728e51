package slacksink_test

import (
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/parsec/parsec/internal/errcode"
	"github.com/parsec/parsec/sink"
	"github.com/parsec/parsec/sink/slacksink"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func open(t *testing.T, cfg slacksink.Config, handler http.HandlerFunc) *slacksink.Sink {
	t.Helper()
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	cfg.URL = server.URL + "/services/T0/B0/hunter22hunter22"
	s, err := slacksink.New("ops", cfg)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = s.Close() })
	return s
}

func TestTextIsEscaped(t *testing.T) {
	for want, m := range map[string]sink.Message{
		"&lt;!channel&gt;\n&lt;@U1&gt; &amp;amp; \"\ufffd": {Subject: "<!channel>", Body: []byte("<@U1> &amp; \"\xff")},
		"subject":                   {Subject: "subject", Headers: map[string]string{"Authorization": "theirs"}},
		strings.Repeat("é", 40_000): {Body: []byte(strings.Repeat("é", 40_000))},
	} {
		for _, markdown := range []bool{false, true} {
			s := open(t, slacksink.Config{Markdown: markdown}, func(_ http.ResponseWriter, r *http.Request) {
				got := struct {
					Text   string
					Mrkdwn bool
				}{Mrkdwn: true} // Slack's default
				if err := json.NewDecoder(r.Body).Decode(&got); err != nil || got.Text != want || got.Mrkdwn != markdown {
					t.Errorf("got %.80q, mrkdwn %t, %v; want %.80q", got.Text, got.Mrkdwn, err, want)
				}
				if r.Header.Get("Content-Type") != "application/json" || r.Header["Authorization"] != nil {
					t.Errorf("headers %v", r.Header)
				}
			})
			if err := s.Send(t.Context(), m); err != nil {
				t.Error(err)
			}
		}
	}
}

func TestTextThatSlackWouldLoseIsTerminal(t *testing.T) {
	s := open(t, slacksink.Config{}, func(http.ResponseWriter, *http.Request) { t.Error("it was sent") })
	for want, body := range map[string]string{"empty": " \n", "at most 40000": strings.Repeat("a", 40_001)} {
		if err := s.Send(t.Context(), sink.Message{Body: []byte(body)}); !sink.IsTerminal(err) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestFailures(t *testing.T) {
	for _, c := range []struct {
		code     int
		text     string
		terminal bool
		delay    time.Duration
	}{
		{429, "slack send: 429 Too Many Requests: no_service ***", false, 3 * time.Second},
		{404, "slack send: 404 Not Found: no_service ***", false, 3 * time.Second},
		{400, "slack send: 400 Bad Request: no_service ***", true, 0},
		{302, "slack send: 302 Found: redirects are not followed; use the final URL", false, 3 * time.Second},
	} {
		err := open(t, slacksink.Config{}, func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Retry-After", "3")
			w.Header().Set("Location", "/")
			http.Error(w, "no_service "+r.URL.Path, c.code)
		}).Send(t.Context(), sink.Message{Subject: "hi"})
		if delay, _ := sink.RetryDelay(err); err == nil || err.Error() != c.text || sink.IsTerminal(err) != c.terminal || delay != c.delay {
			t.Errorf("got %v, delay %s; want %+v", err, delay, c)
		}
	}
}

func TestInvalidConfigNamesTheFieldAndNoSecret(t *testing.T) {
	for field, cfg := range map[string]slacksink.Config{
		"URL":     {URL: "slack.example/hunter22"},
		"no port": {URL: "https://slack.example:/hunter22"},
		"Timeout": {URL: "http://127.0.0.1/hunter22", Timeout: -1},
	} {
		_, err := slacksink.New("ops", cfg)
		if !errors.Is(err, errcode.ConfigInvalid) || !strings.Contains(err.Error(), field) || strings.Contains(err.Error(), "hunter22") {
			t.Errorf("got %v, want an error naming %s", err, field)
		}
	}
}

func TestTheBodyOfA200DecidesTheOutcome(t *testing.T) {
	for body, want := range map[string]string{
		"ok": "delivered", "": "delivered", "1": "delivered", `{"ok":true}`: "delivered", `{"id":"1"}`: "delivered",
		`{"ok":false,"error":"not_authed"}`: "retried", `{"error":{},"success":false}`: "retried", "no_service": "retried",
		`{"error":"not_authed"}`: "retried", `{"ok":true,"error":"warning"}`: "delivered", `{"id":"1","error":null}`: "delivered", "<!DOCTYPE html><p>Sign in": "retried",
		`{"ok":false,"error":"msg_too_long"}`: "terminal", "invalid_payload": "terminal", `{"ok":false,"error":"ratelimited"}`: "throttled",
	} {
		var answer sink.Answer
		s := open(t, slacksink.Config{}, func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, body) })
		err := s.Send(sink.WithAnswer(t.Context(), &answer), sink.Message{Subject: "hi"})
		got := "retried"
		switch _, throttled := sink.RetryDelay(err); {
		case err == nil:
			got = "delivered"
		case sink.IsTerminal(err):
			got = "terminal"
		case throttled:
			got = "throttled"
		}
		if got != want || answer != (sink.Answer{Status: 200, Text: body}) || err != nil && !strings.Contains(err.Error(), body) {
			t.Errorf("%q: %s with %v and %+v, want %s", body, got, err, answer, want)
		}
	}
}

func TestA200WithoutItsWholeBodyIsNoDelivery(t *testing.T) {
	for want, stalls := range map[string]bool{"unexpected EOF": false, "no answer within 1.5s": true} {
		t.Run(want, func(t *testing.T) {
			t.Parallel()
			err := open(t, slacksink.Config{Timeout: 1500 * time.Millisecond}, func(w http.ResponseWriter, r *http.Request) {
				_, _ = io.Copy(io.Discard, r.Body)
				w.Header().Set("Content-Length", "33")
				_, _ = io.WriteString(w, `{"ok":fal`)
				_ = http.NewResponseController(w).Flush()
				if stalls {
					<-r.Context().Done()
				}
			}).Send(t.Context(), sink.Message{Subject: "hi"})
			if err == nil || sink.IsTerminal(err) || !strings.Contains(err.Error(), want) {
				t.Errorf("got %v, want a failure to retry, with %q", err, want)
			}
		})
	}
}

func TestTraits(t *testing.T) {
	traits := sink.TraitsOf(open(t, slacksink.Config{}, nil))
	if !traits.OneAddress || traits.Rate != 1 || traits.Check(sink.Message{}) == nil {
		t.Errorf("traits %+v", traits)
	}
	for key, refused := range map[string]bool{"customer": false, "Channel": true, "url": true, "thread_ts": true} {
		if err := traits.Check(sink.Message{Subject: "hi", Recipient: map[string]string{key: "x"}}); (err != nil) != refused {
			t.Errorf("recipient.%s: %v", key, err)
		}
	}
}
