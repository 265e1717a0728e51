package delivery

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/internal/record"
	tenants "github.com/parsec/parsec/internal/tenant"
	"github.com/parsec/parsec/internal/work"
	"github.com/parsec/parsec/outbox"
)

const (
	// Holds are looked at this often while there are any, and otherwise this often.
	holdsBusyPoll = time.Second
	holdsIdlePoll = 5 * time.Second
	// holdsRecheck is the longest that holds go unchecked when the DLQ shows no sign of change.
	holdsRecheck = time.Minute
	// maxRemoved bounds the removals that are remembered. A check finds the others.
	maxRemoved = 1 << 20
)

// holdWatcher releases a held key once its dead letter's lineage has gone. A
// replay or discard in this process tells it so. For every other route, and a
// process that dies between the two steps, it checks the DLQ when that changes.
type holdWatcher struct {
	e    *Engine
	wake work.Signal

	mu       sync.Mutex
	identity string
	removed  map[string]map[string]bool // by sink, lineages that are known to be gone

	// checked belongs to run.
	checked map[string]holdsCheck
}

// holdsCheck is how things stood at the last check of a sink's holds.
type holdsCheck struct {
	holds, parked, added int64
	oldest, at           time.Time
}

func newHoldWatcher(e *Engine) *holdWatcher {
	return &holdWatcher{e: e, wake: work.NewSignal(), checked: map[string]holdsCheck{}}
}

// LineagesRemoved is the DLQ's OnRemove.
func (e *Engine) LineagesRemoved(sinkName string, lineages []dlq.ID) {
	w := e.holds
	w.mu.Lock()
	defer w.mu.Unlock()
	if e.Outbox == nil || len(w.removed[sinkName]) > maxRemoved {
		return
	}
	if w.removed == nil {
		w.removed = map[string]map[string]bool{}
	}
	if w.removed[sinkName] == nil {
		w.removed[sinkName] = map[string]bool{}
	}
	for _, id := range lineages {
		w.removed[sinkName][id.String()] = true
	}
	w.wake.Send()
}

// dlqIdentity returns the DLQ's Identity, or "" if it cannot be read.
func (w *holdWatcher) dlqIdentity(ctx context.Context) string {
	w.mu.Lock()
	identity := w.identity
	w.mu.Unlock()
	if identity == "" {
		stats, _ := w.dlqStats(ctx, anySink)
		identity = stats.Identity
		w.mu.Lock()
		defer w.mu.Unlock()
		w.identity = identity
	}
	return identity
}

func (w *holdWatcher) dlqStats(ctx context.Context, sinkName string) (dlq.Stats, error) {
	ctx, cancel := context.WithTimeout(ctx, w.e.StoreTimeout)
	defer cancel()
	return w.e.DLQStore.Stat(ctx, sinkName)
}

// noteFor returns the note of a hold for a dead letter.
func (w *holdWatcher) noteFor(ctx context.Context, id string) []byte {
	return Hold{DLQ: w.dlqIdentity(ctx), Lineage: id, Entry: id}.encode()
}

// holdIn returns a row's hold, or the zero Hold if its ids are another DLQ's.
func holdIn(identity string, row *outbox.Row) Hold {
	if h := HoldOf(row); h.DLQ == identity && identity != "" {
		return h
	}
	return Hold{}
}

// HeldBy returns the id of the dead letter that a hold waits for, or "" if that is not yet known.
func (e *Engine) HeldBy(ctx context.Context, hold *outbox.Row) string {
	return holdIn(e.holds.dlqIdentity(ctx), hold).Entry
}

