package upgrade

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"slices"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/internal/delivery"
	"github.com/parsec/parsec/internal/format1"
	"github.com/parsec/parsec/internal/record"
	"github.com/parsec/parsec/internal/work"
	"github.com/parsec/parsec/outbox"
	"github.com/parsec/parsec/retrier"
)

const (
	pageBytes = 4 << 20
	// A message that is due later than this moves without a lease. No process is
	// about to send it, and a lease would erase its due time before that is safe.
	leaseIfDueWithin = time.Minute
	// rememberFor is how long the outbox refuses a second copy of a moved message.
	rememberFor = 24 * time.Hour
)

// prefix is the records of a log up to and including last.
type prefix struct {
	last  dlq.ID
	count int64
}

// log is one sink of a source, during a pass.
type log struct {
	*source
	identity, sink string
	after          dlq.ID
	// waiting counts the records that are yet to be read, and held.
	waiting int64
	// held counts the messages that were left to another process.
	held int64
}

// message is the oldest record of a lineage, and when to send it.
type message struct {
	dlq.Record
	format1.Due
}

// mayHaveMoved is false if a process that died between storing and removing the
// message would have left its lease behind.
func (msg *message) mayHaveMoved() bool { return msg.Leased || msg.In > leaseIfDueWithin }

// movePage moves the next page of a log, and reports whether it has another.
func (m *Mover) movePage(ctx context.Context, l *log) (more bool, _ error) {
	// A page that was cut short would stay leased, so Close waits for it.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*m.engine.StoreTimeout)
	defer cancel()
	page, more, err := l.old.Scan(ctx, dlq.ScanRequest{Sink: l.sink, After: l.after, Limit: dlq.MaxBatch, MaxBytes: pageBytes, Notes: true})
	if err != nil {
		return false, err
	}
	messages, others := l.messagesOf(page)
	heldBefore := l.held
	if len(messages) > 0 {
		if messages, err = m.take(ctx, l, messages); err != nil {
			return false, err
		}
	}
	if len(messages) > 0 {
		if err := m.transfer(ctx, l, messages); err != nil {
			return false, err
		}
	}
	if len(page) > 0 {
		if l.after = page[len(page)-1].ID; l.held == 0 && l.own {
			l.passed[l.sink] = prefix{l.after, l.passed[l.sink].count + others}
		}
	}
	if l.waiting = max(l.waiting-int64(len(page))+l.held-heldBefore, l.held); !more {
		l.waiting = l.held
	}
	return more, nil
}

// messagesOf returns a page's messages, and counts its dead letters.
func (l *log) messagesOf(page []dlq.Record) (messages []message, deadLetters int64) {
	seen := make(map[dlq.ID]bool, len(page))
	for _, r := range page {
		switch {
		case seen[r.Root()]:
		case l.own && r.Reason != "":
			deadLetters++
		default:
			messages, seen[r.Root()] = append(messages, message{Record: r}), true
		}
	}
	return messages, deadLetters
}

func rootsOf(messages []message) []dlq.ID {
	roots := make([]dlq.ID, len(messages))
	for i := range messages {
		roots[i] = messages[i].Root()
	}
	return roots
}

// take returns those of the messages that no other process is working on, or can begin to.
func (m *Mover) take(ctx context.Context, l *log, messages []message) (taken []message, _ error) {
	due, err := l.old.Format1Due(ctx, l.sink, rootsOf(messages))
	if err != nil {
		return nil, err
	}
	req, asked := dlq.LeaseRequest{Sink: l.sink, Holder: m.holder, TTL: m.engine.LeaseTTL}, map[dlq.ID]message{}
	for i, msg := range messages {
		switch msg.Due = due[i]; {
		case msg.Leased && msg.In > 0:
			l.held++
		case msg.In > leaseIfDueWithin:
			taken = append(taken, msg)
		default:
			req.IDs, asked[msg.ID] = append(req.IDs, msg.ID), msg
		}
	}
	if len(req.IDs) == 0 {
		return taken, nil
	}
	grants, err := l.old.Lease(ctx, req)
	for _, grant := range grants {
		msg := asked[grant.ID]
		if msg.Note = grant.Note; grant.Busy {
			l.held++
		} else {
			taken = append(taken, msg)
		}
	}
	slices.SortFunc(taken, func(a, b message) int { return a.ID.Compare(b.ID) })
	return taken, err
}

