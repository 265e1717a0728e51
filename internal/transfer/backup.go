package transfer

import (
	"bufio"
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io"
	"time"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/internal/base64field"
	"github.com/parsec/parsec/internal/delivery"
	"github.com/parsec/parsec/outbox"
)

// Backup writes all that the store holds. Unless it is nil, it calls show now and
// then with the number of messages written and expected.
func (s Store) Backup(ctx context.Context, w io.Writer, show func(done, total int64)) (Contents, error) {
	if err := s.checkWhole(ctx); err != nil {
		return Contents{}, err
	}
	st, err := s.stats(ctx)
	if err != nil {
		return Contents{}, err
	}
	b := &backupWriter{out: bufio.NewWriterSize(w, 64<<10), sum: newChecksum(), expected: st.messages(), show: show}
	if err := b.marker(&marker{Kind: kindBackup, Format: format, ID: rand.Text(), At: time.Now().UTC()}); err != nil {
		return Contents{}, err
	}
	if err := s.read(ctx, b); err != nil {
		return b.contents, err
	}
	if err := b.marker(&marker{Kind: kindEnd, Contents: &b.contents, Checksum: b.sum.String()}); err != nil {
		return b.contents, err
	}
	if done := b.contents.DLQ + b.contents.Outbox; show != nil {
		show(done, done)
	}
	return b.contents, writeError(b.out.Flush())
}

// backupWriter is a target that writes lines.
type backupWriter struct {
	out      *bufio.Writer
	sum      checksum
	contents Contents
	expected int64
	show     func(done, total int64)
}

func writeError(err error) error {
	if err != nil {
		return fmt.Errorf("writing the backup: %w", err)
	}
	return nil
}

func (b *backupWriter) line(text []byte, err error) error {
	if err == nil {
		b.sum.add(hashLine(text))
		_, _ = b.out.Write(text) // the next write repeats its error
		err = b.out.WriteByte('\n')
	}
	return writeError(err)
}

func (b *backupWriter) marker(m *marker) error { return b.line(json.Marshal(m)) }

func (b *backupWriter) message(item *dlq.Item) error {
	if done := b.contents.DLQ + b.contents.Outbox; done%outbox.MaxBatch == 0 && b.show != nil {
		b.show(done, max(done, b.expected))
	}
	return b.line(item.MarshalJSON())
}

func (b *backupWriter) addDeadLetter(item *dlq.Item) error {
	b.contents.DLQ++
	return b.message(item)
}

func (b *backupWriter) addRow(row *outbox.Row) error {
	if row.Rank == outbox.Hold {
		b.contents.HeldKeys++
		return b.marker(&marker{Kind: kindHold, At: row.Accepted.Time(), Sink: row.Sink, Tenant: &row.Tenant, OrderKey: row.OrderKey})
	}
	b.contents.Outbox++
	p := delivery.ProgressOf(row)
	more := progress{Replay: row.Rank == outbox.Replay, Throttled: uint32(p.Throttled), Deaths: uint32(p.Deaths)}
	if p.Since != max(row.Accepted, row.Due) {
		more.Since = p.Since.Time()
	}
	if more != (progress{}) {
		if err := b.marker(&marker{Kind: kindProgress, progress: more}); err != nil {
			return err
		}
	}
	item := delivery.ItemOf(row, &p)
	item.State, item.NextAttemptAt = dlq.StateWaiting, row.Due.Time()
	if item.AcceptedAt.Equal(item.At) {
		item.AcceptedAt = time.Time{}
	}
	return b.message(&item)
}

func (b *backupWriter) addPause(p pause) error {
	b.contents.Pauses++
	return b.marker(&marker{Kind: kindPause, Sink: p.sink, Tenant: p.tenant})
}

func (b *backupWriter) addUnique(u outbox.Unique) error {
	return b.marker(&marker{Kind: kindUnique, Digest: u.ID[:], Until: u.Until.Time()})
}

func (b *backupWriter) addReceipt(r *outbox.Receipt) error {
	b.contents.Receipts++
	m := marker{
		Kind: kindReceipt, At: r.At, Sink: r.Sink, Tenant: &r.Tenant,
		Cancelled: r.Cancelled, AcceptedAt: r.AcceptedAt, Attempts: uint32(r.Attempts), History: r.History,
	}
	m.MessageID, m.MessageIDBase64 = base64field.Split(r.MessageID)
	return b.marker(&m)
}