func (w *holdWatcher) run(ctx context.Context) {
	var failing bool
	timer := time.NewTimer(holdsBusyPoll / 4)
	defer timer.Stop()
	for {
		select {
		case <-timer.C:
		case <-w.wake:
		case <-ctx.Done():
			return
		}
		began := time.Now()
		w.releaseRemoved(w.e.detached)
		anyHolds, err := w.checkSinks(ctx)
		if err != nil && anyHolds && !failing && ctx.Err() == nil {
			w.e.Logger.Error("cannot check the dead letters of held keys; they stay held", "error", err)
		}
		if failing = err != nil; anyHolds {
			timer.Reset(holdsBusyPoll)
		} else {
			timer.Reset(holdsIdlePoll)
		}
		// However many holds and removals there are, this takes a small share of the time.
		work.Sleep(ctx, 10*time.Millisecond+min(4*time.Since(began), holdsIdlePoll))
	}
}

// eachPage calls visit with each page of a sink's holds.
func (w *holdWatcher) eachPage(ctx context.Context, sinkName string, visit func([]outbox.Row) error) error {
	for holds, err := range w.e.Pages(ctx, outbox.ScanRequest{Sink: sinkName, Holds: true}) {
		if err == nil {
			err = visit(holds)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (w *holdWatcher) release(ctx context.Context, sinkName string, holds []outbox.Row) error {
	changes := make([]outbox.Change, len(holds))
	for i, hold := range holds {
		changes[i] = outbox.Change{Row: hold, Action: outbox.Remove}
	}
	_, err := w.e.Change(ctx, outbox.SettleRequest{Sink: sinkName, Changes: changes}, false)
	return err
}

// releaseRemoved releases the holds of the lineages that this process has removed.
// If it fails, a check will.
func (w *holdWatcher) releaseRemoved(ctx context.Context) {
	w.mu.Lock()
	removed := w.removed
	w.removed = nil
	w.mu.Unlock()
	for sinkName, lineages := range removed {
		_ = w.eachPage(ctx, sinkName, func(holds []outbox.Row) error {
			identity := w.dlqIdentity(ctx)
			return w.release(ctx, sinkName, slices.DeleteFunc(holds, func(h outbox.Row) bool { return !lineages[holdIn(identity, &h).Lineage] }))
		})
	}
}

// checkSinks checks the holds of this process's sinks. Where all processes have
// the same DLQ, that is left to the one with a sink's first slice.
func (w *holdWatcher) checkSinks(ctx context.Context) (anyHolds bool, _ error) {
	if w.e.NoWorkers {
		return false, nil
	}
	stats, err := w.e.Stat(ctx)
	for _, s := range stats.Sinks {
		sender := w.e.sender(s.Name)
		if s.Holds == 0 || sender == nil {
			continue
		}
		if anyHolds = true; !w.e.OneDLQ || sliceSet(sender.slices.Load()).has(0) {
			err = cmp.Or(err, w.checkIfChanged(ctx, s))
		}
	}
	return anyHolds, err
}

func (w *holdWatcher) checkIfChanged(ctx context.Context, s outbox.SinkStats) error {
	parked, err := w.dlqStats(ctx, s.Name)
	if err != nil {
		return err
	}
	last := w.checked[s.Name]
	state := holdsCheck{holds: s.Holds, at: last.at}
	for _, queue := range parked.Sinks {
		state.parked, state.oldest = queue.Count, queue.Oldest
		for _, n := range queue.Hourly {
			state.added += n
		}
	}
	if state == last && time.Since(last.at) < holdsRecheck {
		return nil
	}
	state.at = time.Now()
	if err = w.check(ctx, s.Name, parked.Identity); err == nil {
		w.checked[s.Name] = state
	}
	return err
}

// check releases the holds for which the DLQ has no entry.
func (w *holdWatcher) check(ctx context.Context, sinkName, identity string) error {
	var doubtful []outbox.Row
	if err := w.eachPage(ctx, sinkName, func(holds []outbox.Row) error {
		missing, err := w.missing(ctx, identity, holds)
		doubtful = append(doubtful, missing...)
		return err
	}); err != nil || len(doubtful) == 0 {
		return err
	}
	// A restore writes holds before their dead letters, and suspends the outbox before either.
	if err := w.e.shared.refresh(ctx); err != nil || w.e.shared.suspended() != nil {
		return err
	}
	found, err := w.search(ctx, sinkName, identity, doubtful)
	if err != nil {
		return err
	}
	var gone []outbox.Row
	var notes []outbox.Change
	for i, hold := range doubtful {
		if h, ok := found[i]; ok {
			notes = append(notes, outbox.Change{Row: hold, Action: outbox.Annotate, Note: h.encode()})
		} else if theirs := HoldOf(&hold).DLQ; w.e.OneDLQ || theirs == "" || theirs == identity { // or it is another process's to release
			gone = append(gone, hold)
		}
	}
	for some := range slices.Chunk(gone, outbox.MaxBatch) {
		err = cmp.Or(err, w.release(ctx, sinkName, some))
	}
	for some := range slices.Chunk(notes, outbox.MaxBatch) {
		_, failure := w.e.Settle(ctx, outbox.SettleRequest{Sink: sinkName, Changes: some})
		err = cmp.Or(err, failure)
	}
	return err
}

// getAtOnce is how many dead letters are read together. Each comes with its body.
const getAtOnce = 16

// missing returns the holds whose last known entry is not in the DLQ.
func (w *holdWatcher) missing(ctx context.Context, identity string, holds []outbox.Row) (missing []outbox.Row, _ error) {
	for some := range slices.Chunk(holds, getAtOnce) {
		ids := make([]dlq.ID, len(some))
		for i := range some {
			ids[i], _ = dlq.ParseID(holdIn(identity, &some[i]).Entry)
		}
		var entries []dlq.Entry
		if asked := slices.DeleteFunc(slices.Compact(slices.SortedFunc(slices.Values(ids), dlq.ID.Compare)), dlq.ID.IsZero); len(asked) > 0 {
			limited, cancel := context.WithTimeout(ctx, w.e.StoreTimeout)
			var err error
			entries, err = w.e.DLQStore.Get(limited, asked)
			if cancel(); err != nil {
				return nil, err
			}
		}
		for i, hold := range some {
			if !slices.ContainsFunc(entries, func(e dlq.Entry) bool { return e.ID == ids[i] }) {
				missing = append(missing, hold)
			}
		}
	}
	return missing, nil
}

// search reads the DLQ for another entry of each hold's lineage or, for a hold
// that names none, of its key. It returns what it finds by the hold's index.
func (w *holdWatcher) search(ctx context.Context, sinkName, identity string, holds []outbox.Row) (map[int]Hold, error) {
	type key struct{ tenant, orderKey string }
	byLineage, byKey, found := map[dlq.ID]int{}, map[key][]int{}, map[int]Hold{}
	req := dlq.ScanRequest{Sink: sinkName, Limit: dlq.MaxBatch, MaxBytes: batchBytes}
	for i := range holds {
		lineage, err := dlq.ParseID(holdIn(identity, &holds[i]).Lineage)
		if k := (key{holds[i].Tenant, holds[i].OrderKey}); err != nil {
			byKey[k] = append(byKey[k], i)
		} else {
			byLineage[lineage] = i
		}
		if i == 0 || lineage.Compare(req.After) < 0 {
			req.After = lineage // a lineage's other entries come after its first
		}
	}
	for more := true; more && len(found) < len(holds); {
		limited, cancel := context.WithTimeout(ctx, w.e.StoreTimeout)
		records, hasMore, err := w.e.DLQStore.Scan(limited, req)
		if cancel(); err != nil {
			return nil, err
		}
		for _, r := range records {
			req.After = r.ID
			hold := Hold{DLQ: identity, Lineage: r.Root().String(), Entry: r.ID.String()}
			if i, ok := byLineage[r.Root()]; ok {
				found[i] = hold
			}
			if content := (record.Content{}); len(byKey) > 0 && content.Decode(r.Data, r.Error) && content.OrderKey != "" {
				for _, i := range byKey[key{tenants.Of(&content.Message, w.e.settings(sinkName).Routes), content.OrderKey}] {
					found[i] = hold
				}
			}
		}
		more = hasMore
	}
	return found, nil
}
