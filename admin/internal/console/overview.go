package console

import (
	"cmp"
	"net/http"
	"slices"
	"time"

	"github.com/parsec/parsec"
	"github.com/parsec/parsec/internal/service"
)

type overview struct {
	service.Status
	Now   time.Time
	Rows  []sinkRow
	Chart chart

	// Over all sinks.
	Depth, Outbox, Failing int64
	Oldest, OutboxOldest   time.Time
}

type sinkRow struct {
	*parsec.SinkStatus
	Sparkline string
	Parked    int64 // in the last 24 hours
	Paused    bool
	// Full is the depth as a percentage of the capacity.
	Full int64
}

// overview draws on Status alone, so it costs the same whatever the queues hold.
func (c *console) overview(w http.ResponseWriter, r *http.Request) error {
	status, err := c.service.Status(r.Context())
	if err != nil {
		return err
	}
	o := overview{Status: status, Now: time.Now()}
	for i := range status.Sinks {
		s := &status.Sinks[i]
		row := sinkRow{SinkStatus: s, Sparkline: sparkline(s.Hourly), Parked: sum(s.Hourly), Paused: s.PausedUntil.After(o.Now)}
		if status.Capacity > 0 {
			row.Full = s.Count * 100 / status.Capacity
		}
		o.Rows = append(o.Rows, row)
		o.Depth, o.Outbox, o.Failing = o.Depth+s.Count, o.Outbox+s.OutboxCount, o.Failing+row.failing()
		o.Oldest, o.OutboxOldest = earlier(o.Oldest, s.Oldest), earlier(o.OutboxOldest, s.OutboxOldest)
	}
	slices.SortStableFunc(o.Rows, func(a, b sinkRow) int {
		return cmp.Or(cmp.Compare(b.failing(), a.failing()), cmp.Compare(b.Count, a.Count), cmp.Compare(b.OutboxCount, a.OutboxCount))
	})
	o.Chart = newChart(o.Rows, o.Now)
	return c.render(w, r, page{Template: "overview", Title: "Overview", Tab: "overview", Data: o})
}

func (s sinkRow) failing() int64 {
	if s.Health == parsec.HealthFailing {
		return 1
	}
	return 0
}

// earlier takes the zero time to mean none.
func earlier(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}
