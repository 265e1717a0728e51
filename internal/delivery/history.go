package delivery

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/internal/errcode"
	"github.com/parsec/parsec/internal/history"
	"github.com/parsec/parsec/internal/work"
	"github.com/parsec/parsec/outbox"
)

// History bounds the receipts that a store keeps. A zero field takes its default.
type History struct {
	Off  bool          `json:"off,omitempty"`
	For  time.Duration `json:"for"`
	Size int64         `json:"size"`
}

// HistorySettings returns the bounds in force. A process that sends nothing
// from the outbox, and sets none, follows those that do.
func (e *Engine) HistorySettings() (h History) {
	if e.History != nil {
		h = *e.History
	} else if e.NoWorkers {
		if stored := e.shared.storedHistory(); stored != nil {
			h = *stored
		}
	}
	h.For, h.Size = cmp.Or(h.For, 24*time.Hour), cmp.Or(h.Size, 32<<20)
	return h
}

const (
	// writeBehindFor is how long the receipts of direct sends gather before they are written.
	writeBehindFor = 20 * time.Millisecond
	// maxBehindBytes is how many may wait for a slow store. Later ones are dropped.
	maxBehindBytes = 16 << 20
	// The history is trimmed at least this often while it grows, and once a minute while it does not.
	trimAfterBatches = 256
	trimAfter        = time.Second
)

// historyKeeper writes the receipts of direct sends, and keeps the history within its bounds.
type historyKeeper struct {
	e    *Engine
	wake work.Signal
	// writing is held while receipts are on their way to the store.
	writing sync.Mutex

	mu          sync.Mutex
	behind      map[string][]*behindBatch
	behindBytes int
	// What has been added since the last trimming.
	batches, bytes int64
	trimmed        time.Time
}

type behindBatch struct {
	history.Batch
	receipts int
}

func newHistoryKeeper(e *Engine) *historyKeeper {
	return &historyKeeper{e: e, wake: work.NewSignal()}
}

// added counts a batch, and returns the bounds to write it with if trimming is due.
func (k *historyKeeper) added(bytes int) *outbox.Keep {
	h := k.e.HistorySettings()
	k.mu.Lock()
	defer k.mu.Unlock()
	k.batches, k.bytes = k.batches+1, k.bytes+int64(bytes)
	if k.batches < trimAfterBatches && k.bytes < h.Size/32 && time.Since(k.trimmed) < trimAfter {
		return nil
	}
	k.batches, k.bytes, k.trimmed = 0, 0, time.Now()
	return k.keep(h)
}

func (k *historyKeeper) keep(h History) *outbox.Keep {
	return &outbox.Keep{Since: max(k.e.Now().Add(-h.For), 0), Bytes: h.Size}
}

// writeBehind has a receipt written soon. It never waits for the store.
func (k *historyKeeper) writeBehind(r *outbox.Receipt) {
	if k.e.Outbox == nil || k.e.HistorySettings().Off {
		return
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.behindBytes > maxBehindBytes {
		return
	}
	if k.behind == nil {
		k.behind = map[string][]*behindBatch{}
		k.wake.Send()
	}
	batches := k.behind[r.Sink]
	if n := len(batches); n == 0 || batches[n-1].receipts == outbox.MaxBatch {
		batches = append(batches, &behindBatch{})
		k.behind[r.Sink] = batches
	}
	b := batches[len(batches)-1]
	k.behindBytes -= b.Bytes()
	b.Add(r)
	b.receipts, k.behindBytes = b.receipts+1, k.behindBytes+b.Bytes()
}

// FlushReceipts writes the receipts that this process has yet to, so that a reader sees them.
func (e *Engine) FlushReceipts(ctx context.Context) error {
	k := e.keeper
	k.writing.Lock()
	defer k.writing.Unlock()
	k.mu.Lock()
	behind := k.behind
	k.behind, k.behindBytes = nil, 0
	k.mu.Unlock()
	for sinkName, batches := range behind {
		for _, b := range batches {
			if _, err := e.Settle(ctx, outbox.SettleRequest{Sink: sinkName, Receipts: b.Receipts(), Keep: k.added(b.Bytes())}); err != nil {
				return err
			}
		}
	}
	return nil
}

func (k *historyKeeper) run(ctx context.Context) {
	idle := time.NewTicker(min(time.Minute, max(k.e.HistorySettings().For/4, trimAfter)))
	defer idle.Stop()
	for failing := false; ctx.Err() == nil; {
		select {
		case <-k.wake:
			work.Sleep(ctx, writeBehindFor)
		case <-idle.C:
			k.trim(ctx)
		case <-ctx.Done():
		}
		err := k.e.FlushReceipts(k.e.detached)
		if err != nil && !failing && errcode.Of(err) != errcode.ConfigInvalid {
			k.e.Logger.Warn("cannot write receipts; these deliveries will be missing from the history", "error", err)
		}
		failing = err != nil
	}
	_ = k.e.FlushReceipts(k.e.detached) // there is no later chance
}

// trim drops what has aged out of a history that nothing is being added to.
func (k *historyKeeper) trim(ctx context.Context) {
	if !k.e.NoWorkers {
		k.dropUntil(ctx, k.keep(k.e.HistorySettings()))
	}
}

// dropUntil brings the history within bounds, and reports whether it dropped any.
// It stops at the receipts that came meanwhile, or it would go on for as long as they do.
func (k *historyKeeper) dropUntil(ctx context.Context, keep *outbox.Keep) (dropped bool) {
	began := k.e.Now()
	for before := (outbox.Stats{}); ; dropped = true {
		stats, err := k.e.Stat(ctx)
		if err != nil || stats.HistorySince == 0 || stats.HistorySince >= keep.Since && stats.HistoryBytes <= keep.Bytes ||
			stats.HistorySince == before.HistorySince && stats.HistoryBytes >= before.HistoryBytes || dropped && stats.HistorySince > began {
			return dropped
		}
		before = stats
		if _, err := k.e.Settle(ctx, outbox.SettleRequest{Sink: anySink, Keep: keep}); err != nil {
			return dropped
		}
	}
}

// anySink is a valid name, for a Settle that concerns the whole store.
const anySink = "-"

// giveWay drops the history for storage that is full, and reports whether that freed any room.
func (k *historyKeeper) giveWay(ctx context.Context) bool {
	dropped := k.e.Outbox != nil && k.dropUntil(ctx, &outbox.Keep{})
	if dropped {
		k.e.Logger.Warn("the store is full, so the history of deliveries was dropped to make room for messages")
	}
	return dropped
}

// GivingWay returns a DLQ's store, on the outbox's own storage, for which the
// history gives way before a dead letter is refused.
func (e *Engine) GivingWay(store dlq.Store) dlq.Store { return givingWay{store, e.keeper} }

type givingWay struct {
	dlq.Store
	keeper *historyKeeper
}

func (g givingWay) Add(ctx context.Context, req dlq.AddRequest) ([]dlq.ID, error) {
	ids, err := g.Store.Add(ctx, req)
	if errcode.Of(err) != errcode.Overflow || len(ids) > 0 {
		return ids, err
	}
	stats, statErr := g.Stat(ctx, req.Sink)
	if statErr != nil || len(stats.Sinks) > 0 && stats.Retention.Room(stats.Sinks[0].Count, 1) == 0 || !g.keeper.giveWay(ctx) {
		return ids, err // at its capacity, a queue gains nothing from more room
	}
	return g.Store.Add(ctx, req)
}
