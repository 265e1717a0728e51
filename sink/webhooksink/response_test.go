package webhooksink_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/parsec/parsec/retrier"
	"github.com/parsec/parsec/sink"
	"github.com/parsec/parsec/sink/internal/sinktest"
	"github.com/parsec/parsec/sink/webhooksink"
)

func TestStatusDecidesTheOutcome(t *testing.T) {
	page := listen(t, nil)
	rc := listen(t, func(_ int, w http.ResponseWriter, r *http.Request) {
		code, _ := strconv.Atoi(r.Header.Get("Status"))
		w.Header().Set("Location", page.URL)
		w.WriteHeader(code)
	})
	s := open(t, webhooksink.Config{URL: rc.URL})
	status := func(code int) sink.Message {
		return sink.Message{Headers: map[string]string{"Status": strconv.Itoa(code)}}
	}
	for _, code := range []int{200, 201, 202, 204} {
		sinktest.Deliver(t, s, status(code))
	}
	for terminal, codes := range map[bool][]int{
		false: {101, 301, 302, 303, 304, 307, 308, 401, 403, 404, 405, 408, 409, 425, 429, 500, 501, 502, 503, 504, 599},
		true:  {400, 410, 413, 415, 422},
	} {
		for _, code := range codes {
			sinktest.WantFailure(t, s.Send(t.Context(), status(code)), terminal, fmt.Sprint("webhook send: ", code))
		}
	}
	custom := open(t, webhooksink.Config{URL: rc.URL, TerminalStatuses: []int{404}})
	sinktest.WantFailure(t, custom.Send(t.Context(), status(404)), true, "404")
	sinktest.WantFailure(t, custom.Send(t.Context(), status(400)), false, "400")
	page.requests(t, 0)
}

func TestRetryAfter(t *testing.T) {
	rc := listen(t, func(_ int, w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Retry-After", r.Header.Get("Wait"))
		w.WriteHeader(http.StatusTooManyRequests)
	})
	s := open(t, webhooksink.Config{URL: rc.URL})
	wait := func(value string) sink.Message { return sink.Message{Headers: map[string]string{"Wait": value}} }
	for value, want := range map[string]time.Duration{"7": 7 * time.Second, "junk": 0} {
		if got, _ := sink.RetryDelay(s.Send(t.Context(), wait(value))); got != want {
			t.Errorf("Retry-After %s: wait %s", value, got)
		}
	}
	r, err := retrier.New(s, retrier.Config{})
	if err != nil {
		t.Fatal(err)
	}
	for _, year := range []string{"31536000", time.Now().AddDate(1, 0, 0).UTC().Format(http.TimeFormat), strings.Repeat("9", 30)} {
		if attempts, failure := r.Deliver(t.Context(), wait(year)); attempts != 1 || failure == nil || failure.Reason != retrier.Exhausted {
			t.Errorf("Retry-After %s: %d attempts, %v", year, attempts, failure)
		}
	}
}

func TestThrottlingAndTheAnswer(t *testing.T) {
	for _, c := range []struct {
		status    int
		after     string
		throttled bool
	}{{200, "", false}, {429, "", true}, {403, "0", true}, {503, "5", true}, {503, "", false}, {410, "5", false}} {
		rc := listen(t, func(_ int, w http.ResponseWriter, _ *http.Request) {
			if c.after != "" {
				w.Header().Set("Retry-After", c.after)
			}
			http.Error(w, "got hunter22\n\xff"+strings.Repeat("é", 50_000), c.status)
		})
		var answer sink.Answer
		err := open(t, webhooksink.Config{URL: rc.URL + "?k=hunter22"}).Send(sink.WithAnswer(t.Context(), &answer), sink.Message{})
		if _, throttled := sink.RetryDelay(err); throttled != c.throttled {
			t.Errorf("%+v: throttled is %t", c, throttled)
		}
		if answer.Status != c.status || len(answer.Text) > 256 || !utf8.ValidString(answer.Text) || !strings.HasPrefix(answer.Text, "got *** \ufffdé") {
			t.Errorf("%+v: answer %+v", c, answer)
		}
		if typed, ok := errors.AsType[*webhooksink.StatusError](err); ok != (c.status != 200) || ok && (typed.Status != c.status || typed.Text != answer.Text) {
			t.Errorf("%+v: %#v", c, typed)
		}
	}
}

