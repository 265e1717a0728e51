package console

import (
	"cmp"
	"net/http"
	"slices"
	"time"

	"github.com/parsec/parsec"
	"github.com/parsec/parsec/internal/service"
	"github.com/parsec/parsec/outbox"
)

type overview struct {
	service.Status
	Now  time.Time
	Rows []sinkRow
	// Deliveries is empty if the history cannot be read, and HistoryProblem then says why.
	Deliveries               outbox.Deliveries
	HistoryProblem           *problem
	Delivered, Parked, Delay chart

	// Over all sinks.
	Depth, Outbox, Down, Throttled int64
	Oldest, OutboxOldest           time.Time
}

type sinkRow struct {
	*parsec.SinkStatus
	Deliveries outbox.DeliveryDay
	Sparkline  string
	Parked     int64 // in the last 24 hours
	// Throttled is set while the receiver has asked this process to wait, unless a throttled tenant says so already.
	Throttled bool
	// Full is the depth as a percentage of the capacity.
	Full int64
}

// overview reads no items, so it costs the same whatever the queues hold.
func (c *console) overview(w http.ResponseWriter, r *http.Request) error {
	status, err := c.service.Status(r.Context())
	if err != nil {
		return err
	}
	o := overview{Status: status, Now: time.Now()}
	if status.OutboxBackend != "" && status.StoreError == "" {
		if o.Deliveries, err = c.service.Deliveries(r.Context(), nil); err != nil {
			o.HistoryProblem = problemOf(err)
		}
	}
	for i := range status.Sinks {
		s := &status.Sinks[i]
		row := sinkRow{
			SinkStatus: s, Deliveries: o.Deliveries.Sinks[s.Name], Sparkline: sparkline(s.Hourly), Parked: sum(s.Hourly),
			Throttled: s.PausedUntil.After(o.Now) && s.ThrottledTenants == 0,
		}
		if status.Capacity > 0 {
			row.Full = s.Count * 100 / status.Capacity
		}
		o.Rows = append(o.Rows, row)
		o.Depth, o.Outbox = o.Depth+s.Count, o.Outbox+s.OutboxCount
		o.Down, o.Throttled = o.Down+int64(s.DownTenants), o.Throttled+int64(s.ThrottledTenants)
		o.Oldest, o.OutboxOldest = earlier(o.Oldest, s.Oldest), earlier(o.OutboxOldest, s.OutboxOldest)
	}
	slices.SortStableFunc(o.Rows, func(a, b sinkRow) int {
		return cmp.Or(cmp.Compare(b.failing(), a.failing()), cmp.Compare(b.Count, a.Count), cmp.Compare(b.OutboxCount, a.OutboxCount))
	})
	colours := chooseColours(o.Rows, o.Deliveries.All.Total.Delivered)
	o.Delivered = countChart("delivered", o.Rows, colours, sinkRow.deliveredHourly, o.Now)
	o.Parked = countChart("parked", o.Rows, colours, func(s sinkRow) [hours]int64 { return s.Hourly }, o.Now)
	o.Delay = delayChart(&o.Deliveries.All, o.Now)
	return c.render(w, r, page{Template: "overview", Title: "Overview", Tab: "overview", Data: o})
}

func (s sinkRow) failing() int64 {
	if s.Health == parsec.HealthFailing || s.DownTenants > 0 {
		return 1
	}
	return 0
}

func (s sinkRow) deliveredHourly() (hourly [hours]int64) {
	for hour, stats := range s.Deliveries.Hourly {
		hourly[hour] = stats.Delivered
	}
	return hourly
}

// earlier takes the zero time to mean none.
func earlier(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}
