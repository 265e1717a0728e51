package conformance

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/sink"
)

func replayCases() []testCase {
	return []testCase{{
		name: "replay/fails-again",
		rule: "A replay that fails, after a full budget of attempts, adds an item that names the lineage's first. The original stays as it was.",
		run: func(f *fixture) {
			o := f.operate(refuse)
			first := o.parkMany(1)[0]
			original := f.entry(first).Record
			second := o.replayAndFail(first)
			third := o.replayAndFail(second)
			o.wantItems("after two failed replays", first, second, third)
			f.wantRecord("Get", f.entry(first).Record, original, first)
			for _, id := range []dlq.ID{second, third} {
				item := o.item(id)
				f.wantMessage("Queue.Get", item.Message, o.item(first).Message)
				f.require(item.ReplayOf == first.String() && item.Attempts == replayAttempts && item.LastError == "still down",
					"the new item is a replay of %q, with %d attempts and the error %q", item.ReplayOf, item.Attempts, item.LastError)
			}
		},
	}, {
		name: "replay/delivers",
		rule: "A replay that delivers removes the item's whole lineage, and nothing else.",
		run: func(f *fixture) {
			down, up := f.operate(refuse), f.second().operate(accept)
			ids := down.parkMany(3)
			middle := down.replayAndFail(ids[0])
			down.replayAndFail(ids[0])
			up.replay(middle, dlq.Delivered)
			up.replay(ids[2], dlq.Delivered)
			down.wantItems("after deliveries", ids[1])
			down.wantRefused(ids[0], dlq.ErrNotFound)
		},
	}, {
		name: "replay/does-not-grow",
		rule: "Through 100 failed replays with a huge error text no entry grows, and the lineage keeps its first entry and its ten newest.",
		run: func(f *fixture) {
			huge := errors.New(strings.Repeat("x\x00\xff", 100_000))
			o := f.operate(func(context.Context, sink.Message) error { return huge })
			ids, limit := o.parkMany(1), 0
			for round := range 100 {
				ids = append(ids, o.replayAndFail(ids[round]))
				e := f.entry(ids[round+1])
				size := len(e.Data) + len(e.Error) + len(e.Note)
				if round == 0 {
					limit = size
				}
				f.require(size <= limit && len(e.Error) <= dlq.MaxErrorBytes, "the entry of round %d has %d bytes, and the first had %d", round+1, size, limit)
			}
			o.wantItems("after 100 failed replays", slices.Delete(ids, 1, len(ids)-10)...)
		},
	}, {
		name: "replay/busy",
		rule: "While one queue replays an item, another gets ErrBusy for its whole lineage. A dead process's lease blocks only until it runs out.",
		run: func(f *fixture) {
			rival := f.second().operate(refuse)
			first := rival.parkMany(1)[0]
			second := rival.replayAndFail(first)
			f.hold("dead", brief, first)
			f.awaitExpiry()
			var meanwhile error
			f.operate(func(context.Context, sink.Message) error {
				meanwhile = catch(func() {
					rival.wantRefused(first, dlq.ErrBusy)
					rival.wantRefused(second, dlq.ErrBusy)
				})
				return nil
			}).replay(second, dlq.Delivered)
			f.require(meanwhile == nil, "during a replay: %w", meanwhile)
			rival.wantItems("after the delivery")
		},
	}, {
		name: "replay/stalled",
		rule: "A replay that fails after its item was removed does not bring the item back.",
		run: func(f *fixture) {
			ids := f.operate(accept).parkMany(1)
			var removal error
			o := f.operate(func(ctx context.Context, m sink.Message) error {
				removal = f.store.Remove(ctx, dlq.RemoveRequest{Sink: f.sink, Lineages: ids})
				return refuse(ctx, m)
			})
			o.replay(ids[0], dlq.DeadLettered)
			f.ok("Remove", removal)
			o.wantItems("after the replay")
		},
	}, {
		name: "replay/cancelled",
		rule: "A replay that is cancelled leaves the item, free for the next. One that delivered as it was cancelled still removes it.",
		run: func(f *fixture) {
			id := f.operate(accept).parkMany(1)[0]
			for _, sendErr := range []error{context.Canceled, nil} {
				ctx, cancel := context.WithCancel(f.ctx)
				o := f.operate(func(context.Context, sink.Message) error { cancel(); return sendErr })
				o.wantItems("before the replay", id)
				_, err := o.queue.Replay(ctx, id.String())
				cancel()
				f.ok("Replay", err)
			}
			f.wantLog("after the delivery")
		},
	}, {
		name: "replay/bulk-ends",
		rule: "A bulk replay into a sink that still fails covers each lineage that was there at its start, once, however many items arrive.",
		run: func(f *fixture) {
			const n = 12
			producer := f.second().operate(refuse)
			producer.replayAndFail(producer.parkMany(n)[0])
			var sends, late atomic.Int64
			summary := f.operate(func(ctx context.Context, m sink.Message) error {
				if sends.Add(1); m.ID == "late" {
					late.Add(1)
					return nil
				}
				_, err := producer.queue.Park(ctx, f.sink, sink.Message{ID: "late"}, failure())
				return errors.Join(err, refuse(ctx, m))
			}).replayAll()
			f.require(summary.Matched == n && summary.Failed == n && sends.Load() == n*replayAttempts && late.Load() == 0,
				"over %d lineages there were %d sends, %d of late items, and the summary is %+v", n, sends.Load(), late.Load(), summary)
			count, want := f.stat().Count, int64(n+1+n+n*replayAttempts)
			f.require(count == want, "Count is %d, want %d: the originals, the failures and the late items", count, want)
		},
	}, {
		name: "replay/two-operators",
		rule: "Two queues that replay the same 1,000 items at once send each exactly once.",
		run: func(f *fixture) {
			var sends [1000]atomic.Int64
			// Many callers share each write to the store.
			const callers = 100
			o := f.operate(accept)
			f.together(callers, func(f *fixture, caller int) {
				for i := caller; i < len(sends); i += callers {
					operator{f, o.queue}.park(sink.Message{Body: []byte{byte(i >> 8), byte(i)}})
				}
			})
			var delivered atomic.Int64
			f.together(2, func(f *fixture, _ int) {
				delivered.Add(f.operate(func(_ context.Context, m sink.Message) error {
					sends[int(m.Body[0])<<8|int(m.Body[1])].Add(1)
					return nil
				}).replayAll().Delivered)
			})
			for i := range sends {
				f.require(sends[i].Load() == 1, "item %d was sent %d times", i, sends[i].Load())
			}
			f.require(delivered.Load() == int64(len(sends)), "the two summaries count %d deliveries", delivered.Load())
			o.wantItems("after both replays")
		},
	}}
}
