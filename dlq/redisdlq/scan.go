package redisdlq

import (
	"cmp"
	"context"
	"fmt"
	"math"

	"github.com/parsec/parsec/dlq"
)

// Scan implements [dlq.Store].
func (s *Store) Scan(ctx context.Context, req dlq.ScanRequest) (records []dlq.Record, more bool, err error) {
	if err := s.ready(ctx); err != nil {
		return nil, false, err
	}
	// A page is empty before the end only if its entries were just deleted, or a guess failed.
	for more = true; more && len(records) == 0; {
		if records, more, err = s.scan(ctx, &req); err != nil {
			return nil, false, s.failed(ctx, fmt.Sprintf("reading the queue of sink %q", req.Sink), err)
		}
	}
	return records, more, nil
}

// scan reads a page, and narrows req to what lies past the point where it had to stop.
//
// XRANGE has no bound in bytes, so a script first says how far it is safe to read.
// But records never change, so a range once seen to have no large one is read in
// the same round trip as a much shorter script, on the guess that it holds the page.
func (s *Store) scan(ctx context.Context, req *dlq.ScanRequest) (records []dlq.Record, more bool, err error) {
	keys, lookUp := s.keys(req.Sink), s.lookUp(ctx, req.Sink)
	var plan *call
	guess, guessed := *req, false
	if id, known := s.smallBelow.Load(req.Sink); known {
		if below := id.(dlq.ID); req.Before.IsZero() || below.Compare(req.Before) < 0 {
			guess.Before = below
		}
		last := largeKey
		if req.Notes {
			last = notesKey
		}
		plan = s.scripts.small.call(ctx, keys[:last+1])
		page := command(ctx, rangeLine(keys, &guess, "")...)
		if err := s.conn.doAll(ctx, plan, lookUp, page); err != nil {
			return nil, false, err
		}
		if page.Err() != nil || plan.Err() != nil {
			s.smallBelow.Delete(req.Sink)
			return nil, true, nil
		}
		records, guessed = appendRecords(req.Room, req.Sink, page.Val()), true
	} else {
		plan = s.scripts.plan.call(ctx, keys, bound(req.After, "", ""), bound(req.Before, "", ""), req.Reverse, req.Limit, req.MaxBytes)
		if err := s.conn.doAll(ctx, plan, lookUp); err != nil {
			return nil, false, err
		}
	}
	reply, err := plan.Slice()
	if err != nil {
		return nil, false, err
	}
	stop, more, hasNotes := text(reply[0]), integer(reply[1]) == 1, integer(reply[2]) == 1

	whole := guess.Before == req.Before || !req.Reverse && len(records) > req.Limit
	if newest, err := dlq.ParseID(text(reply[3])); err == nil && newest.N < math.MaxInt64 {
		s.smallBelow.Store(req.Sink, dlq.ID{MS: newest.MS, N: newest.N + 1})
		whole = whole || newest.Compare(guess.Before) < 0
	} else {
		s.smallBelow.Delete(req.Sink)
	}
	if !guessed || !whole {
		page, err := s.conn.do(ctx, command(ctx, rangeLine(keys, req, stop)...))
		if err != nil {
			return nil, false, err
		}
		records = appendRecords(req.Room, req.Sink, page)
	}
	if len(records) == 0 {
		if more && req.Reverse {
			req.Before, err = dlq.ParseID(stop)
		} else if more {
			req.After, err = dlq.ParseID(stop)
		}
		return nil, more, err
	}

	n := 0
	for size := 0; n < min(len(records), req.Limit) && size < req.MaxBytes; n++ {
		size += len(records[n].Data)
	}
	records, more = records[:n], more || n < len(records)
	if req.Notes && hasNotes {
		if err := s.readNotes(ctx, keys[notesKey], records); err != nil {
			return nil, false, err
		}
	}
	return records, more, s.restore(ctx, req.Sink, entryAt(lookUp, 0))
}

// rangeLine is the command that reads req's range as far as stop, if that is set.
// It asks for one record more than the limit, to learn whether there are more.
func rangeLine(keys []string, req *dlq.ScanRequest, stop string) []any {
	name, from, to := "xrange", bound(req.After, "(", "-"), bound(req.Before, "(", "+")
	if req.Reverse {
		name, from, to = "xrevrange", to, from
	}
	return []any{name, keys[streamKey], from, cmp.Or(stop, to), "count", req.Limit + 1}
}

// bound writes one end of a range.
func bound(id dlq.ID, mark, none string) string {
	if id.IsZero() {
		return none
	}
	return mark + id.String()
}

func (s *Store) readNotes(ctx context.Context, key string, records []dlq.Record) error {
	line := append(make([]any, 0, 2+len(records)), "hmget", key)
	for i := range records {
		line = append(line, records[i].Root().String())
	}
	notes, err := s.conn.do(ctx, command(ctx, line...))
	for i, note := range list(notes) {
		if note != nil {
			records[i].Note = []byte(text(note))
		}
	}
	return err
}
