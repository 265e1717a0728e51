package admin

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/parsec/parsec"
	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/dlq/memdlq"
	"github.com/parsec/parsec/sink"
)

// flood repeats a call to the sink "stuck" until the server refuses one. Each
// that it admits stays in flight for the rest of the test.
func (r *rig) flood(method string, body func() string) (admitted int) {
	r.t.Helper()
	var calls sync.WaitGroup
	r.t.Cleanup(calls.Wait)
	for ; ; admitted++ {
		before, text, answered := r.waiting.Load(), body(), make(chan answer, 1)
		calls.Go(func() {
			a, _ := r.request(r.t.Context(), http.MethodPost, rpcPrefix+method, rigToken, strings.NewReader(text))
			answered <- a
		})
		r.until("the call is sending or refused", func() bool { return r.waiting.Load() > before || len(answered) > 0 })
		if len(answered) > 0 {
			r.refused(<-answered, 429, parsec.ErrSinkUnavailable, "share")
			return admitted
		}
	}
}

func (r *rig) parkStuck(m sink.Message) string {
	id, err := r.p.DLQ().Park(r.t.Context(), "stuck", m, dlq.Failure{Reason: "exhausted"})
	r.check(err)
	return id
}

func TestOneSinkLeavesRoomForTheOthers(t *testing.T) {
	large := strings.Repeat("x", rigBodyBytes/4)
	fewSends := func(_ *parsec.Options, o *Options) { o.MaxSends = 8 }
	fewBytes := func(_ *parsec.Options, o *Options) { o.MaxBytesInFlight = 8 * (rigBodyBytes/4 + callBytes + 100) }
	for name, c := range map[string]struct {
		limit  rigOption
		method string
		body   func(*rig) string
		want   int
	}{
		"sends":   {fewSends, "Publish", func(*rig) string { return `{"sink":"stuck"}` }, 6},
		"batches": {fewSends, "PublishBatch", func(*rig) string { return `{"sink":"stuck","messages":[{}]}` }, 6},
		"replays": {fewSends, "DlqReplay", func(r *rig) string { return `{"id":"` + r.parkStuck(sink.Message{}) + `"}` }, 6},
		"bytes":   {fewBytes, "Publish", func(*rig) string { return `{"sink":"stuck","body":"` + large + `"}` }, 6},
		"bulk runs": {fewSends, "DlqReplayAll", func(r *rig) string {
			id := r.parkStuck(sink.Message{})
			r.parkStuck(sink.Message{ID: id + ";"})
			return `{"sink":"stuck","filter":{"search":"` + id + `;"}}`
		}, 12},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, c.limit)
			if got := r.flood(c.method, func() string { return c.body(r) }); got != c.want {
				t.Errorf("the sink that hangs was given %d calls, want %d", got, c.want)
			}
			id := r.park(sink.Message{})
			r.up.Store(true)
			r.expect(r.curl(rigToken, "Publish", `{"sink":"orders","body":"`+large+`"}`), 200, "delivered")
			r.expect(r.curl(rigToken, "Enqueue", `{"sink":"stuck","body":"`+large+`"}`), 200)
			r.expect(r.curl(rigToken, "DlqShow", `{"id":"`+id+`"}`), 200)
			r.expect(r.curl(rigToken, "DlqReplayAll", `{"sink":"orders","all":true}`), 200, `"delivered":1`)
		})
	}
}

func TestOneTenantLeavesRoomForTheOthers(t *testing.T) {
	r := newRig(t, func(_ *parsec.Options, o *Options) { o.MaxSends = 32 })
	for _, host := range []string{"a.example.com", "b.example.com"} {
		if r.flood("Publish", func() string { return `{"sink":"stuck","recipient":{"url":"https://` + host + `/"}}` }) == 0 {
			t.Errorf("%s was given no call", host)
		}
	}
}

func TestTheOnlySinkHasEverySend(t *testing.T) {
	r := newRig(t, func(p *parsec.Options, o *Options) { p.Sinks, o.MaxSends = p.Sinks[1:], 8 })
	if got := r.flood("Publish", func() string { return `{"sink":"stuck"}` }); got != 8 {
		t.Errorf("it was given %d calls, want 8", got)
	}
}

// slowReads keeps each read of records in progress until release is closed.
type slowReads struct {
	dlq.Store
	reading atomic.Int64
	release chan struct{}
}

func (s *slowReads) Get(ctx context.Context, ids []dlq.ID) ([]dlq.Entry, error) {
	s.reading.Add(1)
	<-s.release
	return s.Store.Get(ctx, ids)
}

func (s *slowReads) Scan(ctx context.Context, req dlq.ScanRequest) ([]dlq.Record, bool, error) {
	s.reading.Add(1)
	<-s.release
	return s.Store.Scan(ctx, req)
}

func TestReadsOfItemsTakeTurns(t *testing.T) {
	const calls = 12
	for method, body := range map[string]string{
		"DlqShow": `{"id":"ID"}`, "DlqReplay": `{"id":"ID"}`, "DlqDiscard": `{"id":"ID"}`, "DlqList": `{"sink":"orders"}`,
		"DlqCount": `{"sink":"orders","filter":{"search":"ID"}}`, "DlqCauses": `{}`,
	} {
		t.Run(method, func(t *testing.T) {
			inner, err := memdlq.New()
			if err != nil {
				t.Fatal(err)
			}
			store := &slowReads{Store: inner, release: make(chan struct{})}
			r := newRig(t, func(p *parsec.Options, _ *Options) { p.DLQURL, p.DLQ, p.OutboxURL = "", store, "memory:" })
			var asking sync.WaitGroup
			for range calls {
				text := strings.Replace(body, "ID", r.park(sink.Message{}), 1)
				asking.Go(func() { r.expect(r.curl(rigToken, method, text), 200) })
			}
			r.until("every call has arrived", func() bool {
				return r.handler.memory.requestBytes() >= calls*callBytes && store.reading.Load() >= 4
			})
			r.expect(r.curl(rigToken, "Enqueue", `{"sink":"orders"}`), 200)
			if n := store.reading.Load(); n != 4 {
				t.Errorf("%d calls are reading at once, want 4", n)
			}
			close(store.release)
			asking.Wait()
		})
	}
}

func (m *memory) requestBytes() int64 {
	m.requests.mu.Lock()
	defer m.requests.mu.Unlock()
	return m.requests.used
}

func TestAReplyCountsUntilItIsSent(t *testing.T) {
	const size = dlq.DefaultMaxBodyBytes // more than a socket's buffers take
	r := newRig(t, func(p *parsec.Options, o *Options) { p.MaxBodyBytes, o.MaxBytesInFlight = size, 3*size })
	request := fmt.Sprintf(`{"id":%q}`, r.park(sink.Message{Body: []byte(strings.Repeat("x", size))}))
	unread := r.open(rigToken, "DlqShow", fmt.Sprint("Content-Length: ", len(request)))
	fmt.Fprint(unread, request)
	_, err := unread.Read(make([]byte, 1))
	r.check(err)

	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	if a, err := r.request(ctx, http.MethodPost, rpcPrefix+"DlqList", rigToken, strings.NewReader(`{"sink":"orders"}`)); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("a list did not wait for the large reply: %d, %v", a.status, err)
	}
	r.check(unread.Close())
	r.expect(r.curl(rigToken, "DlqList", `{"sink":"orders"}`), 200)
	r.until("every byte is given back", func() bool { return r.handler.memory.requestBytes() == 0 })
}
