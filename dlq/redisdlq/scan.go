package redisdlq

import (
	"cmp"
	"context"
	"fmt"
	"math"

	"github.com/redis/go-redis/v9"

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

// plan is the answer of lua/plan.lua.
type plan struct {
	stop           string
	more, hasNotes bool
}

// scan reads a page, and narrows req to what lies past the point where it had to stop.
//
// XRANGE has no bound in bytes, so a script first says how far it is safe to read.
// But records never change, so a range once seen to have no large one needs no
// script, and is read at once on the guess that it holds the page.
func (s *Store) scan(ctx context.Context, req *dlq.ScanRequest) (records []dlq.Record, more bool, err error) {
	keys, lookUp := s.keys(req.Sink), s.lookUp(ctx, req.Sink)
	var p plan
	whole := false
	if below, known := s.smallBelow.Load(req.Sink); !known {
		if p, err = s.plan(ctx, keys, req, lookUp); err != nil {
			return nil, false, err
		}
	} else if records, p.hasNotes, whole, known = s.guess(ctx, keys, *req, below.(dlq.ID), lookUp); !known {
		s.smallBelow.Delete(req.Sink)
		return nil, true, nil
	}
	if !whole {
		if records, err = s.readRange(ctx, req.Sink, rangeLine(keys, req, p.stop)); err != nil {
			return nil, false, err
		}
	}
	stop, more := p.stop, p.more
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
	if req.Notes && p.hasNotes {
		if err := s.readNotes(ctx, keys[notesKey], records); err != nil {
			return nil, false, err
		}
	}
	return records, more, s.restore(ctx, req.Sink, lookUp)
}

func (s *Store) plan(ctx context.Context, keys []string, req *dlq.ScanRequest, lookUp *call) (plan, error) {
	ask := s.scripts.plan.call(ctx, keys, bound(req.After, "", ""), bound(req.Before, "", ""), req.Reverse, req.Limit, req.MaxBytes)
	if err := s.conn.doAll(ctx, ask, lookUp); err != nil {
		return plan{}, err
	}
	reply, err := ask.Slice()
	if err != nil {
		return plan{}, err
	}
	s.markSmall(req.Sink, text(reply[3]))
	return plan{stop: text(reply[0]), more: integer(reply[1]) == 1, hasNotes: integer(reply[2]) == 1}, nil
}

// markSmall notes that no record up to newest is large, unless that is not an id.
func (s *Store) markSmall(sink, newest string) bool {
	id, err := dlq.ParseID(newest)
	if err != nil || id.N == math.MaxInt64 {
		return false
	}
	s.smallBelow.Store(sink, dlq.ID{MS: id.MS, N: id.N + 1})
	return true
}

// guess reads the part of req's range that lies below an id, and reports whether
// that was the whole page. Unless it is ok, the scan needs a plan.
func (s *Store) guess(ctx context.Context, keys []string, req dlq.ScanRequest, below dlq.ID, lookUp *call) (records []dlq.Record, hasNotes, whole, ok bool) {
	// The order matters: if none is large now, none up to the newest was.
	newer, large := command(ctx, "xrevrange", keys[streamKey], "+", below.String(), "count", 1), command(ctx, "exists", keys[largeKey])
	calls := []*call{newer, large, lookUp}
	if req.Notes {
		calls = append(calls, command(ctx, "exists", keys[notesKey]))
	}
	if whole = !req.Before.IsZero() && req.Before.Compare(below) <= 0; !whole {
		req.Before = below
	}
	if records, ok = s.readRaw(ctx, req.Sink, rangeLine(keys, &req, ""), calls...); !ok || newer.Err() != nil || large.Val() != int64(0) {
		return nil, false, false, false
	}
	hasNotes = req.Notes && calls[3].Val() != int64(0)
	entries := list(newer.Val())
	if len(entries) == 0 {
		return records, hasNotes, true, true
	}
	return records, hasNotes, whole || !req.Reverse && len(records) > req.Limit, s.markSmall(req.Sink, text(list(entries[0])[0]))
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

// readRaw sends a range command after some calls. It does not say why it failed:
// go-redis retries, and follows a redirection, only where it decodes the reply.
func (s *Store) readRaw(ctx context.Context, sink string, line []any, calls ...*call) (records []dlq.Record, ok bool) {
	reply := &rawReply{entryBytes: int(s.entryBytes.Load())}
	err := s.conn.await(ctx, func() error {
		read := redis.NewRawWriteToCmd(ctx, reply, line...)
		send(ctx, s.conn.client, calls, read)
		return read.Err()
	})
	if err != nil || reply.size == 0 || reply.buf[0] != '*' {
		return nil, false
	}
	if records = (&decoder{sink: sink}).records(reply.buf[:reply.size]); len(records) > 0 {
		s.entryBytes.Store(int64(min(reply.size/len(records), largeBytes)))
	}
	return records, true
}

func (s *Store) readRange(ctx context.Context, sink string, line []any) ([]dlq.Record, error) {
	records, ok := s.readRaw(ctx, sink, line)
	if ok {
		return records, nil
	}
	reply, err := s.conn.do(ctx, command(ctx, line...))
	for _, g := range (&decoder{sink: sink}).grants(reply) {
		records = append(records, g.Record)
	}
	return records, err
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
