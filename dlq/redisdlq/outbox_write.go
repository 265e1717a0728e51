package redisdlq

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/parsec/parsec/internal/errcode"
	"github.com/parsec/parsec/outbox"
)

// maxValueBytes is the longest value that Redis takes, unless it is set to take less.
const maxValueBytes = 512 << 20

// argument returns b for use in a command, copied if the command may outlive the call.
func (c *conn) argument(ctx context.Context, b []byte) any {
	switch {
	case len(b) == 0:
		return ""
	case c.mayAbandon(ctx):
		return bytes.Clone(b)
	}
	return b
}

// The flags that lua/outbox/put.lua takes for a row, and the digit that it answers besides an Outcome.
const (
	forcedRow     = 1
	rowWithExtras = 2
	firstOfKey    = '4'
)

// Put implements [outbox.Store].
func (o *outboxStore) Put(ctx context.Context, req outbox.PutRequest) ([]outbox.PutResult, error) {
	const doing = "adding to the outbox"
	flags, rows := make([]byte, len(req.Rows)), make([]any, 0, 2*len(req.Rows))
	var extras []any
	headers := make([]byte, 0, 96*len(req.Rows))
	for i := range req.Rows {
		row := &req.Rows[i]
		data, unique := row.Data, any("")
		if row.Rank == outbox.Hold {
			data = nil
		}
		if len(data) > maxValueBytes {
			return nil, o.failed(ctx, doing, errcode.InvalidArgument.Errorf("a message of %d bytes is more than the %d that Redis takes; send a smaller one", len(data), maxValueBytes))
		}
		if row.Force {
			flags[i] = forcedRow
		}
		if row.UniqueUntil != 0 {
			unique = appendNumber(slices.Clone(row.Unique[:]), row.UniqueUntil)
		}
		if row.UniqueUntil != 0 || len(row.Note) > 0 {
			flags[i], extras = flags[i]|rowWithExtras, append(extras, o.conn.argument(ctx, row.Note), unique)
		}
		start := len(headers)
		headers = appendHeader(headers, &row.Row, len(data))
		rows = append(rows, headers[start:], o.conn.argument(ctx, data))
	}
	put := func(script *script, onlyRepeat bool, rows []any) (any, error) {
		line := append(script.head(o.keys, 8+len(rows)), req.Key.Writer, fmt.Sprintf("%019d", req.Key.N), onlyRepeat,
			int64(req.Now), req.Room.Sink, req.Room.Crowded, req.Room.Tenant, flags)
		return o.write(ctx, script.callWith(ctx, append(line, rows...)))
	}

	reply, err := put(o.scripts.put, false, append(rows, extras...))
	if full := err; full != nil && redis.IsOOMError(full) {
		// The first try of a repeated Put may be what filled the server.
		if reply, err = put(o.scripts.putAlways, true, nil); err == nil && text(reply) == "" {
			err = full
		}
	}
	if err != nil {
		return nil, o.failed(ctx, doing, err)
	}
	first, outcomes := numberAt(text(reply)), text(reply)[8:]
	results := make([]outbox.PutResult, len(outcomes))
	for i := range results {
		if results[i].First = outcomes[i] == firstOfKey; !results[i].First {
			results[i].Outcome = outbox.Outcome(outcomes[i] - '0')
		}
		if results[i].Outcome == outbox.Stored {
			results[i].Seq = first + int64(i)
		}
	}
	return results, nil
}

