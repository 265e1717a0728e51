package admin

import (
	"context"
	"io"
	"slices"
	"sync/atomic"

	"github.com/parsec/parsec/admin/internal/auth"
	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/internal/service"
	"github.com/parsec/parsec/internal/tenant"
	"github.com/parsec/parsec/sink"
)

// limited is a Service that keeps to what a server can hold. Each kind of call
// has its own pool, so sends that wait for a retry delay nothing else. Its
// calls need a context from memory.track.
type limited struct {
	service.Service
	queue                          *dlq.Queue
	oneSink                        atomic.Bool
	sends, enqueues, runs, imports *pool
}

// limit leaves oneSink and the size of sends for Handler.apply to set.
func limit(s service.Service, queue *dlq.Queue) *limited {
	return &limited{
		Service:  s,
		queue:    queue,
		sends:    newPool(0, "%d sends in flight (MaxSends, or max_in_flight in a config file)"),
		enqueues: newPool(16_384, "%d messages on their way to the outbox"),
		runs:     newPool(16, "%d bulk runs and exports at a time"),
		imports:  newPool(2, "%d imports at a time"),
	}
}

// within runs do while o holds n of a pool.
func within[T any](p *pool, o owner, n int, do func() (T, error)) (none T, _ error) {
	if err := p.take(o, int64(n)); err != nil {
		return none, err
	}
	defer p.give(o, int64(n))
	return do()
}

// asRun is within for one long call, which ends if the caller's token is revoked.
func asRun[T any](ctx context.Context, p *pool, o owner, do func(context.Context) (T, error)) (T, error) {
	ctx, stop := auth.UntilRevoked(ctx)
	defer stop()
	return within(p, o, 1, func() (T, error) { return do(ctx) })
}

// share is a sink's owner in a pool of calls. A server's only sink may have them all.
func (l *limited) share(sinkName, tenantName string) owner {
	if l.oneSink.Load() {
		sinkName = ""
	}
	return owner{sinkName, tenantName}
}

func sendOwner(sinkName, tenantName string) owner { return owner{"send " + sinkName, tenantName} }

// admit counts a request's bytes against its sink, and says where its messages count.
func (l *limited) admit(ctx context.Context, to service.Target, messages ...sink.Message) (*pool, owner, error) {
	if to.Async {
		// The share is apart from that of sends, so a sink that is down still takes enqueues.
		return l.enqueues, l.share(to.Sink, ""), usageOf(ctx).assign(owner{group: "enqueue " + to.Sink})
	}
	name := commonTenant(messages...)
	return l.sends, l.share(to.Sink, name), usageOf(ctx).assign(sendOwner(to.Sink, name))
}

// commonTenant is empty unless all the messages have one tenant.
func commonTenant(messages ...sink.Message) (name string) {
	for i := range messages {
		next := tenant.Of(&messages[i], true)
		if i > 0 && next != name {
			return ""
		}
		name = next
	}
	return name
}

func (l *limited) Publish(ctx context.Context, to service.Target, m sink.Message) (service.Published, error) {
	p, o, err := l.admit(ctx, to, m)
	if err != nil {
		return service.Published{}, err
	}
	return within(p, o, 1, func() (service.Published, error) { return l.Service.Publish(ctx, to, m) })
}

func (l *limited) PublishBatch(ctx context.Context, to service.Target, batch []sink.Message) ([]service.Published, error) {
	if err := service.CheckBatch(len(batch)); err != nil {
		return nil, err
	}
	p, o, err := l.admit(ctx, to, batch...)
	if err != nil {
		return nil, err
	}
	// Under a small limit, a batch goes in parts that fit one sink's share.
	width, most := min(len(batch), to.Width()), max(int(p.size.Load())*shareFactor/(shareFactor+1), 1)
	return within(p, o, min(width, most), func() (all []service.Published, _ error) {
		if width <= most || to.Async {
			return l.Service.PublishBatch(ctx, to, batch)
		}
		// Any send time is refused with the first part, before a message is sent.
		for part := range slices.Chunk(batch, most) {
			results, err := l.Service.PublishBatch(ctx, to, part)
			if err != nil {
				return nil, err
			}
			all = append(all, results...)
		}
		return all, nil
	})
}

