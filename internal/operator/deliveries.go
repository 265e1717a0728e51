package operator

import (
	"context"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/parsec/parsec/internal/history"
	"github.com/parsec/parsec/outbox"
)

const (
	hoursCounted = len(outbox.DeliveryDay{}.Hourly)
	// countBytes bounds what one call decodes. It covers a history of the default size.
	countBytes = 32 << 20
	// A batch may become visible after one with a higher id, but not this much later.
	lateBatch = 15 * time.Second
)

// deliveryCounts is what the receipts that have been read so far add up to.
type deliveryCounts struct {
	// turn guards the rest. It is a channel, so that a caller can give up waiting.
	turn  chan struct{}
	hours map[sinkHour]*delays
	// Every batch up to the id settled has been counted, or is in unread. Of the
	// later ones, those in counted have been.
	settled int64
	counted map[int64]bool
	// unread is what earlier calls had no time for, oldest first.
	unread []idRange
}

type sinkHour struct {
	sink string
	hour int64
}

// idRange is the batches between two ids. A zero before is no bound.
type idRange struct{ after, before int64 }

func newDeliveryCounts() *deliveryCounts {
	return &deliveryCounts{turn: make(chan struct{}, 1), hours: map[sinkHour]*delays{}, counted: map[int64]bool{}}
}

func hourOf(t time.Time) int64 { return t.Unix() / 3600 }

// Deliveries counts the deliveries of the last 24 hours.
func (o *Operator) Deliveries(ctx context.Context, sinks scope) (outbox.Deliveries, error) {
	c := o.deliveries
	select {
	case c.turn <- struct{}{}:
		defer func() { <-c.turn }()
	case <-ctx.Done():
		return outbox.Deliveries{}, ctx.Err()
	}
	_ = o.engine.FlushReceipts(ctx) // a store that takes no writes can still be read
	now := o.engine.Now()
	first := hourOf(now.Time()) - int64(hoursCounted-1)
	maps.DeleteFunc(c.hours, func(key sinkHour, _ *delays) bool { return key.hour < first })
	if err := o.countDeliveries(ctx, now, first); err != nil {
		return outbox.Deliveries{}, err
	}

	var all day
	bySink := map[string]*day{}
	for key, d := range c.hours {
		if i := int(key.hour - first); i < hoursCounted && sinks.has(key.sink) {
			if bySink[key.sink] == nil {
				bySink[key.sink] = &day{}
			}
			all[i].merge(d)
			bySink[key.sink][i].merge(d)
		}
	}
	result := outbox.Deliveries{All: all.stats(), Sinks: map[string]outbox.DeliveryDay{}, Partial: len(c.unread) > 0}
	for name, d := range bySink {
		result.Sinks[name] = d.stats()
	}
	return result, nil
}

// countDeliveries reads the new batches, and then older ones that are unread, up to countBytes in all.
func (o *Operator) countDeliveries(ctx context.Context, now outbox.Time, firstHour int64) error {
	c, budget := o.deliveries, countBytes
	// read narrows r to what is left of it, and reports whether that is nothing.
	read := func(r *idRange, visit func(*outbox.Receipts)) (bool, error) {
		for batch, err := range o.batches(ctx, outbox.HistoryRequest{Before: r.before}) {
			if err != nil || budget < 0 {
				return false, err
			}
			if batch.ID <= r.after || hourOf(batch.At.Time()) < firstHour {
				break
			}
			visit(batch)
			r.before = batch.ID
		}
		return true, nil
	}
	count := func(batch *outbox.Receipts) {
		if !c.counted[batch.ID] {
			c.add(batch, firstHour)
			budget -= len(batch.Data)
		}
	}

	fresh := idRange{after: c.settled}
	done, err := read(&fresh, func(batch *outbox.Receipts) {
		if count(batch); batch.At < now.Add(-lateBatch) {
			c.settled = max(c.settled, batch.ID)
		}
		if batch.ID > c.settled {
			c.counted[batch.ID] = true
		}
	})
	if !done && fresh.before != 0 {
		c.settled, c.unread = max(c.settled, fresh.before), append(c.unread, fresh)
	}
	for done && len(c.unread) > 0 {
		last := len(c.unread) - 1
		if done, err = read(&c.unread[last], count); done {
			c.unread = slices.Delete(c.unread, last, last+1)
		}
	}
	if len(c.unread) == 0 {
		maps.DeleteFunc(c.counted, func(id int64, _ bool) bool { return id <= c.settled })
	}
	return err
}

func (c *deliveryCounts) add(batch *outbox.Receipts, firstHour int64) {
	for _, r := range history.Decode(batch) {
		key := sinkHour{batch.Sink, hourOf(r.At)}
		if r.Cancelled || key.hour < firstHour {
			continue
		}
		if c.hours[key] == nil {
			c.hours[key] = &delays{}
		}
		var delay time.Duration
		if !r.AcceptedAt.IsZero() {
			delay = r.At.Sub(r.AcceptedAt)
		}
		c.hours[key].add(delay)
	}
}

// delays is a histogram with four buckets to each doubling, from shortestDelay to some years.
type delays [160]int64

const (
	shortestDelay      = 100 * time.Microsecond
	bucketsPerDoubling = 4
)

func (d *delays) add(delay time.Duration) {
	bucket := math.Round(bucketsPerDoubling * math.Log2(float64(max(delay, shortestDelay))/float64(shortestDelay)))
	d[min(int(bucket), len(d)-1)]++
}

func (d *delays) merge(other *delays) {
	for i, n := range other {
		d[i] += n
	}
}

func (d *delays) stats() (s outbox.DeliveryStats) {
	for _, n := range d {
		s.Delivered += n
	}
	quantile := func(q float64) float64 {
		var seen int64
		for i, n := range d {
			if seen += n; n > 0 && float64(seen) >= q*float64(s.Delivered) {
				return shortestDelay.Seconds() * math.Exp2(float64(i)/bucketsPerDoubling)
			}
		}
		return 0
	}
	s.MedianSeconds, s.P99Seconds = quantile(0.5), quantile(0.99)
	return s
}

// day is the delays of each hour, oldest first.
type day [hoursCounted]delays

func (d *day) stats() (s outbox.DeliveryDay) {
	var total delays
	for i := range d {
		s.Hourly[i] = d[i].stats()
		total.merge(&d[i])
	}
	s.Total = total.stats()
	return s
}
