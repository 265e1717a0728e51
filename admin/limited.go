package admin

import (
	"context"
	"io"
	"slices"

	"connectrpc.com/connect"
	"golang.org/x/sync/semaphore"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/internal/errcode"
	"github.com/parsec/parsec/internal/rpc"
	"github.com/parsec/parsec/internal/service"
	"github.com/parsec/parsec/sink"
)

// limited is a Service that refuses, at once, work past what a server can hold.
// Each kind has its own slots, so sends stuck in backoff starve nothing else.
type limited struct {
	service.Service
	sends, enqueues, runs, imports *slots
}

func limit(s service.Service, maxSends int) service.Service {
	return &limited{
		Service:  s,
		sends:    newSlots(maxSends, "%d sends in flight (MaxSends, or max_in_flight in a config file)"),
		enqueues: newSlots(16_384, "%d messages on their way to the outbox"),
		runs:     newSlots(16, "%d bulk runs and exports at a time"),
		imports:  newSlots(2, "%d imports at a time"),
	}
}

type slots struct {
	free *semaphore.Weighted
	size int
	what string // with a verb for size
}

func newSlots(size int, what string) *slots {
	return &slots{semaphore.NewWeighted(int64(size)), size, what}
}

// overload reads as a plain error in the console, and holds the one that RPC sends.
type overload struct {
	error
	sent *connect.Error
}

func (o overload) Unwrap() []error { return []error{o.error, o.sent} }

func overloaded(what string, size int64) error {
	err := errcode.Unavailable.Errorf("the server is at its limit of "+what+"; nothing was done, so try again soon", size)
	sent := rpc.ErrorAs(connect.CodeResourceExhausted, err)
	sent.Meta().Set("Retry-After", "1")
	return overload{err, sent}
}

// within runs do while it holds n slots.
func within[T any](s *slots, n int, do func() (T, error)) (none T, _ error) {
	if !s.free.TryAcquire(int64(n)) {
		return none, overloaded(s.what, int64(s.size))
	}
	defer s.free.Release(int64(n))
	return do()
}

func (l *limited) slotsFor(to service.Target) *slots {
	if to.Async {
		return l.enqueues
	}
	return l.sends
}

func (l *limited) Publish(ctx context.Context, to service.Target, m sink.Message) (service.Published, error) {
	return within(l.slotsFor(to), 1, func() (service.Published, error) { return l.Service.Publish(ctx, to, m) })
}

func (l *limited) PublishBatch(ctx context.Context, to service.Target, batch []sink.Message) ([]service.Published, error) {
	s, width := l.slotsFor(to), min(len(batch), to.Width())
	return within(s, min(width, s.size), func() (all []service.Published, _ error) {
		if width <= s.size || len(batch) > service.MaxBatch {
			return l.Service.PublishBatch(ctx, to, batch)
		}
		for part := range slices.Chunk(batch, s.size) {
			results, err := l.Service.PublishBatch(ctx, to, part)
			if err != nil {
				return nil, err
			}
			all = append(all, results...)
		}
		return all, nil
	})
}

func (l *limited) Replay(ctx context.Context, id string, edit *dlq.Patch) (dlq.Replayed, error) {
	return within(l.sends, 1, func() (dlq.Replayed, error) { return l.Service.Replay(ctx, id, edit) })
}

func (l *limited) ReplayAll(ctx context.Context, b dlq.Bulk) (dlq.Summary, error) {
	return within(l.runs, 1, func() (dlq.Summary, error) { return l.Service.ReplayAll(ctx, b) })
}

func (l *limited) DiscardAll(ctx context.Context, b dlq.Bulk) (dlq.Summary, error) {
	return within(l.runs, 1, func() (dlq.Summary, error) { return l.Service.DiscardAll(ctx, b) })
}

func (l *limited) Export(ctx context.Context, w io.Writer, from service.Selection) (int64, error) {
	return within(l.runs, 1, func() (int64, error) { return l.Service.Export(ctx, w, from) })
}

func (l *limited) Import(ctx context.Context, r io.Reader, opts dlq.CopyOptions) (dlq.Copied, error) {
	return within(l.imports, 1, func() (dlq.Copied, error) { return l.Service.Import(ctx, r, opts) })
}
