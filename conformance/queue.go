package conformance

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"
	"unicode/utf8"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/retrier"
	"github.com/parsec/parsec/sink"
)

func queueCases() []testCase {
	return []testCase{{
		name: "queue/exact",
		rule: "After reopening, an item is found by its id alone, and its message is read and replayed byte for byte, with NUL and 0xFF in every field.",
		run: func(f *fixture) {
			const odd = "\x00a\xff\r\n"
			messages := []sink.Message{
				{ID: "empty"},
				{ID: odd, Subject: odd, Body: everyByte(256), Recipient: map[string]string{odd: odd, "": ""}, Headers: map[string]string{odd: odd, "\xfe": ""}},
				{ID: "large", Subject: string(everyByte(200 << 10)), Body: everyByte(1 << 20)},
			}
			why := dlq.Failure{Reason: retrier.Terminal, Attempts: 2, Error: odd, History: []retrier.Attempt{{At: time.Now(), Error: odd}}}
			o := f.operate(accept)
			ids := mapped(messages, func(m sink.Message) dlq.ID {
				id, err := o.queue.Park(f.ctx, f.sink, m, why)
				f.ok("Park", err)
				return f.parseID(id)
			})
			f.ok("closing the queue", o.queue.Close())
			f.reopen()

			var sent sink.Message
			o = f.operate(func(_ context.Context, m sink.Message) error { sent = m; return nil })
			for i, id := range ids {
				item := o.item(id)
				f.wantMessage("Queue.Get", item.Message, messages[i])
				f.require(item.Sink == f.sink && item.Reason == why.Reason && item.Attempts == why.Attempts && len(item.History) == 1,
					"the item has sink %q, reason %q, %d attempts and the history %v", item.Sink, item.Reason, item.Attempts, item.History)
				f.require(utf8.ValidString(item.LastError) && strings.HasSuffix(item.LastError, "\r\n"), "the error text is %q", item.LastError)
				o.replay(id, dlq.Delivered)
				f.wantMessage("Replay", sent, messages[i])
			}
		},
	}, {
		name: "queue/paging",
		rule: "List is newest first. Items that are parked and discarded between pages make no other repeat or go missing.",
		run: func(f *fixture) {
			o := f.operate(accept)
			o.wantItems("at first")
			ids := o.parkMany(12)
			o.wantItems("after Park", ids...)
			var seen []dlq.ID
			for opts := (dlq.ListOptions{Limit: 4}); len(seen) <= len(ids); {
				page, listed := o.list(opts)
				f.require(len(listed) == opts.Limit, "a page has %d items, want %d", len(listed), opts.Limit)
				seen, opts.Cursor = append(seen, listed...), page.NextCursor
				if opts.Cursor == "" {
					break
				}
				o.discard(seen[len(seen)-1])
				o.parkMany(1)
			}
			f.wantIDs("the pages", seen, reversed(ids)...)
		},
	}, {
		name: "queue/concurrent",
		rule: "Messages parked at once through many queues each get an item of their own, even if they share a message id.",
		run: func(f *fixture) {
			parked := make([][]dlq.ID, workers)
			body := func(worker, i int) []byte { return fmt.Append(nil, worker, i) }
			f.together(workers, func(f *fixture, worker int) {
				o := f.operate(accept)
				for i := range 5 {
					parked[worker] = append(parked[worker], o.park(sink.Message{ID: "same", Body: body(worker, i)}))
				}
			})
			o := f.operate(accept)
			o.wantItems("after concurrent calls of Park", sorted(slices.Concat(parked...))...)
			for worker, ids := range parked {
				for i, id := range ids {
					f.wantBytes("Body", o.item(id).Body, body(worker, i))
				}
			}
		},
	}, {
		name: "queue/discard",
		rule: "Discard removes one entry for good and names the rest of its lineage, which bulk replay then skips. An unknown id is ErrNotFound.",
		run: func(f *fixture) {
			o := f.operate(refuse)
			ids := o.parkMany(2)
			family := []dlq.ID{ids[0], o.replayAndFail(ids[0]), o.replayAndFail(ids[0])}
			f.wantIDs("Remaining", mapped(o.discard(ids[1]).Remaining, f.parseID))
			f.wantIDs("Remaining", mapped(o.discard(family[0]).Remaining, f.parseID), family[1:]...)
			for _, id := range []dlq.ID{ids[0], ids[1], unknownID(), lastID()} {
				_, err := o.queue.Get(f.ctx, id.String())
				f.wantError("Queue.Get", err, dlq.ErrNotFound)
				o.wantRefused(id, dlq.ErrNotFound)
			}
			summary := f.second().operate(accept).replayAll()
			f.require(summary.Skipped == 1 && summary.Delivered == 0, "a bulk replay after a discard gave %+v", summary)
			o.wantItems("after Discard", family[1:]...)
			_, err := o.queue.DiscardLineage(f.ctx, family[2].String())
			f.ok("DiscardLineage", err)
			o.wantItems("after DiscardLineage")
		},
	}, {
		name: "queue/damaged",
		rule: "An entry that cannot be decoded is listed as damaged, is never sent, can be discarded, and hides nothing else.",
		run: func(f *fixture) {
			o := f.operate(accept)
			older := o.parkMany(1)[0]
			whole, junk := f.entry(older).Data, records(3)
			junk[0].Data, junk[1].Data, junk[2].Data = nil, everyByte(100), whole[:len(whole)-1]
			damaged := f.add(junk)
			o.wantItems("with damaged entries", slices.Concat([]dlq.ID{older}, damaged, o.parkMany(1))...)
			page, ids := o.list(dlq.ListOptions{})
			for i, item := range page.Items {
				f.require(item.Damaged == slices.Contains(damaged, ids[i]), "%s is listed with Damaged %t", item.ID, item.Damaged)
			}
			summary := o.replayAll()
			f.require(summary.Delivered == 2 && summary.Skipped == 3, "a bulk replay of 2 sound and 3 damaged items gave %+v", summary)
			for _, id := range damaged {
				o.discard(id)
			}
			o.wantItems("after Discard")
		},
	}, {
		name: "queue/lost-reply",
		rule: "When the store makes each write but its reply is lost, the queue's second try leaves one item, not two.",
		run: func(f *fixture) {
			lossy := *f
			lossy.store = &lossyStore{Store: f.store}
			o := lossy.operate(refuse)
			ids := o.parkMany(2)
			ids = append(ids, o.replayAndFail(ids[0]))
			o.wantItems("after lost replies", ids...)
			lossy.operate(accept).replay(ids[0], dlq.Delivered)
			o.wantItems("after a delivery", ids[1])
		},
	}, {
		name:      "queue/capacity",
		rule:      "A full queue refuses the next message with ErrOverflow. Replay and discard still work, and make room.",
		retention: dlq.Retention{Capacity: 2},
		run: func(f *fixture) {
			o := f.operate(refuse)
			ids := o.parkMany(2)
			_, err := o.queue.Park(f.ctx, f.sink, sink.Message{}, failure())
			f.wantError("Park", err, dlq.ErrOverflow)
			o.wantItems("after a failed replay", ids[0], ids[1], o.replayAndFail(ids[0]))
			o.discard(ids[1])
			f.operate(accept).replay(ids[0], dlq.Delivered)
			o.wantItems("after room was made", o.parkMany(2)...)
		},
	}, {
		name:      "queue/trimming",
		rule:      "With MaxLen a queue takes every message, and its oldest items are no longer found.",
		retention: dlq.Retention{MaxLen: maxLen},
		run: func(f *fixture) {
			o := f.operate(accept)
			ids := slices.Concat(o.parkMany(1), f.add(records(maxLen+trimSlack-1)), o.parkMany(2))
			o.wantItems("after trimming", f.wantTrimmed(ids)...)
			o.wantRefused(ids[0], dlq.ErrNotFound)
		},
	}}
}

// lossyStore carries out every write, and loses every other reply.
type lossyStore struct {
	dlq.Store
	writes atomic.Int64
}

func (s *lossyStore) reply(ids []dlq.ID, err error) ([]dlq.ID, error) {
	if s.writes.Add(1)%2 == 1 {
		return nil, errors.New("the reply was lost")
	}
	return ids, err
}

func (s *lossyStore) Add(ctx context.Context, req dlq.AddRequest) ([]dlq.ID, error) {
	return s.reply(s.Store.Add(ctx, req))
}

func (s *lossyStore) Settle(ctx context.Context, req dlq.SettleRequest) ([]dlq.ID, error) {
	return s.reply(s.Store.Settle(ctx, req))
}

func (s *lossyStore) Remove(ctx context.Context, req dlq.RemoveRequest) error {
	_, err := s.reply(nil, s.Store.Remove(ctx, req))
	return err
}
