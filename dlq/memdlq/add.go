package memdlq

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/internal/errcode"
)

// writer is one writer on one sink.
type writer struct{ sink, name string }

// lastAdd is the result of a writer's last Add.
type lastAdd struct {
	seq int64
	ids []dlq.ID
	at  time.Duration
}

// Add implements dlq.Store.
func (s *Store) Add(ctx context.Context, req dlq.AddRequest) ([]dlq.ID, error) {
	d, err := s.open(ctx)
	if err != nil {
		return nil, err
	}
	retention := s.config.retention()
	d.mu.Lock()
	defer d.mu.Unlock()

	who := writer{req.Sink, req.Key.Writer}
	last, known := d.writers[who]
	if known && req.Key.Seq < last.seq {
		return nil, errcode.Unavailable.Errorf("write %d to sink %q arrived after write %d, and was dropped", req.Key.Seq, req.Sink, last.seq)
	}
	if !known || req.Key.Seq > last.seq {
		last = lastAdd{seq: req.Key.Seq, ids: d.add(req, retention)}
	}
	d.remember(who, last)
	if len(last.ids) < len(req.Records) {
		err = retention.Full(req.Sink)
	}
	return slices.Clone(last.ids), err
}

func (d *data) add(req dlq.AddRequest, retention dlq.Retention) []dlq.ID {
	q, now := d.byName[req.Sink], time.Now()
	if req.Holder != "" {
		ids := make([]dlq.ID, len(req.Records))
		for i, r := range req.Records {
			if q.held(r.Lineage, req.Holder) != nil {
				ids[i] = q.append(r, now)
			}
		}
		return ids
	}
	if q == nil {
		q = newQueue(req.Sink, int64(len(d.byNumber)))
		d.byName[req.Sink], d.byNumber = q, append(d.byNumber, q)
	}
	ids := make([]dlq.ID, retention.Room(q.log.count, len(req.Records)))
	for i := range ids {
		ids[i] = q.append(req.Records[i], now)
	}
	for retention.MaxLen > 0 && q.log.count > retention.MaxLen {
		q.remove(q.log.first().ID)
		q.trimmed++
	}
	return ids
}

// remember keeps a result, and now and then drops those that are older than dlq.KeyLifetime.
func (d *data) remember(who writer, r lastAdd) {
	now := d.now()
	if now-d.swept > dlq.KeyLifetime {
		maps.DeleteFunc(d.writers, func(_ writer, old lastAdd) bool { return now-old.at > dlq.KeyLifetime })
		d.swept = now
	}
	if who.name != "" && len(r.ids) > 0 {
		r.at = now
		d.writers[who] = r
	}
}
