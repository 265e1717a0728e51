package console

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"time"

	"github.com/parsec/parsec"
	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/internal/errcode"
	"github.com/parsec/parsec/internal/service"
	"github.com/parsec/parsec/outbox"
)

// filterForm is what the lists and the causes have in common.
type filterForm struct {
	Query query
	// Path is the page that the form belongs to.
	Path  string
	Sinks []parsec.SinkStatus
	// States has the choices of the state field. Without any, the form asks for a reason.
	States  []dlq.State
	Problem *problem
}

// usableStatus is the status, or an error if its counts are missing.
func (c *console) usableStatus(ctx context.Context) (service.Status, error) {
	status, err := c.service.Status(ctx)
	if err == nil && status.StoreError != "" {
		err = errcode.Unavailable.Errorf("the store cannot be used (%s)", status.StoreError)
	}
	return status, err
}

// filtered reads a page's query and, if it is sound, calls load. What fails is
// shown under the form, so that it can be corrected.
func (c *console) filtered(r *http.Request, f *filterForm, load func(context.Context) error, extra ...string) {
	status, statusErr := c.usableStatus(r.Context())
	f.Sinks = status.Sinks
	var err error
	f.Query, err = readQuery(r, extra...)
	if err = cmp.Or(err, statusErr); err == nil {
		err = load(r.Context())
	}
	if err != nil {
		f.Problem = problemOf(err)
	}
}

type list struct {
	filterForm
	Table      table
	NextCursor string
	Total      int64
	// HistorySince is set only in the history, which has no Total.
	HistorySince time.Time
}

// list shows the dead letters or the outbox, of one sink or of all.
func (c *console) list(w http.ResponseWriter, r *http.Request) error {
	l := list{filterForm: filterForm{Path: "items"}}
	q := &l.Query
	c.filtered(r, &l.filterForm, func(ctx context.Context) error {
		if !q.Outbox && q.Get("in") != "" {
			return errcode.InvalidArgument.Errorf("in is %.64q; it must be outbox, or left out", q.Get("in"))
		}
		q.Sink = cmp.Or(q.Sink, onlySink(l.Sinks, q.Outbox))
		page, err := c.service.List(ctx, q.Selection, dlq.DefaultPageSize, q.Get("cursor"))
		if err != nil {
			return err
		}
		l.Table.Rows, l.NextCursor = messagesOf(page.Items, messageOfItem), page.NextCursor
		if l.Total = int64(len(page.Items)); l.NextCursor != "" || q.Get("cursor") != "" {
			l.Total, err = c.service.Count(ctx, q.Selection)
		}
		return err
	}, "cursor", "in")
	p := page{Template: "list", Title: "Dead letters", Tab: "items", Status: l.Problem.status(), Data: &l}
	l.Table = table{When: "Parked", Rows: l.Table.Rows, Ticks: manages(r), Sinks: q.Sink == "", Tenants: true, Reasons: true}
	if q.Outbox {
		p.Title, p.Tab, l.Table.When, l.Table.Actions = "Outbox", "outbox", "Accepted", manages(r)
		l.States = []dlq.State{dlq.StateScheduled, dlq.StateWaiting, dlq.StateSending, dlq.StateHeld, dlq.StatePaused}
	}
	return c.render(w, r, p)
}

// onlySink returns the sink that has all the items, if there is one. A list of
// it is the same as that of every sink, and can offer bulk actions.
func onlySink(sinks []parsec.SinkStatus, inOutbox bool) string {
	sinks = slices.DeleteFunc(slices.Clone(sinks), func(s parsec.SinkStatus) bool {
		return inOutbox && s.OutboxCount == 0 || !inOutbox && s.Count == 0
	})
	if len(sinks) != 1 {
		return ""
	}
	return sinks[0].Name
}

// BulkLink leads to the confirmation of an action on all that the list selects.
func (l *list) BulkLink(action string) string {
	if l.Query.Filter.IsZero() {
		return l.Query.Link("bulk", "action", action, "all", "true")
	}
	return l.Query.Link("bulk", "action", action)
}

// history lists receipts.
func (c *console) history(w http.ResponseWriter, r *http.Request) error {
	l := list{filterForm: filterForm{Path: "history", States: []dlq.State{dlq.StateDelivered, dlq.StateCancelled}}}
	q := &l.Query
	c.filtered(r, &l.filterForm, func(ctx context.Context) error {
		page, err := c.service.History(ctx, outbox.ReceiptOptions{Sinks: sinkList(q.Sink), Filter: q.Filter, Cursor: q.Get("cursor")})
		l.Table = table{When: "Left", Rows: messagesOf(page.Receipts, messageOfReceipt), Sinks: q.Sink == "", Tenants: true}
		l.NextCursor, l.HistorySince = page.NextCursor, page.HistorySince
		return err
	}, "cursor")
	return c.render(w, r, page{Template: "history", Title: "History", Tab: "history", Status: l.Problem.status(), Data: &l})
}

type causes struct {
	filterForm
	Found dlq.Causes
	Total int64
}

func (c *console) causes(w http.ResponseWriter, r *http.Request) error {
	v := causes{filterForm: filterForm{Path: "causes"}}
	c.filtered(r, &v.filterForm, func(ctx context.Context) (err error) {
		v.Found, err = c.service.Causes(ctx, v.Query.Selection)
		return err
	})
	v.Total = v.Found.Other
	for _, cause := range v.Found.Causes {
		v.Total += cause.Count
	}
	return c.render(w, r, page{Template: "causes", Title: "Causes", Tab: "items", Status: v.Problem.status(), Data: v})
}