func (l *limited) Replay(ctx context.Context, id string, edit *dlq.Patch) (none dlq.Replayed, _ error) {
	// Only the item knows its sink and size. If it cannot be read, the replay
	// says why, and records that in the audit trail.
	type summary struct {
		sink, tenant string
		bytes        int64
	}
	item, err := read(ctx, small, func() (summary, error) {
		it, _ := l.queue.Get(ctx, id)
		return summary{it.Sink, commonTenant(it.Message), itemBytes(it)}, nil
	})
	if err != nil {
		return none, err
	}
	u, o := usageOf(ctx), sendOwner(item.sink, item.tenant)
	if err := u.assign(o); err != nil {
		return none, err
	}
	return within(l.sends, l.share(item.sink, item.tenant), 1, func() (dlq.Replayed, error) {
		release, err := u.awaitItem(ctx, o, item.bytes)
		if err != nil {
			return none, err
		}
		defer release()
		return l.Service.Replay(ctx, id, edit)
	})
}

func (l *limited) ReplayAsync(ctx context.Context, id string, edit *dlq.Patch) (dlq.Replayed, error) {
	return read(ctx, small, func() (dlq.Replayed, error) { return l.Service.ReplayAsync(ctx, id, edit) })
}

func (l *limited) Show(ctx context.Context, id string) (service.Shown, error) {
	size := func(s *service.Shown) int64 { return itemBytes(s.Item) + itemBytes(s.Lineage...) }
	return read(ctx, size, func() (service.Shown, error) { return l.Service.Show(ctx, id) })
}

func (l *limited) Discard(ctx context.Context, id string, lineage bool) (dlq.Discarded, error) {
	return read(ctx, small, func() (dlq.Discarded, error) { return l.Service.Discard(ctx, id, lineage) })
}

func (l *limited) List(ctx context.Context, from service.Selection, limit int, cursor string) (dlq.Page, error) {
	run := scan[dlq.Page]
	if from.Filter.IsZero() {
		run = read[dlq.Page]
	}
	size := func(p *dlq.Page) int64 { return itemBytes(p.Items...) }
	return run(ctx, size, func() (dlq.Page, error) { return l.Service.List(ctx, from, limit, cursor) })
}

func (l *limited) Count(ctx context.Context, from service.Selection) (int64, error) {
	if from.Filter.IsZero() { // no item is read
		return l.Service.Count(ctx, from)
	}
	return scan(ctx, small, func() (int64, error) { return l.Service.Count(ctx, from) })
}

func (l *limited) Causes(ctx context.Context, from service.Selection) (dlq.Causes, error) {
	size := func(c *dlq.Causes) int64 { return int64(len(c.Causes)) * dlq.MaxErrorBytes }
	return scan(ctx, size, func() (dlq.Causes, error) { return l.Service.Causes(ctx, from) })
}

func (l *limited) ReplayAll(ctx context.Context, b dlq.Bulk) (dlq.Summary, error) {
	return asRun(ctx, l.runs, l.share(b.Sink, ""), func(ctx context.Context) (dlq.Summary, error) { return l.Service.ReplayAll(ctx, b) })
}

// DiscardAll and Export wait for no receiver, so they need no share.

func (l *limited) DiscardAll(ctx context.Context, b dlq.Bulk) (dlq.Summary, error) {
	return asRun(ctx, l.runs, owner{}, func(ctx context.Context) (dlq.Summary, error) { return l.Service.DiscardAll(ctx, b) })
}

func (l *limited) Export(ctx context.Context, w io.Writer, from service.Selection) (int64, error) {
	return asRun(ctx, l.runs, owner{}, func(ctx context.Context) (int64, error) { return l.Service.Export(ctx, w, from) })
}

func (l *limited) Import(ctx context.Context, r io.Reader, opts dlq.CopyOptions) (dlq.Copied, error) {
	return within(l.imports, owner{}, 1, func() (dlq.Copied, error) { return l.Service.Import(ctx, r, opts) })
}
