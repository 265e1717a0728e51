package redisdlq

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/parsec/parsec/outbox"
)

// Read implements [outbox.Store]. It waits for replicas as a write does. Otherwise a
// failover could take away a row that was sent, and its unique id, while its
// sender is told to try again.
func (o *outboxStore) Read(ctx context.Context, req outbox.ReadRequest) ([]outbox.RangeResult, error) {
	script, run := o.scripts.read, o.read
	if o.conn.replicas.MayWait() {
		script, run = o.scripts.readAndWait, o.write
	}
	line := append(script.head(o.keys, 2+3*len(req.Ranges)), int64(req.Now), req.MaxBytes)
	for i := range req.Ranges {
		line = appendRange(line, req.Sink, &req.Ranges[i])
	}
	reply, err := run(ctx, script.callWith(ctx, line))
	if err != nil {
		return nil, o.failed(ctx, fmt.Sprintf("reading messages of sink %q in the outbox", req.Sink), err)
	}
	rows, summaries := parseRows(list(reply)[0]), text(list(reply)[1])
	results := make([]outbox.RangeResult, len(req.Ranges))
	for i := range results {
		n := numberAt(summaries)
		results[i] = outbox.RangeResult{Rows: rows[:n:n], More: summaries[8] == 1, NextDue: outbox.Time(numberAt(summaries[9:]))}
		rows, summaries = rows[n:], summaries[17:]
	}
	return results, nil
}

// appendRange lays out one range for lua/outbox/read.lua.
func appendRange(line []any, sink string, r *outbox.Range) []any {
	lane := sinkBytes(sink) + laneBytes(r.Tenant, r.Part)
	kind, queue, after := byte('f'), "(l"+lane+"f", seqBytes(r.After.Seq)
	switch {
	case r.Timed:
		kind, queue, after = 't', "(t"+lane, numberBytes(r.After.Due)+after
	case r.After.Due > 0:
		after = seqBytes(maxSeq)
	}
	from, to := queue+after, queue+"\xff"
	if r.Newest {
		kind, from, to = 'n', to, from
	}
	details := append(make([]byte, 0, 17+8*len(r.Skip)), kind)
	details = appendNumber(appendNumber(details, r.Limit), r.MaxBytes)
	for _, seq := range r.Skip {
		details = appendNumber(details, seq)
	}
	return append(line, from, to, details)
}

// Scan implements [outbox.Store].
func (o *outboxStore) Scan(ctx context.Context, req outbox.ScanRequest) (rows []outbox.Row, more bool, err error) {
	if req.Before == 0 {
		req.Before = maxSeq
	}
	sink := sinkBytes(req.Sink)
	args := []any{sink, seqBytes(req.After), seqBytes(req.Before), req.Reverse, req.Limit, req.MaxBytes}
	switch {
	case len(req.Seqs) > 0:
		args = appendNumbers(append(args, "seqs"), req.Seqs)
	case len(req.IDHashes) > 0 || sink == "":
		args = appendNumbers(append(args, "ids"), req.IDHashes)
	case req.Holds:
		args = append(args, "prefixes", "h"+sink)
	case req.Tenant != nil:
		args = append(args, "prefixes")
		for part := range uint8(outbox.Parts) {
			lane := "l" + sink + laneBytes(*req.Tenant, part)
			args = append(args, lane+"f", lane+"w")
		}
	default:
		args = append(args, "prefixes", "s"+sink)
	}
	reply, err := o.read(ctx, o.scripts.scan.call(ctx, o.keys, args...))
	if err != nil {
		return nil, false, o.failed(ctx, "searching the outbox", err)
	}
	parts := list(reply)
	rows = parseRows(parts[0])
	for i, digit := range text(parts[2]) {
		rows[i].Held = digit == '1'
	}
	return rows, integer(parts[1]) == 1, nil
}

func appendNumbers(args []any, numbers []int64) []any {
	for _, n := range numbers {
		args = append(args, numberBytes(n))
	}
	return args
}

// Lanes implements [outbox.Store].
func (o *outboxStore) Lanes(ctx context.Context, req outbox.LanesRequest) (lanes []outbox.LaneStats, more bool, err error) {
	reply, err := o.read(ctx, o.scripts.lanes.call(ctx, o.keys, sinkBytes(req.Sink), tenantBytes(req.From), req.Limit))
	if err != nil {
		return nil, false, o.failed(ctx, fmt.Sprintf("listing the tenants of sink %q in the outbox", req.Sink), err)
	}
	parts := list(reply)
	for lane := range slices.Chunk(parts[1:], 3) {
		lanes = append(lanes, outbox.LaneStats{Lane: parseWholeLane(text(lane[0])), Count: integer(lane[1]), Oldest: outbox.Time(integer(lane[2]))})
	}
	return lanes, integer(parts[0]) == 1, nil
}

// historyPageBytes is the size at which History stops adding batches to a page.
const historyPageBytes = 16 << 20

// History implements [outbox.Store]. It searches in steps, between which the server serves others.
func (o *outboxStore) History(ctx context.Context, req outbox.HistoryRequest) (batches []outbox.Receipts, more bool, err error) {
	from := ""
	if req.Before != 0 {
		from = seqBytes(req.Before)
	}
	for size := 0; len(batches) < req.Limit && size < historyPageBytes; {
		reply, err := o.read(ctx, o.scripts.history.call(ctx, o.keys, from, sinkBytes(req.Sink), string(req.Contains), req.Limit-len(batches)))
		if err != nil {
			return nil, false, o.failed(ctx, "reading the history", err)
		}
		parts := list(reply)
		for i, found := range list(parts[1]) {
			member := text(found)
			sink, keys, _ := strings.Cut(member[24:], "\x00")
			batch := outbox.Receipts{ID: numberAt(member), At: outbox.Time(numberAt(member[8:])), Sink: strings.Clone(sink), Keys: []byte(keys), Data: bytesAt(list(parts[2]), i)}
			batches, size = append(batches, batch), size+len(batch.Keys)+len(batch.Data)
		}
		if from = text(parts[0]); from == "" {
			break
		}
	}
	return batches, from != "", nil
}
