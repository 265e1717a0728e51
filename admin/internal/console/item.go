package console

import (
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/internal/service"
)

type itemView struct {
	service.Shown
	Body     body
	Timeline []attemptRow
	// Compared has a row for each field, with a cell for each entry of the lineage.
	Compared []comparison
}

type attemptRow struct {
	Number int
	At     time.Time
	// Gap is the time since the attempt listed before.
	Gap, Error string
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

func (c *console) item(w http.ResponseWriter, r *http.Request) error {
	shown, err := c.shown(r)
	if err != nil {
		return err
	}
	return c.render(w, r, page{Template: "item", Title: "Item " + shown.Item.ID, Tab: "items", Data: itemView{
		Shown: shown, Body: formatBody(&shown.Item), Timeline: timeline(&shown.Item), Compared: compare(shown.Lineage),
	}})
}

// timeline numbers the attempts. A history that was cut has the first and the latest.
func timeline(item *dlq.Item) []attemptRow {
	attempts := make([]attemptRow, len(item.History))
	dropped := max(item.Attempts-len(attempts), 0)
	for i, a := range item.History {
		attempts[i] = attemptRow{Number: 1, At: a.At, Error: a.Error}
		if i > 0 {
			attempts[i].Number = i + 1 + dropped
			gap := a.At.Sub(item.History[i-1].At)
			if attempts[i].Gap = span(gap); gap < time.Minute {
				attempts[i].Gap = fmt.Sprintf("%.1f s", gap.Seconds())
			}
		}
	}
	return attempts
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

func listLink(sinkName string) string { return link("items", url.Values{"sink": {sinkName}}) }

func (c *console) replay(w http.ResponseWriter, r *http.Request) error {
	shown, err := c.shown(r)
	if err != nil {
		return err
	}
	return c.send(w, r, &shown.Item, nil)
}

// send replays an item, and leads to where the outcome can be seen.
func (c *console) send(w http.ResponseWriter, r *http.Request, item *dlq.Item, edit *dlq.Patch) error {
	result, err := c.service.Replay(r.Context(), item.ID, edit)
	switch {
	case err != nil:
		return err
	case result.Outcome == dlq.Delivered:
		return announce(w, r, notice{"good", "Delivered. Item " + item.ID + " has left the queue."}, listLink(item.Sink))
	case result.NewID != "":
		return announce(w, r, notice{"bad", "The replay failed. This new entry records why, and the original stays."}, itemLink(result.NewID))
	}
	return announce(w, r, notice{"bad", "Not delivered, and the item stays: " + result.LastError}, itemLink(item.ID))
}

func (c *console) discard(w http.ResponseWriter, r *http.Request) error {
	shown, err := c.shown(r)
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
