package redisdlq

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/redis/go-redis/v9"

	"github.com/parsec/parsec/dlq"
)

// Get implements [dlq.Store].
func (s *Store) Get(ctx context.Context, ids []dlq.ID) ([]dlq.Entry, error) {
	if err := s.ready(ctx); err != nil {
		return nil, err
	}
	found, err := s.get(ctx, ids)
	if err != nil {
		return nil, s.failed(ctx, "reading items", err)
	}
	entries := make([]dlq.Entry, 0, len(found))
	for _, id := range ids {
		if entry := found[id]; entry != nil {
			entries = append(entries, *entry)
		}
	}
	return entries, nil
}

func (s *Store) get(ctx context.Context, ids []dlq.ID) (map[dlq.ID]*dlq.Entry, error) {
	bySink, strangers := s.group(ids)
	if len(strangers) > 0 {
		if _, err := s.loadRegistry(ctx); err != nil {
			return nil, err
		}
		bySink, strangers = s.group(ids)
	}
	if len(strangers) > 0 {
		// An entry that another program wrote has no sink's number in its id.
		for _, sink := range s.registry.sinks() {
			bySink[sink] = append(bySink[sink], strangers...)
		}
	}

	sinks := slices.Sorted(maps.Keys(bySink))
	calls := make([]*call, len(sinks))
	for i, sink := range sinks {
		get := s.scripts.get
		calls[i] = get.callWith(ctx, appendIDs(get.head(s.keys(sink), len(bySink[sink])), bySink[sink]))
	}
	if err := s.conn.doAll(ctx, calls...); err != nil {
		return nil, err
	}
	found := make(map[dlq.ID]*dlq.Entry, len(ids))
	for i, c := range calls {
		if c.Err() != nil {
			return nil, c.Err()
		}
		grants := (&decoder{sink: sinks[i]}).grants(c.Val())
		for j := range grants {
			found[grants[j].ID] = &grants[j].Entry
		}
	}
	return found, nil
}

// group sorts ids by sink, and returns apart those of no known sink.
func (s *Store) group(ids []dlq.ID) (bySink map[string][]dlq.ID, strangers []dlq.ID) {
	bySink = map[string][]dlq.ID{}
	for _, id := range ids {
		if sink, known := s.registry.sinkOf(id); known {
			bySink[sink] = append(bySink[sink], id)
		} else {
			strangers = append(strangers, id)
		}
	}
	return bySink, strangers
}

// Scan implements [dlq.Store].
func (s *Store) Scan(ctx context.Context, req dlq.ScanRequest) (records []dlq.Record, more bool, err error) {
	if err := s.ready(ctx); err != nil {
		return nil, false, err
	}
	// A page is empty before the end only if its entries were just deleted.
	for more = true; more && len(records) == 0; {
		if records, more, err = s.scan(ctx, &req); err != nil {
			return nil, false, s.failed(ctx, fmt.Sprintf("reading the queue of sink %q", req.Sink), err)
		}
	}
	return records, more, nil
}

// scan reads a page, and narrows req to what lies past the point where it had to stop.
func (s *Store) scan(ctx context.Context, req *dlq.ScanRequest) (records []dlq.Record, more bool, err error) {
	keys := s.keys(req.Sink)
	plan := s.scripts.plan.call(ctx, keys, bound(req.After, "", ""), bound(req.Before, "", ""), req.Reverse, req.Limit, req.MaxBytes)
	lookUp := s.lookUp(ctx, req.Sink)
	if err := s.conn.doAll(ctx, plan, lookUp); err != nil {
		return nil, false, err
	}
	reply, err := plan.Slice()
	if err != nil {
		return nil, false, err
	}
	stop, more, hasNotes := text(reply[0]), integer(reply[1]) == 1, integer(reply[2]) == 1

	name, from, to, start := "xrange", bound(req.After, "(", "-"), bound(req.Before, "(", "+"), &req.After
	if req.Reverse {
		name, from, to, start = "xrevrange", to, from, &req.Before
	}
	if stop != "" {
		to = stop
		if *start, err = dlq.ParseID(stop); err != nil {
			return nil, false, err
		}
	}
	if records, err = s.readRange(ctx, req.Sink, name, keys[streamKey], from, to, "count", req.Limit+1); err != nil || len(records) == 0 {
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
	return records, more, s.restore(ctx, req.Sink, lookUp)
}

// bound writes one end of a range.
func bound(id dlq.ID, mark, none string) string {
	if id.IsZero() {
		return none
	}
	return mark + id.String()
}

func (s *Store) readRange(ctx context.Context, sink string, line ...any) ([]dlq.Record, error) {
	d := decoder{sink: sink}
	var raw []byte
	err := s.conn.await(ctx, func() error {
		// A reply grows in a buffer that is reused, and is copied once at its final size.
		buf := s.buffers.Get().(*bytes.Buffer)
		defer s.buffers.Put(buf)
		buf.Reset()
		err := s.conn.client.Process(ctx, redis.NewRawWriteToCmd(ctx, buf, line...))
		raw = bytes.Clone(buf.Bytes())
		return err
	})
	if err == nil && len(raw) > 0 && raw[0] == '*' {
		return d.records(raw), nil
	}
	// go-redis retries, and follows a redirection, only if it decodes the reply.
	reply, err := s.conn.do(ctx, command(ctx, line...))
	var records []dlq.Record
	for _, g := range d.grants(reply) {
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
