package transfer

import (
	"cmp"
	"context"
	"io"
	"time"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/internal/delivery"
	"github.com/parsec/parsec/internal/errcode"
	"github.com/parsec/parsec/internal/record"
	"github.com/parsec/parsec/internal/sinkname"
	"github.com/parsec/parsec/internal/tenant"
	"github.com/parsec/parsec/outbox"
	"github.com/parsec/parsec/retrier"
	"github.com/parsec/parsec/sink"
)

// Restore fills the store from a backup, once it has read all of it. Unless it is
// nil, it calls show after each write with the number of messages stored and to store.
func (s Store) Restore(ctx context.Context, r io.Reader, show func(done, total int64)) (contents Contents, copied Copied, err error) {
	err = s.Engine.Fill(ctx, func(ctx context.Context) (err error) {
		contents, copied, err = s.restore(ctx, r, show)
		return err
	})
	return contents, copied, err
}

func (s Store) restore(ctx context.Context, r io.Reader, show func(done, total int64)) (Contents, Copied, error) {
	// What else an unfinished run finds there was accepted while it ran.
	opts := dlq.CopyOptions{Merge: true}
	if show != nil {
		opts.Progress = func(c dlq.Copied) { show(c.Imported+c.Skipped, c.Total) }
	}
	to := restorer{engine: s.Engine}
	p := parser{maxBodyBytes: s.DLQ.MaxBodyBytes(), parseItem: s.DLQ.ParseLine, visit: to.add, begin: func(id string) error {
		st, err := s.checkRestorable(ctx, id)
		if err == nil {
			to.copier, err = s.newCopier(ctx, st, id, opts)
		}
		return err
	}}
	contents, err := p.parse(ctx, r)
	if to.copier != nil {
		defer to.close()
	}
	if err == nil {
		_, err = s.checkRestorable(ctx, to.run) // the reading may have taken long
	}
	if err != nil {
		return Contents{}, Copied{}, err
	}
	err = to.write(ctx, s.Engine.Outbox != nil)
	return contents, to.result, err
}

func (s Store) checkRestorable(ctx context.Context, id string) (stats, error) {
	st, err := s.stats(ctx)
	if err != nil {
		return st, err
	}
	resumed, err := s.resumes(ctx, st, id)
	if n := st.messages(); err == nil && n > 0 && !resumed {
		err = errcode.InvalidArgument.Errorf("restore needs an empty store, and %s is not empty: messages waiting or parked there: %d", st.dlq.Location, n)
	}
	return st, err
}

// restorer turns the lines of a backup into what a copier takes.
type restorer struct {
	*copier
	engine *delivery.Engine
	// next is the progress of the next waiting message.
	next progress
}

func (r *restorer) add(l line) error {
	switch {
	case l.item != nil && l.item.State == "":
		return r.addDeadLetter(l.item)
	case r.engine.Outbox == nil:
		return errcode.ConfigInvalid.Errorf("there is no outbox to take the backup's; set Outbox or OutboxURL")
	case l.item != nil:
		return r.addWaiting(l.item)
	case l.marker.Kind == kindProgress:
		r.next = l.marker.progress
		return nil
	case l.marker.Kind == kindUnique:
		return r.addDigest(l.marker.Digest, timeOf(l.marker.Until))
	}
	m := l.marker
	name := *cmp.Or(m.Tenant, new(""))
	if err := cmp.Or(sinkname.Check(m.Sink), tenant.Check("tenant", name), tenant.Check("order key", m.OrderKey)); err != nil {
		return err
	}
	switch {
	case m.Kind == kindPause:
		return r.addPause(pause{m.Sink, m.Tenant})
	case m.Kind == kindHold && m.OrderKey != "":
		row := r.newRow(m.Sink, &sink.Message{Tenant: name, OrderKey: m.OrderKey}, nil, m.At)
		row.Rank = outbox.Hold
		return r.addRow(&row)
	case m.Kind == kindReceipt && len(m.History) <= retrier.MaxHistory:
		return r.addReceipt(&outbox.Receipt{
			Sink: m.Sink, MessageID: m.MessageID + string(m.MessageIDBase64), Tenant: name, Cancelled: m.Cancelled,
			AcceptedAt: m.AcceptedAt, At: timeOf(m.At).Time(), Attempts: int(m.Attempts), History: m.History,
		})
	}
	return errcode.InvalidArgument.Errorf("the line is damaged: it is no valid %.32q", m.Kind)
}

func (r *restorer) addDigest(digest []byte, until outbox.Time) error {
	u := outbox.Unique{Until: until}
	if len(digest) != len(u.ID) || until == 0 {
		return errcode.InvalidArgument.Errorf("the line is damaged: it is no valid %q", kindUnique)
	}
	copy(u.ID[:], digest)
	return r.addUnique(u)
}

func (r *restorer) addWaiting(item *dlq.Item) error {
	data := item.Raw
	if !item.Damaged {
		data = (&record.Content{Message: item.Message, Traceparent: item.Traceparent, Accepted: item.AcceptedAt}).Encode("")
	}
	row, more := r.newRow(item.Sink, &item.Message, data, item.At), r.next
	row.Due, r.next = timeOf(item.NextAttemptAt), progress{}
	if more.Replay && row.OrderKey != "" {
		row.Rank = outbox.Replay
	}
	if more != (progress{}) || item.Attempts > 0 || item.Reason != "" || item.LastError != "" || len(item.History) > 0 {
		row.Note = (&delivery.Progress{
			Attempts: item.Attempts, Throttled: int(more.Throttled), Deaths: int(more.Deaths), Since: timeOf(more.Since),
			Reason: item.Reason, LastError: item.LastError, History: item.History,
		}).Encode()
	}
	return r.addRow(&row)
}

// newRow keeps the message's tenant, even an empty one, whatever this process's sink would make of it.
func (r *restorer) newRow(sinkName string, m *sink.Message, data []byte, accepted time.Time) outbox.Row {
	return r.engine.NewRow(sinkName, &sink.Message{ID: m.ID, Tenant: m.Tenant, OrderKey: m.OrderKey}, data, timeOf(accepted), 0).Row
}

// timeOf keeps t within the range of outbox.Time, as Add does.
func timeOf(t time.Time) outbox.Time { return outbox.TimeOf(t).Add(0) }
