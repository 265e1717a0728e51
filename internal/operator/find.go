package operator

import (
	"context"
	"fmt"
	"iter"
	"time"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/internal/delivery"
	"github.com/parsec/parsec/internal/errcode"
	"github.com/parsec/parsec/outbox"
	"github.com/parsec/parsec/retrier"
)

const maxMatches = 1000

// search is one call of Find.
type search struct {
	*Operator
	sinks scope
	outbox.Found
}

// Find looks for a message in the order in which it moves, so that it misses none in motion.
func (o *Operator) Find(ctx context.Context, messageID string, sinks scope) (outbox.Found, error) {
	if messageID == "" {
		return outbox.Found{}, errcode.InvalidArgument.Errorf("the message id is empty; give the one to look for")
	}
	if err := sinks.check(); err != nil {
		return outbox.Found{}, err
	}
	hasOutbox, err := o.hasOutbox(ctx)
	if err != nil {
		return outbox.Found{}, err
	}
	s := &search{Operator: o, sinks: sinks, Found: outbox.Found{MessageID: messageID, Matches: []outbox.Match{}}}
	steps := []func(context.Context) error{s.inDLQ}
	if hasOutbox {
		steps = []func(context.Context) error{s.inOutbox, s.inDLQ, s.inOutboxAgain, s.inHistory}
	}
	for _, step := range steps {
		if err := step(ctx); err != nil {
			return outbox.Found{}, err
		}
	}
	if len(s.Matches) == 0 {
		s.Note = fmt.Sprintf("nothing was found for the message id %.100q; %s", messageID, s.reach(hasOutbox))
	}
	return s.Found, nil
}

// reach says how far back the history goes.
func (s *search) reach(hasOutbox bool) string {
	switch {
	case !s.HistorySince.IsZero():
		return "the history reaches back to " + s.HistorySince.Format(time.RFC3339)
	case !hasOutbox:
		return "there is no outbox, so no history of deliveries is kept"
	case s.engine.HistorySettings().Off:
		return "the history of deliveries is turned off"
	}
	return "the history of deliveries is empty"
}

// add reports whether there is room for more.
func (s *search) add(m outbox.Match) bool {
	if m.History == nil {
		m.History = []retrier.Attempt{}
	}
	if s.Truncated = len(s.Matches) == maxMatches; !s.Truncated {
		s.Matches = append(s.Matches, m)
	}
	return !s.Truncated
}

func matchOf(item *dlq.Item) outbox.Match {
	return outbox.Match{
		Sink: item.Sink, State: item.State, Tenant: item.Tenant, ID: item.ID, Subject: item.Subject, OrderKey: item.OrderKey,
		AcceptedAt: item.AcceptedAt, NextAttemptAt: item.NextAttemptAt, HeldBy: item.HeldBy,
		Attempts: item.Attempts, Reason: item.Reason, LastError: item.LastError, History: item.History,
	}
}

func (s *search) inOutbox(ctx context.Context) error {
	for item, err := range s.items(ctx, outbox.ScanRequest{Sink: s.sinks.only(), IDHashes: []int64{delivery.IDHash(s.MessageID)}, Reverse: true}) {
		if err != nil {
			return err
		}
		if (item.Message.ID == s.MessageID || item.Damaged) && s.sinks.has(item.Sink) && !s.add(matchOf(&item)) {
			break
		}
	}
	return nil
}

// inOutboxAgain finds a message that an async replay has moved out of the DLQ meanwhile.
func (s *search) inOutboxAgain(ctx context.Context) error {
	if len(s.Matches) > 0 {
		return nil
	}
	return s.inOutbox(ctx)
}

func (s *search) inDLQ(ctx context.Context) error {
	names, err := s.parkedSinks(ctx, s.sinks)
	if err != nil {
		return err
	}
	for _, name := range names {
		for item, err := range s.deadLetters(ctx, name, dlq.Filter{MessageID: s.MessageID}) {
			if err != nil {
				return err
			}
			m := matchOf(item)
			if m.State, m.At, m.Tenant = dlq.StateDeadLettered, item.At, s.engine.TenantOf(name, &item.Message); !s.add(m) {
				return nil
			}
		}
	}
	return nil
}

// deadLetters yields a sink's matching dead letters, newest first. An error ends them.
func (o *Operator) deadLetters(ctx context.Context, sinkName string, f dlq.Filter) iter.Seq2[*dlq.Item, error] {
	return func(yield func(*dlq.Item, error) bool) {
		for opts := (dlq.ListOptions{Filter: f}); ; opts.Limit = dlq.MaxPageSize {
			page, err := o.parked.List(ctx, sinkName, opts)
			if err != nil {
				yield(nil, err)
			}
			for i := range page.Items {
				if !yield(&page.Items[i], nil) {
					return
				}
			}
			if opts.Cursor = page.NextCursor; opts.Cursor == "" {
				return
			}
		}
	}
}

func (s *search) inHistory(ctx context.Context) error {
	page, err := s.receipts(ctx, outbox.ReceiptOptions{Sinks: s.sinks, Filter: dlq.Filter{MessageID: s.MessageID}, Limit: maxMatches})
	for _, r := range page.Receipts {
		s.add(outbox.Match{Sink: r.Sink, State: stateOf(&r), Tenant: r.Tenant, AcceptedAt: r.AcceptedAt, At: r.At, Attempts: r.Attempts, History: r.History})
	}
	s.HistorySince, s.Truncated = page.HistorySince, s.Truncated || page.NextCursor != ""
	return err
}
