package console

import (
	"cmp"
	"context"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/parsec/parsec"
	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/internal/errcode"
	"github.com/parsec/parsec/internal/service"
	"github.com/parsec/parsec/outbox"
)

// tenantRow is a tenant in one sink.
type tenantRow struct {
	outbox.Tenant
	Sink string
	// SinkPaused is set if the whole sink is, so that the tenant cannot be resumed alone.
	SinkPaused bool
}

// tenantTable is what the template "tenants" draws.
type tenantTable struct {
	Rows []tenantRow
	// BySink is set if the rows are one tenant's sinks.
	BySink, Actions bool
	// Back is the page that a pause or resume returns to.
	Back string
}

func (t *tenantTable) add(page *outbox.TenantPage) {
	for _, one := range page.Tenants {
		t.Rows = append(t.Rows, tenantRow{Tenant: one, Sink: page.Sink, SinkPaused: page.Paused})
	}
}

type tenantsView struct {
	Query query
	Sinks []parsec.SinkStatus
	Sink  parsec.SinkStatus
	Page  outbox.TenantPage
	Table tenantTable
}

func troubled(s *parsec.SinkStatus) int { return s.DownTenants + s.ThrottledTenants + s.PausedTenants }

// tenants lists a sink's tenants, worst first.
func (c *console) tenants(w http.ResponseWriter, r *http.Request) error {
	q, err := readFields(r, "sink", "cursor")
	if err != nil {
		return err
	}
	status, err := c.usableStatus(r.Context())
	if err != nil {
		return err
	}
	v := tenantsView{Query: q, Sinks: status.Sinks, Table: tenantTable{Actions: manages(r), Back: q.Link("tenants")}}
	if q.Sink == "" && len(v.Sinks) > 0 {
		worst := slices.MaxFunc(v.Sinks, func(a, b parsec.SinkStatus) int {
			return cmp.Or(cmp.Compare(troubled(&a), troubled(&b)), cmp.Compare(a.OutboxCount, b.OutboxCount))
		})
		return redirect(w, q.Link("tenants", "sink", worst.Name))
	}
	if q.Sink != "" {
		if v.Page, err = c.service.Tenants(r.Context(), q.Sink, outbox.TenantOptions{Cursor: q.Get("cursor")}); err != nil {
			return err
		}
		v.Table.add(&v.Page)
	}
	if i := slices.IndexFunc(v.Sinks, func(s parsec.SinkStatus) bool { return s.Name == q.Sink }); i >= 0 {
		v.Sink = v.Sinks[i]
	}
	return c.render(w, r, page{Template: "tenants", Title: "Tenants", Tab: "tenants", Data: v})
}

// newestShown is how many messages of each kind a tenant's page has.
const newestShown = 8

type tenantView struct {
	Name  string
	Query query
	// Sinks names those that know the tenant, and States has its state in each.
	Sinks                 []string
	States                tenantTable
	Waiting, Parked, Left tenantMessages
	HistorySince          time.Time
}

type tenantMessages struct {
	Table table
	More  bool
}

// loadTenant reads what one sink, or every sink, has of a tenant.
func (c *console) loadTenant(ctx context.Context, name, sinkName string) (*tenantView, error) {
	if name == "" {
		return nil, errcode.InvalidArgument.Errorf("the tenant is empty; give its whole name")
	}
	status, err := c.usableStatus(ctx)
	if err != nil {
		return nil, err
	}
	v, filter := &tenantView{Name: name}, dlq.Filter{Tenant: name}
	reads, readCtx := errgroup.WithContext(ctx)
	list := func(into *tenantMessages, when string, inOutbox bool) {
		reads.Go(func() error {
			page, err := c.service.List(readCtx, service.Selection{Sink: sinkName, Filter: filter, Outbox: inOutbox}, newestShown, "")
			into.Table, into.More = table{When: when, Rows: messagesOf(page.Items, messageOfItem), Reasons: true}, page.NextCursor != ""
			return err
		})
	}
	list(&v.Parked, "Parked", false)
	if status.OutboxBackend != "" {
		list(&v.Waiting, "Accepted", true)
		reads.Go(func() error {
			page, err := c.service.History(readCtx, outbox.ReceiptOptions{Sinks: sinkList(sinkName), Filter: filter, Limit: newestShown})
			v.Left = tenantMessages{table{When: "Left", Rows: messagesOf(page.Receipts, messageOfReceipt)}, page.NextCursor != ""}
			v.HistorySince = page.HistorySince
			return err
		})
	}
	if err := reads.Wait(); err != nil {
		return nil, err
	}
	for _, m := range slices.Concat(v.Waiting.Table.Rows, v.Parked.Table.Rows, v.Left.Table.Rows) {
		if !slices.Contains(v.Sinks, m.Sink) {
			v.Sinks = append(v.Sinks, m.Sink)
		}
	}
	if status.OutboxBackend != "" {
		err = c.loadStates(ctx, v, status.Sinks, sinkName)
	}
	return v, err
}

