package webhooksink_test

import (
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"testing"

	"go.uber.org/goleak"

	"github.com/parsec/parsec/sink"
	"github.com/parsec/parsec/sink/webhooksink"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	signingSecret = "whsec_dGhlIHNpbmsncyBvd24gc2lnbmluZyBrZXk="
	otherSecret   = "whsec_YSBjdXN0b21lcidzIHNpZ25pbmcga2V5"
)

var loopback = []string{"127.0.0.0/8", "::1"}

type request struct {
	*http.Request
	body []byte
}

// receiver is a server that keeps each request.
type receiver struct {
	*httptest.Server
	mu   sync.Mutex
	seen []request
}

// listen starts a receiver. answer, if not nil, gets each request with its number from 1.
func listen(t *testing.T, answer func(n int, w http.ResponseWriter, r *http.Request)) *receiver {
	t.Helper()
	rc := &receiver{}
	rc.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		rc.mu.Lock()
		rc.seen = append(rc.seen, request{r, body})
		n := len(rc.seen)
		rc.mu.Unlock()
		if answer != nil {
			answer(n, w, r)
		}
	}))
	t.Cleanup(rc.Close)
	return rc
}

func (rc *receiver) host() string { return rc.Listener.Addr().String() }

// requests returns what has arrived, which must be want requests.
func (rc *receiver) requests(t *testing.T, want int) []request {
	t.Helper()
	rc.mu.Lock()
	defer rc.mu.Unlock()
	if len(rc.seen) != want {
		t.Fatalf("the receiver got %d requests, want %d", len(rc.seen), want)
	}
	return slices.Clone(rc.seen)
}

func open(tb testing.TB, cfg webhooksink.Config) *webhooksink.Sink {
	tb.Helper()
	s, err := webhooksink.New("hook", cfg)
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() { _ = s.Close() })
	return s
}

func to(url string) sink.Message { return sink.Message{Recipient: map[string]string{"url": url}} }
