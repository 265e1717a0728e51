package console

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/internal/errcode"
	"github.com/parsec/parsec/internal/service"
	"github.com/parsec/parsec/outbox"
)

// messageView is the page of one message, wherever it is.
type messageView struct {
	Message  message
	Timeline []event
	Body     body
	Lineage  []dlq.Item
	// Compared has a row for each field, with a cell for each entry of the lineage.
	Compared []comparison
	// Holds is set if later messages of its order key wait for this dead letter.
	Holds bool
	// Trouble is set if the message waits for a tenant that is down or throttled.
	Trouble *outbox.Tenant
}

type comparison struct {
	Field string
	Cells []cell
}

type cell struct {
	Text string
	// Changed is set if the entry before has something else.
	Changed bool
}

// shown returns the item that a request's URL names.
func (c *console) shown(r *http.Request) (service.Shown, error) {
	return c.service.Show(r.Context(), strings.TrimSpace(r.URL.Query().Get("id")))
}

// deadLetter is shown, for an action that a waiting message does not have.
func (c *console) deadLetter(r *http.Request) (service.Shown, error) {
	shown, err := c.shown(r)
	if err == nil && shown.Item.State != "" {
		err = errcode.InvalidArgument.Errorf("item %s is in the outbox, and is not a dead letter; send it now or cancel it", shown.Item.ID)
	}
	return shown, err
}

func (c *console) item(w http.ResponseWriter, r *http.Request) error {
	shown, err := c.shown(r)
	if err != nil {
		return err
	}
	return c.showItem(w, r, &shown)
}

func (c *console) showItem(w http.ResponseWriter, r *http.Request, shown *service.Shown) (err error) {
	v := &messageView{Message: messageOfItem(shown.Item), Body: formatBody(&shown.Item), Lineage: shown.Lineage, Compared: compare(shown.Lineage)}
	if v.Holds, err = c.holdsKey(r.Context(), v.Message); err != nil {
		return err
	}
	if m := &v.Message; m.State == dlq.StateWaiting {
		page, err := c.service.Tenants(r.Context(), m.Sink, outbox.TenantOptions{Tenant: m.Tenant})
		if err != nil {
			return err
		}
		for _, t := range page.Tenants {
			if t.Tenant == m.Tenant && (t.State == outbox.TenantDown || t.State == outbox.TenantThrottled) {
				v.Trouble = &t
			}
		}
	}
	return c.showMessage(w, r, v)
}

func (c *console) showMessage(w http.ResponseWriter, r *http.Request, v *messageView) error {
	v.Timeline = timeline(v.Message)
	tab := "outbox"
	if v.Message.Parked() {
		tab = "items"
	} else if v.Message.Left() {
		tab = "history"
	}
	return c.render(w, r, page{Template: "message", Title: v.Message.Title(), Tab: tab, Data: v})
}

// holdsKey reports whether m is a dead letter whose order key has held messages.
func (c *console) holdsKey(ctx context.Context, m message) (bool, error) {
	if !m.Parked() || m.OrderKey == "" {
		return false, nil
	}
	held := service.Selection{Sink: m.Sink, Outbox: true, Filter: dlq.Filter{Tenant: m.Tenant, State: dlq.StateHeld, Search: m.OrderKey}}
	page, err := c.service.List(ctx, held, dlq.DefaultPageSize, "")
	if errors.Is(err, dlq.ErrConfigInvalid) { // there is no outbox
		return false, nil
	}
	return slices.ContainsFunc(page.Items, func(it dlq.Item) bool { return it.OrderKey == m.OrderKey }), err
}

func compare(lineage []dlq.Item) []comparison {
	var rows []comparison
	add := func(field string, text func(*dlq.Item) string) {
		row, before := comparison{Field: field}, ""
		for i := range lineage {
			now := text(&lineage[i])
			row.Cells = append(row.Cells, cell{Text: shorten(now, 8<<10), Changed: i > 0 && now != before})
			before = now
		}
		if slices.ContainsFunc(row.Cells, func(c cell) bool { return c.Text != "" }) {
			rows = append(rows, row)
		}
	}
	add("Reason", func(it *dlq.Item) string { return words(it.Reason) })
	add("Attempts", func(it *dlq.Item) string { return strconv.Itoa(it.Attempts) })
	add("Last error", func(it *dlq.Item) string { return legible(it.LastError) })
	add("Message id", func(it *dlq.Item) string { return legible(it.Message.ID) })
	add("Recipient", func(it *dlq.Item) string { return lines(it.Recipient) })
	add("Subject", func(it *dlq.Item) string { return legible(it.Subject) })
	add("Headers", func(it *dlq.Item) string { return lines(it.Headers) })
	add("Body", func(it *dlq.Item) string {
		b := formatBody(it)
		if b.Shown < b.Bytes {
			return fmt.Sprintf("(the first %s of %s)\n%s", size(b.Shown), size(b.Bytes), b.Text)
		}
		return b.Text
	})
	return rows
}

func lines(m map[string]string) string {
	var lines []string
	for _, name := range slices.Sorted(maps.Keys(m)) {
		lines = append(lines, legible(name)+": "+legible(m[name]))
	}
	return strings.Join(lines, "\n")
}

func (c *console) replay(w http.ResponseWriter, r *http.Request) error {
	shown, err := c.deadLetter(r)
	if err != nil {
		return err
	}
	return c.send(w, r, &shown.Item, nil)
}

// send replays an item, and leads to where the outcome can be seen.
func (c *console) send(w http.ResponseWriter, r *http.Request, item *dlq.Item, edit *dlq.Patch) error {
	replay := c.service.Replay
	if r.URL.Query().Get("async") == "true" {
		replay = c.service.ReplayAsync
	}
	result, err := replay(r.Context(), item.ID, edit)
	switch {
	case err != nil:
		return err
	case result.Outcome == dlq.Queued:
		return announce(w, r, notice{"good", "Moved to the outbox, which sends it from now on."}, outboxLink(item.Sink))
	case result.Outcome == dlq.Delivered:
		return announce(w, r, notice{"good", "Delivered. Item " + item.ID + " has left the queue."}, listLink(item.Sink))
	case result.NewID != "":
		return announce(w, r, notice{"bad", "The replay failed. This new entry records why, and the original stays."}, itemLink(result.NewID))
	}
	return announce(w, r, notice{"bad", "Not delivered, and the item stays: " + result.LastError}, itemLink(item.ID))
}

func (c *console) discard(w http.ResponseWriter, r *http.Request) error {
	shown, err := c.deadLetter(r)
	if err != nil {
		return err
	}
	result, err := c.service.Discard(r.Context(), shown.Item.ID, r.PostFormValue("lineage") == "true")
	if err != nil {
		return err
	}
	if left := len(result.Remaining); left > 0 {
		text := fmt.Sprintf("Discarded %s. Its lineage still has %s.", result.ID, count(int64(left), "entry", "entries"))
		return announce(w, r, notice{"good", text}, itemLink(result.Remaining[left-1]))
	}
	return announce(w, r, notice{"good", "Discarded " + count(int64(result.Discarded), "entry", "entries") + "."}, listLink(shown.Item.Sink))
}