func TestAnEchoedSecretIsMasked(t *testing.T) {
	rc := listen(t, func(_ int, w http.ResponseWriter, r *http.Request) {
		_, token, _ := strings.Cut(r.Header.Get("X-Token"), " ")
		http.Error(w, fmt.Sprintln(r.URL, r.Header["Authorization"], r.Header["X-Odd"], token, signingSecret[6:], "\x1b"), http.StatusForbidden)
	})
	url := "http://ada:hunter22@" + rc.host() + "/hook/hunter23?t=hunter24"
	resolve := func(context.Context, sink.Message) (webhooksink.Endpoint, error) {
		return webhooksink.Endpoint{URL: url, Secret: signingSecret}, nil
	}
	for _, c := range []struct {
		cfg webhooksink.Config
		m   sink.Message
	}{
		{cfg: webhooksink.Config{URL: url, Secret: signingSecret}},
		{cfg: webhooksink.Config{AllowedHosts: []string{rc.host()}, Secret: signingSecret}, m: to(url)},
		{cfg: webhooksink.Config{Resolve: resolve, AllowedNetworks: loopback}},
	} {
		c.cfg.Headers, c.m.Headers = map[string]string{"X-Odd": "hunter25"}, map[string]string{"X-Token": "Bearer hunter26"}
		err := open(t, c.cfg).Send(t.Context(), c.m)
		if want := "webhook send: 403 Forbidden: ***?*** [Basic ***] [***] *** ***="; err == nil || err.Error() != want {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestConnectionRefusedIsRetriedAndShowsNoURL(t *testing.T) {
	rc := listen(t, nil)
	rc.Close()
	err := open(t, webhooksink.Config{URL: rc.URL + "/hunter22?t=hunter22"}).Send(t.Context(), sink.Message{})
	sinktest.WantFailure(t, err, false, "connection refused")
	if !errors.Is(err, syscall.ECONNREFUSED) {
		t.Errorf("%v lost its cause", err)
	}
	for ; err != nil; err = errors.Unwrap(err) {
		if strings.Contains(err.Error(), "hunter22") {
			t.Errorf("%v shows the URL", err)
		}
	}
}

func TestABodyWithoutEndDoesNotHoldTheAttempt(t *testing.T) {
	t.Parallel()
	rc := listen(t, func(n int, w http.ResponseWriter, r *http.Request) {
		w.WriteHeader([]int{200, 503, 200, 503}[n-1])
		for n <= 2 && r.Context().Err() == nil {
			_, _ = io.WriteString(w, strings.Repeat("word ", 1000))
		}
		_, _ = io.WriteString(w, "bad token hunt") // the rest never comes
		_ = http.NewResponseController(w).Flush()
		<-r.Context().Done()
	})
	s := open(t, webhooksink.Config{URL: rc.URL, Timeout: time.Hour, Headers: map[string]string{"X-Token": "hunter22"}})
	for _, ending := range []string{"…", "bad token"} {
		sinktest.Deliver(t, s, sink.Message{})
		if err := s.Send(t.Context(), sink.Message{}); err == nil || len(err.Error()) > 400 || !strings.HasSuffix(err.Error(), ending) {
			t.Errorf("got %v, want a short error that ends in %q", err, ending)
		}
	}
}

func TestTimeoutAndCancellationEndTheAttempt(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	rc := listen(t, func(_ int, _ http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/cancel" {
			cancel()
		}
		<-r.Context().Done()
	})
	err := open(t, webhooksink.Config{URL: rc.URL, Timeout: 50 * time.Millisecond}).Send(ctx, sink.Message{})
	sinktest.WantFailure(t, err, false, "webhook send: no answer within 50ms")
	if !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("%v is no timeout", err)
	}
	if err := open(t, webhooksink.Config{URL: rc.URL + "/cancel"}).Send(ctx, sink.Message{}); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v, want the cancellation", err)
	}
}

func TestADroppedConnectionIsNotResentUnseen(t *testing.T) {
	for _, body := range []string{"", "charge"} {
		rc := listen(t, func(n int, _ http.ResponseWriter, _ *http.Request) {
			if n == 2 {
				panic(http.ErrAbortHandler)
			}
		})
		s := open(t, webhooksink.Config{URL: rc.URL, Headers: map[string]string{"X-Idempotency-Key": "k"}})
		m := sink.Message{Body: []byte(body), Headers: map[string]string{"Idempotency-Key": "k"}}
		sinktest.Deliver(t, s, m)
		sinktest.WantFailure(t, s.Send(t.Context(), m), false, "webhook send: ")
		rc.requests(t, 2)
	}
}

func TestConcurrentSendsReuseTheirConnections(t *testing.T) {
	const senders, rounds = 96, 3
	var arrived [rounds]sync.WaitGroup
	for i := range arrived {
		arrived[i].Add(senders)
	}
	rc := listen(t, func(n int, w http.ResponseWriter, _ *http.Request) {
		round := &arrived[(n-1)/senders]
		round.Done()
		round.Wait()
		http.Error(w, "a body to drain", []int{200, 503}[n%2])
	})
	s := open(t, webhooksink.Config{URL: rc.URL})
	for range rounds {
		var wg sync.WaitGroup
		for range senders {
			wg.Go(func() { _ = s.Send(t.Context(), sink.Message{Body: []byte("x")}) })
		}
		wg.Wait()
	}
	peers := map[string]bool{}
	for _, r := range rc.requests(t, senders*rounds) {
		peers[r.RemoteAddr] = true
	}
	// net/http drops a connection whose writer is scheduled late, so a busy machine may need a few more.
	if len(peers) >= 2*senders {
		t.Errorf("%d connections for %d senders", len(peers), senders)
	}
}

func TestTLSIsVerifiedAndSpeaksHTTP2(t *testing.T) {
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.ProtoMajor != 2 || r.Header.Get("Idempotency-Key") != "k" {
			w.WriteHeader(http.StatusBadRequest)
		}
	}))
	server.EnableHTTP2, server.Config.ErrorLog = true, log.New(io.Discard, "", 0)
	server.StartTLS()
	t.Cleanup(server.Close)
	m := sink.Message{Body: []byte("x"), Headers: map[string]string{"Idempotency-Key": "k"}}
	sinktest.WantFailure(t, open(t, webhooksink.Config{URL: server.URL}).Send(t.Context(), m), false, "set ca_file")
	sinktest.Deliver(t, open(t, webhooksink.Config{URL: server.URL, TLSConfig: server.Client().Transport.(*http.Transport).TLSClientConfig}), m)
}
