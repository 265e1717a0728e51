package console

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/internal/errcode"
	"github.com/parsec/parsec/internal/tenant"
	"github.com/parsec/parsec/outbox"
)

// results is what is known by one name.
type results struct {
	Name string
	// Query has the sink and the tenant that the search was kept to, if any.
	Query   query
	Matches table
	// IsTenant is set if a tenant has the name too.
	IsTenant     bool
	Truncated    bool
	HistorySince time.Time
}

// find serves the search box, which takes an item id, a message id or a tenant.
func (c *console) find(w http.ResponseWriter, r *http.Request) error {
	q, err := readFields(r, "q")
	if err != nil {
		return err
	}
	ctx, name := r.Context(), q.Get("q")
	if name == "" {
		return errcode.InvalidArgument.Errorf("there is nothing to look for; give a message id, an item id or a tenant")
	}
	if _, notID := dlq.ParseID(name); notID == nil {
		if shown, err := c.service.Show(ctx, name); err == nil {
			return redirect(w, messageOfItem(shown.Item).Link())
		} else if !errors.Is(err, dlq.ErrNotFound) {
			return err
		}
	}
	var found results
	// Space around a name has usually come with pasting it, but may be part of it.
	for _, name := range slices.Compact([]string{q.values.Get("q"), name}) {
		if found, err = c.lookUp(ctx, name, query{}); err != nil {
			return err
		}
		if tenant.Check("tenant", name) == nil {
			t, err := c.loadTenant(ctx, name, "")
			if err != nil {
				return err
			}
			found.IsTenant = len(t.Sinks) > 0
		}
		if found.IsTenant || len(found.Matches.Rows) > 0 {
			break
		}
	}
	return c.showResults(w, r, &found)
}

// message finds a message by its id, for one sink or tenant if they are given.
func (c *console) message(w http.ResponseWriter, r *http.Request) error {
	q, err := readFields(r, "message_id", "sink", "tenant")
	if err != nil {
		return err
	}
	found, err := c.lookUp(r.Context(), q.Get("message_id"), q)
	if err != nil {
		return err
	}
	return c.showResults(w, r, &found)
}

func (c *console) lookUp(ctx context.Context, messageID string, within query) (results, error) {
	found, err := c.service.Find(ctx, messageID, sinkList(within.Sink))
	v := results{
		Name: messageID, Query: within, Truncated: found.Truncated, HistorySince: found.HistorySince,
		Matches: table{When: "Since", Sinks: true, Tenants: true},
	}
	for i := range found.Matches {
		if only := within.Get("tenant"); only == "" || found.Matches[i].Tenant == only {
			v.Matches.Rows = append(v.Matches.Rows, messageOfMatch(messageID, &found.Matches[i]))
		}
	}
	slices.SortStableFunc(v.Matches.Rows, func(a, b message) int { return strings.Compare(a.Tenant, b.Tenant) })
	return v, err
}

// showResults goes straight to the message or the tenant if there is no choice to make.
func (c *console) showResults(w http.ResponseWriter, r *http.Request, v *results) error {
	p, rows := page{Template: "results", Title: label(v.Name), Search: v.Name, Data: v}, v.Matches.Rows
	switch {
	case v.IsTenant && len(rows) == 0:
		return redirect(w, tenantLink("", v.Name))
	case len(rows) == 0:
		p.Status = http.StatusNotFound
	case !v.IsTenant && !v.Truncated && (len(rows) == 1 || c.oneLineage(r.Context(), rows)):
		return redirect(w, rows[0].Link())
	}
	return c.render(w, r, p)
}

// oneLineage reports whether the messages are a dead letter and its failed replays.
func (c *console) oneLineage(ctx context.Context, messages []message) bool {
	if slices.ContainsFunc(messages, func(m message) bool { return !m.Parked() }) {
		return false
	}
	shown, err := c.service.Show(ctx, messages[0].ID)
	return err == nil && !slices.ContainsFunc(messages, func(m message) bool {
		return !slices.ContainsFunc(shown.Lineage, func(entry dlq.Item) bool { return entry.ID == m.ID })
	})
}

// receipt shows a message that was delivered or cancelled at an exact time.
func (c *console) receipt(w http.ResponseWriter, r *http.Request) error {
	q, err := readFields(r, "message_id", "sink", "tenant", "at")
	if err != nil {
		return err
	}
	at, err := time.Parse(time.RFC3339Nano, q.Get("at"))
	if err != nil {
		return errcode.InvalidArgument.Errorf("at is %.64q, which is not the time of a receipt; search for the message id", q.Get("at"))
	}
	page, err := c.service.History(r.Context(), outbox.ReceiptOptions{Sinks: sinkList(q.Sink), Limit: 1, Filter: dlq.Filter{
		MessageID: q.Get("message_id"), Tenant: q.Get("tenant"), Since: at, Until: at.Add(time.Microsecond),
	}})
	if err != nil {
		return err
	}
	if len(page.Receipts) == 0 {
		return c.showResults(w, r, &results{Name: q.Get("message_id"), Query: q, HistorySince: page.HistorySince})
	}
	return c.showMessage(w, r, &messageView{Message: messageOfReceipt(page.Receipts[0])})
}

// sinkList turns a sink, or none, into the list that the service takes.
func sinkList(name string) []string {
	if name == "" {
		return nil
	}
	return []string{name}
}

func searchLink(name string) string { return link("find", url.Values{"q": {name}}) }