// transfer stores messages in the outbox, and then removes them from the log.
func (m *Mover) transfer(ctx context.Context, l *log, messages []message) error {
	rows, now := make([]outbox.NewRow, len(messages)), m.engine.Now()
	origins := make([]int64, len(messages))
	var doubtful []*outbox.Row
	for i := range messages {
		if rows[i], origins[i] = m.rowOf(l, &messages[i], now); messages[i].mayHaveMoved() {
			doubtful = append(doubtful, &rows[i].Row)
		}
	}
	stored, err := m.stored(ctx, l.sink, doubtful)
	if err != nil {
		return err
	}
	fresh := rows[:0]
	for i, row := range rows {
		if !stored[origins[i]] {
			fresh = append(fresh, row)
		}
	}
	if _, err := m.engine.Put(ctx, fresh); err != nil {
		return err
	}
	req := dlq.RemoveRequest{Sink: l.sink, Lineages: rootsOf(messages)}
	return work.Retry(ctx, func(ctx context.Context) error { return l.old.Remove(ctx, req) })
}

// stored returns the origins of the rows that have the id and time of any of those given.
func (m *Mover) stored(ctx context.Context, sink string, rows []*outbox.Row) (map[int64]bool, error) {
	found := map[int64]bool{}
	if len(rows) == 0 {
		return found, nil
	}
	var idHashes, seqs []int64
	times := map[outbox.Time]bool{}
	for _, row := range rows {
		idHashes, times[row.Accepted] = append(idHashes, row.IDHash), true
	}
	slices.Sort(idHashes)
	// Many may share an id, so only those that also have the time are read whole.
	for page, err := range m.engine.Pages(ctx, outbox.ScanRequest{Sink: sink, IDHashes: slices.Compact(idHashes)}) {
		if err != nil {
			return nil, err
		}
		for i := range page {
			if times[page[i].Accepted] {
				seqs = append(seqs, page[i].Seq)
			}
		}
	}
	for some := range slices.Chunk(seqs, outbox.MaxBatch) {
		for page, err := range m.engine.Pages(ctx, outbox.ScanRequest{Sink: sink, Seqs: some, MaxBytes: pageBytes}) {
			if err != nil {
				return nil, err
			}
			for i := range page {
				if content := (record.Content{}); content.Decode(page[i].Data, "") {
					found[content.Origin] = true
				}
			}
		}
	}
	return found, nil
}

// rowOf returns a message's row, and the origin that is in its Data unless that is damaged.
func (m *Mover) rowOf(l *log, msg *message, now outbox.Time) (_ outbox.NewRow, origin int64) {
	// The store's identity is left out, since that changes when a file is renamed or a database restored.
	origin = int64(xxhash.Sum64(fmt.Append(nil, l.own, msg.Root()))>>1 | 1)
	var content record.Content
	sound := content.Decode(msg.Data, msg.Error)
	progress, data := progressOf(msg, content.History), msg.Data // a damaged one is parked when its turn comes
	if content.History, content.Origin = nil, origin; sound {
		data = content.Encode("")
	}
	accepted := cmp.Or(outbox.TimeOf(msg.At), outbox.TimeOf(time.UnixMilli(msg.ID.MS)))
	row := m.engine.NewRow(l.sink, &content.Message, data, accepted, 0)
	if progress.Attempts > 0 || progress.Deaths > 0 || progress.Reason != "" || msg.In > 0 {
		progress.Since = accepted
		row.Due, row.Note = now.Add(max(msg.In, 0)), progress.Encode()
	}
	sum := sha256.Sum256(fmt.Appendf(nil, "format 1 %q %q %s", l.identity, l.sink, msg.Root()))
	// Unique ids that begin with a time are stored side by side, which spares an index most of its writes.
	binary.BigEndian.PutUint32(sum[:], uint32(msg.Root().MS/1000))
	row.Force, row.Unique, row.UniqueUntil = true, [16]byte(sum[:]), now.Add(rememberFor)
	return row, origin
}

// progressOf reads what has happened to a message. That is in its note or, if it
// was imported and has not been tried since, in its record.
func progressOf(msg *message, history []retrier.Attempt) delivery.Progress {
	p := delivery.Progress{Attempts: msg.Attempts, Reason: msg.Reason, LastError: msg.Error, History: history}
	r := record.Open(msg.Note)
	r.Number() // rounds of automatic replay
	r.Number() // whether an entry was discarded
	deaths := int(r.Number())
	noted := delivery.Progress{Attempts: int(r.Number()), Reason: retrier.Reason(r.Text()), LastError: r.Text()}
	if noted.History = r.History(noted.LastError); r.Failed() {
		return p
	}
	if noted.Attempts > 0 || noted.Reason != "" {
		p = noted
	}
	if deaths > 0 {
		p.Deaths = deaths + 1 // format 1 began to count one death later
	}
	return p
}
