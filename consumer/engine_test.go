package consumer_test

import (
	"context"
	"log/slog"
	"sync/atomic"
	"testing"
	"time"

	"github.com/parsec/parsec"
	"github.com/parsec/parsec/consumer"
	"github.com/parsec/parsec/sink"
	"github.com/parsec/parsec/test/testserver"
)

// throttlingRouter has an endpoint for each tenant. That of "paused" asks once for a long pause.
type throttlingRouter struct{ calls atomic.Int64 }

func (*throttlingRouter) Name() string                                      { return "hooks" }
func (*throttlingRouter) Routes() bool                                      { return true }
func (*throttlingRouter) Endpoint(_ context.Context, m sink.Message) string { return m.Tenant }

func (r *throttlingRouter) Send(_ context.Context, m sink.Message) error {
	if m.Tenant == "paused" && r.calls.Add(1) == 1 {
		return sink.RetryAfter(errDeclined, 300*time.Second)
	}
	return nil
}

func TestRelayThroughAParsecFlowsPastAPausedEndpoint(t *testing.T) {
	t.Parallel()
	each(t, "every tenth entry", connect(t, testserver.Redis(t).URL), allShapes, func(s *scene) {
		router := &throttlingRouter{}
		p := must(parsec.New(s.Context(), parsec.Options{DLQURL: "memory:", Sinks: []sink.Sink{router}, Logger: slog.New(slog.DiscardHandler)}))
		s.Cleanup(func() { _ = p.Close() })
		s.relayTo(must(p.Sink("hooks")), consumer.RelayConfig{MaxAttempts: 2, MinIdle: 300 * time.Second})
		s.publish(everyNthPaused(1000, 10)...)
		s.until("900 are sent and 100 wait", func(st consumer.Status) bool { return st.Handled == 900 && st.Delayed == 100 })
		equal(s, "calls to the paused endpoint", router.calls.Load(), 1)
	})
}
