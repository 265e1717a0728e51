package console

import (
	"cmp"
	"context"
	"net/http"
	"slices"

	"github.com/parsec/parsec"
	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/internal/errcode"
)

// filterForm is what the list and the causes have in common.
type filterForm struct {
	Query query
	// Path is the page that the form belongs to.
	Path    string
	Sinks   []parsec.SinkStatus
	Problem *problem
}

// filtered reads a page's query and, if it is sound, calls load. What fails is
// shown under the form, so that it can be corrected.
func (c *console) filtered(r *http.Request, f *filterForm, load func(context.Context) error, extra ...string) {
	status, statusErr := c.service.Status(r.Context())
	f.Sinks = status.Sinks
	var err error
	f.Query, err = readQuery(r, extra...)
	if err = cmp.Or(err, statusErr); err == nil && status.StoreError != "" {
		err = errcode.Unavailable.Errorf("the store cannot be used (%s)", status.StoreError)
	}
	if err == nil {
		err = load(r.Context())
	}
	if err != nil {
		f.Problem = problemOf(err)
	}
}

type list struct {
	filterForm
	dlq.Page
	Total int64
}

func (c *console) list(w http.ResponseWriter, r *http.Request) error {
	l := list{filterForm: filterForm{Path: "items"}}
	c.filtered(r, &l.filterForm, func(ctx context.Context) (err error) {
		q := &l.Query
		if q.Outbox = q.Get("in") == "outbox"; !q.Outbox && q.Get("in") != "" {
			return errcode.InvalidArgument.Errorf("in is %.64q; it must be outbox, or left out", q.Get("in"))
		}
		if q.Sink == "" {
			return nil
		}
		if l.Page, err = c.service.List(ctx, q.Selection, dlq.DefaultPageSize, q.Get("cursor")); err != nil {
			return err
		}
		if l.Total = int64(len(l.Items)); l.NextCursor != "" || q.Get("cursor") != "" {
			l.Total, err = c.service.Count(ctx, q.Selection)
		}
		return err
	}, "cursor", "in")
	if l.Problem == nil && l.Query.Sink == "" && len(l.Sinks) > 0 {
		deepest := slices.MaxFunc(l.Sinks, func(a, b parsec.SinkStatus) int { return cmp.Compare(a.Count, b.Count) })
		return redirect(w, l.Query.Link("items", "sink", deepest.Name, "in", l.Query.Get("in")))
	}
	return c.render(w, r, page{Template: "list", Title: cmp.Or(l.Query.Sink, "Items"), Tab: "items", Status: l.Problem.status(), Data: l})
}

// BulkLink leads to the confirmation of an action on all that the list selects.
func (l list) BulkLink(action string) string {
	if l.Query.Filter.IsZero() {
		return l.Query.Link("bulk", "action", action, "all", "true")
	}
	return l.Query.Link("bulk", "action", action)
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
	return c.render(w, r, page{Template: "causes", Title: "Causes", Tab: "causes", Status: v.Problem.status(), Data: v})
}