// loadStates asks only the sinks that can have something to say of the tenant.
func (c *console) loadStates(ctx context.Context, v *tenantView, sinks []parsec.SinkStatus, only string) error {
	for i := range sinks {
		s := &sinks[i]
		known := s.Name == only || slices.Contains(v.Sinks, s.Name)
		if !known && (only != "" || s.OutboxCount == 0 && troubled(s) == 0) {
			continue
		}
		page, err := c.service.Tenants(ctx, s.Name, outbox.TenantOptions{Tenant: v.Name})
		if err != nil {
			return err
		}
		// A sink that is paused, or down as a whole, says so of any name.
		if !known && slices.ContainsFunc(page.Tenants, func(t outbox.Tenant) bool {
			return t.Waiting > 0 || t.State == outbox.TenantPaused && !page.Paused
		}) {
			known, v.Sinks = true, append(v.Sinks, s.Name)
		}
		if known {
			v.States.add(&page)
		}
	}
	return nil
}

// tenant shows a tenant's state, and its newest messages of each kind.
func (c *console) tenant(w http.ResponseWriter, r *http.Request) error {
	q, err := readFields(r, "tenant", "sink")
	if err != nil {
		return err
	}
	v, err := c.loadTenant(r.Context(), q.Get("tenant"), q.Sink)
	if err != nil {
		return err
	}
	v.States.BySink, v.States.Actions, v.States.Back = true, manages(r), q.Link("tenant")
	v.Query, v.Waiting.Table.Actions = q, manages(r)
	for _, part := range []*tenantMessages{&v.Waiting, &v.Parked, &v.Left} {
		part.Table.Sinks = len(v.Sinks) > 1
	}
	return c.render(w, r, page{Template: "tenant", Title: label(v.Name), Tab: "tenants", Data: v})
}

// ListLink leads to all the tenant's messages of a kind. It names their sink if there is only one,
// since a bulk action needs it.
func (v *tenantView) ListLink(path string, pairs ...string) string {
	if len(v.Sinks) == 1 {
		pairs = append(pairs, "sink", v.Sinks[0])
	}
	return v.Query.Link(path, pairs...)
}

func tenantLink(sinkName, name string) string {
	return link("tenant", url.Values{"sink": {sinkName}, "tenant": {name}})
}

func (c *console) pause(w http.ResponseWriter, r *http.Request) error {
	return c.setPaused(w, r, c.service.Pause)
}

func (c *console) resume(w http.ResponseWriter, r *http.Request) error {
	return c.setPaused(w, r, c.service.Resume)
}

func (c *console) setPaused(w http.ResponseWriter, r *http.Request, set func(context.Context, string, string) (outbox.Paused, error)) error {
	q, err := readFields(r, "sink", "tenant", "back")
	if err != nil {
		return err
	}
	name := q.Get("tenant")
	if name == "" && q.values.Has("tenant") {
		return errcode.InvalidArgument.Errorf("the tenant is empty; name one, or leave it out to cover the whole sink")
	}
	result, err := set(r.Context(), q.Sink, name)
	if err != nil {
		return err
	}
	who := "The sink " + q.Sink
	if name != "" {
		who = "The tenant " + label(name)
	}
	n := notice{"good", who + " is resumed."}
	if result.Paused && r.URL.Path == "/resume" {
		n = notice{"warn", who + " stays paused until its sink is resumed."}
	} else if result.Paused {
		n.Text = who + " is paused. Enqueued messages wait until you resume it."
	}
	back := q.Get("back")
	if path, _, _ := strings.Cut(back, "?"); path != "tenant" && path != "tenants" {
		back = link("tenants", url.Values{"sink": {q.Sink}})
	}
	return announce(w, r, n, back)
}
