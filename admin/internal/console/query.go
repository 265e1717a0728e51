package console

import (
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/internal/attempt"
	"github.com/parsec/parsec/internal/errcode"
	"github.com/parsec/parsec/internal/service"
	"github.com/parsec/parsec/internal/when"
	"github.com/parsec/parsec/retrier"
)

// link returns a page's relative URL, without the values that are empty.
func link(path string, values url.Values) string {
	values = maps.Clone(values)
	maps.DeleteFunc(values, func(_ string, v []string) bool { return len(v) == 0 || v[0] == "" })
	if len(values) == 0 {
		return path
	}
	return path + "?" + values.Encode()
}

func itemLink(id string) string { return link("item", url.Values{"id": {id}}) }

func filterFields() []string {
	return []string{"search", "error", "recipient", "reason", "since", "until", "cause"}
}

// query is a sink and a filter, as a URL spells them and as the service takes them.
type query struct {
	service.Selection
	values url.Values
}

// readQuery reads a sink, a filter and the named extra fields. It refuses
// anything else, since a field that was ignored would widen the filter. Beside
// an error comes what was typed, for the form to show again.
func readQuery(r *http.Request, extra ...string) (query, error) {
	invalid := errcode.InvalidArgument.Errorf
	values, err := url.ParseQuery(r.URL.RawQuery)
	q := query{values: values}
	q.Sink = q.Get("sink")
	if err != nil {
		return q, invalid("the address cannot be read: %w", err)
	}
	for _, name := range slices.Sorted(maps.Keys(values)) {
		switch {
		case name != "sink" && !slices.Contains(extra, name) && !slices.Contains(filterFields(), name):
			return q, invalid("%.64q is not a filter; use %s", name, strings.Join(filterFields(), ", "))
		case len(values[name]) > 1 && name != "id":
			return q, invalid("%s is given more than once", name)
		}
	}
	f := dlq.Filter{Search: q.Get("search"), Error: q.Get("error"), Recipient: q.Get("recipient"), Cause: q.Get("cause")}
	if f.Since, err = q.time("since"); err != nil {
		return q, err
	}
	if f.Until, err = q.time("until"); err != nil {
		return q, err
	}
	if text := q.Get("reason"); text != "" {
		if f.Reason, err = attempt.ParseReason(text); err != nil {
			return q, err
		}
		values.Set("reason", string(f.Reason))
	}
	q.Filter = f
	return q, nil
}

func (q query) time(name string) (time.Time, error) {
	if q.Get(name) == "" {
		return time.Time{}, nil
	}
	t, err := when.Bound(q.Get(name))
	if err != nil {
		return t, errcode.InvalidArgument.Errorf("%s: %w", name, err)
	}
	return t, nil
}

// Get returns a field as it was typed, without the space around it.
func (q query) Get(name string) string { return strings.TrimSpace(q.values.Get(name)) }

// Terms returns the filter's fields that are set.
func (q query) Terms() map[string]string {
	terms := map[string]string{}
	for _, name := range filterFields() {
		if value := q.Get(name); value != "" {
			terms[name] = value
		}
	}
	return terms
}

// Link returns the URL of a page with the same sink and filter, changed by
// pairs of a name and a value.
func (q query) Link(path string, pairs ...string) string {
	values := url.Values{"sink": {q.Sink}}
	for name, value := range q.Terms() {
		values.Set(name, value)
	}
	for pair := range slices.Chunk(pairs, 2) {
		values.Set(pair[0], pair[1])
	}
	return link(path, values)
}

// Reasons lists the choices of the reason field.
func (query) Reasons() []dlq.Reason {
	return []dlq.Reason{retrier.Exhausted, retrier.Terminal, retrier.CircuitOpen, retrier.Interrupted, retrier.Panic, retrier.Crashed}
}

// pinned returns q with ages such as 2h turned into times, so that it means
// the same later.
func (q query) pinned() query {
	q.values = maps.Clone(q.values)
	for name, t := range map[string]time.Time{"since": q.Filter.Since, "until": q.Filter.Until} {
		if !t.IsZero() {
			q.values.Set(name, t.Format(time.RFC3339Nano))
		}
	}
	return q
}