// Settle implements [outbox.Store].
func (o *outboxStore) Settle(ctx context.Context, req outbox.SettleRequest) ([]outbox.ChangeResult, error) {
	// Only notes and receipts need room, and only Redis knows whether there is any.
	script, notes := o.scripts.settleAlways, slices.ContainsFunc(req.Changes, func(c outbox.Change) bool { return len(c.Note) > 0 })
	if notes || req.Receipts != nil {
		script = o.scripts.settle
	}
	reply, err := o.write(ctx, o.settleCall(ctx, script, &req))
	if err != nil && redis.IsOOMError(err) && !notes {
		req.Receipts = nil
		reply, err = o.write(ctx, o.settleCall(ctx, o.scripts.settleAlways, &req))
	}
	if err != nil {
		return nil, o.failed(ctx, fmt.Sprintf("changing messages of sink %q in the outbox", req.Sink), err)
	}
	results := make([]outbox.ChangeResult, len(req.Changes))
	for i, digit := range text(reply) {
		results[i] = outbox.ChangeResult{Found: digit != '0', Advanced: digit == '2', Late: digit == '3'}
	}
	return results, nil
}

// settleCall lays out the arguments of lua/outbox/settle.lua.
func (o *outboxStore) settleCall(ctx context.Context, script *script, req *outbox.SettleRequest) *call {
	actions := make([]byte, len(req.Changes))
	line := append(script.head(o.keys, 8+len(req.Changes)), sinkBytes(req.Sink), int64(req.Now), actions)
	if r := req.Receipts; r != nil {
		line = append(line, numberBytes(r.At), o.conn.argument(ctx, r.Keys), o.conn.argument(ctx, r.Data))
	} else {
		line = append(line, "", "", "")
	}
	if req.Keep != nil {
		line = append(line, int64(req.Keep.Since), req.Keep.Bytes)
	} else {
		line = append(line, "", "")
	}
	for i := range req.Changes {
		actions[i] = byte(req.Changes[i].Action)
		line = append(line, numberBytes(req.Changes[i].Row.Seq))
	}
	for i := range req.Changes {
		if c := &req.Changes[i]; c.Action != outbox.Remove {
			line = append(line, numberBytes(c.Due), o.conn.argument(ctx, c.Note))
		}
	}
	for _, r := range req.Rewrite {
		line = append(line, numberBytes(r.ID), o.conn.argument(ctx, r.Was), o.conn.argument(ctx, r.Keys), o.conn.argument(ctx, r.Data))
	}
	settle := script.callWith(ctx, line)
	settle.once = true
	return settle
}

// Sync implements [outbox.Store]. It waits for replicas if it is given writes.
func (o *outboxStore) Sync(ctx context.Context, req outbox.SyncRequest) (outbox.SyncResult, error) {
	line := append(o.scripts.sync.head(o.keys, 4+4*len(req.Writes)), req.Since, req.Watch, req.Cursor, req.Writer)
	for _, w := range req.Writes {
		line = append(line, w.Name, o.conn.argument(ctx, w.Value), w.Version, w.TTL.Microseconds())
	}
	run, sync := o.read, o.scripts.sync.callWith(ctx, line)
	if len(req.Writes) > 0 {
		run, sync.once = o.write, true
	}
	reply, err := run(ctx, sync)
	if err != nil {
		return outbox.SyncResult{}, o.failed(ctx, "exchanging the outbox's leases and pauses", err)
	}

	parts := list(reply)
	result := outbox.SyncResult{
		Now:     time.UnixMicro(integer(parts[0])).UTC(),
		Version: integer(parts[3]),
		Cursor:  text(parts[5]),
		Missed:  integer(parts[6]) == 1,
		More:    integer(parts[7]) == 1,
	}
	for _, version := range list(parts[1]) {
		result.Written = append(result.Written, integer(version))
	}
	for _, entry := range list(parts[2]) {
		fields := list(entry)
		ttl := time.Duration(integer(fields[2])) * time.Microsecond
		if ttl > 0 {
			ttl = max(ttl, time.Millisecond)
		}
		result.Entries = append(result.Entries, outbox.Entry{Name: text(fields[0]), Version: integer(fields[1]), TTL: ttl, Value: bytesAt(fields, 3)})
	}
	for _, notice := range list(parts[4]) {
		member := text(notice)
		result.Notices = append(result.Notices, outbox.Notice{Lane: parseWholeLane(member[:len(member)-1]), Timed: strings.HasSuffix(member, "t")})
	}
	return result, nil
}
