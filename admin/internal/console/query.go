package console

import (
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/internal/errcode"
	"github.com/parsec/parsec/internal/service"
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

func listLink(sinkName string) string { return link("items", url.Values{"sink": {sinkName}}) }

func outboxLink(sinkName string) string {
	return link("items", url.Values{"sink": {sinkName}, "in": {"outbox"}})
}

func filterNames() (names []string) {
	for _, field := range service.FilterFields() {
		names = append(names, field.Name)
	}
	return names
}

// query is a sink and a filter, as a URL spells them and as the service takes them.
type query struct {
	service.Selection
	values url.Values
}

// readFields reads the named fields of a URL. It refuses any other, since one that
// was ignored could widen an action. Beside an error comes what was typed, for
// the form to show again.
func readFields(r *http.Request, names ...string) (query, error) {
	invalid := errcode.InvalidArgument.Errorf
	values, err := url.ParseQuery(r.URL.RawQuery)
	q := query{values: values}
	q.Sink, q.Outbox = q.Get("sink"), q.Get("in") == "outbox"
	if err != nil {
		return q, invalid("the address cannot be read: %w", err)
	}
	for _, name := range slices.Sorted(maps.Keys(values)) {
		switch {
		case !slices.Contains(names, name):
			return q, invalid("%.64q is not a filter; use %s", name, strings.Join(names, ", "))
		case len(values[name]) > 1 && name != "id":
			return q, invalid("%s is given more than once", name)
		}
	}
	return q, nil
}

// readQuery reads a sink, a filter and the named extra fields.
func readQuery(r *http.Request, extra ...string) (query, error) {
	q, err := readFields(r, slices.Concat(filterNames(), []string{"sink"}, extra)...)
	if err != nil {
		return q, err
	}
	if q.Filter, err = service.ParseFilter(q.Get); err == nil && q.Filter.Reason != "" {
		q.values.Set("reason", string(q.Filter.Reason)) // as the form's choices spell it
	}
	return q, err
}

// Get returns a field without the space around it. A tenant or a message id keeps
// its space, since without it the name would be another's.
func (q query) Get(name string) string {
	if name == "tenant" || name == "message_id" {
		return q.values.Get(name)
	}
	return strings.TrimSpace(q.values.Get(name))
}

// Terms returns the filter's fields that are set.
func (q query) Terms() map[string]string {
	terms := map[string]string{}
	for _, name := range filterNames() {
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

// Here is Link for a page that lists the same queue.
func (q query) Here(path string, pairs ...string) string {
	if q.Outbox {
		pairs = append(pairs, "in", "outbox")
	}
	return q.Link(path, pairs...)
}

// Reasons lists the choices of the reason field.
func (query) Reasons() []dlq.Reason {
	return []dlq.Reason{retrier.Exhausted, retrier.Terminal, retrier.CircuitOpen, retrier.Interrupted, retrier.Panic, retrier.Crashed}
}

// pinned returns q with ages such as 2h turned into times, so that it means
// the same later.
func (q query) pinned() query {
	q.values = maps.Clone(q.values)
	for _, field := range service.FilterFields() {
		q.values.Set(field.Name, field.Text(q.Filter))
	}
	return q
}

// box is a text field of the filter's form.
type box struct{ Name, Label, Hint string }

// Boxes lists the fields that the form asks for as plain text.
func (query) Boxes() (boxes []box) {
	for _, field := range service.FilterFields() {
		if field.Hint != "" {
			label := strings.ToUpper(field.Name[:1]) + strings.ReplaceAll(field.Name[1:], "_", " ")
			boxes = append(boxes, box{field.Name, label, field.Hint})
		}
	}
	return boxes
}
