package console

import (
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/internal/errcode"
	"github.com/parsec/parsec/internal/secret"
)

// editor is the form that edits a message. A field goes into the patch only if
// it comes back other than it was shown, so the rest stays byte for byte.
type editor struct {
	Item               *dlq.Item
	Subject, Body      field
	Recipient, Headers group
	Problem            *problem
}

type field struct {
	// Key names the control, and Name the recipient's field or the header.
	Key, Name string
	Text      string
	// Withheld says why the stored value is not in the form, which is then empty.
	Withheld string
	Remove   bool
	shown    string
}

// group edits a map. An item never changes, so an entry's position names it,
// whatever bytes its own name has.
type group struct {
	Key, Title, Noun string
	Fields, Added    []field
}

func newField(key, name, value string, masked bool) field {
	f := field{Key: key, Name: name}
	switch {
	case masked:
		f.Withheld = value
	case len(value) > maxTextBytes:
		f.Withheld = size(len(value)) + ", too large to edit here"
	case !isText(value):
		f.Withheld = size(len(value)) + " of binary data"
	default:
		f.Text, f.shown = value, value
	}
	return f
}

func newGroup(g group, m map[string]string, masked func(name string) bool) group {
	for i, name := range slices.Sorted(maps.Keys(m)) {
		g.Fields = append(g.Fields, newField(g.Key+"."+strconv.Itoa(i), name, m[name], masked(name)))
	}
	return g
}

func newEditor(item *dlq.Item) *editor {
	return &editor{
		Item:    item,
		Subject: newField("subject", "Subject", item.Subject, false),
		Body:    newField("body", "Body", string(item.Body), false),
		Recipient: newGroup(group{Key: "recipient", Title: "Recipient", Noun: "field"}, item.Recipient,
			func(name string) bool {
				return secret.IsURL(name, item.Recipient[name]) || item.Recipient[name] == secret.Mask
			}),
		Headers: newGroup(group{Key: "headers", Title: "Headers", Noun: "header"}, item.Headers, secret.IsHeader),
	}
}

func unixLines(text string) string {
	return strings.ReplaceAll(strings.ReplaceAll(text, "\r\n", "\n"), "\r", "\n")
}

// read takes the field from a posted form, and reports whether it changed. A
// browser posts every line end as CRLF; they become those of the stored text.
func (f *field) read(form url.Values) bool {
	posted := unixLines(form.Get(f.Key))
	if !form.Has(f.Key) || posted == unixLines(f.shown) {
		return false
	}
	if crlf := strings.Count(f.shown, "\r\n"); 2*crlf > strings.Count(f.shown, "\n") {
		posted = strings.ReplaceAll(posted, "\n", "\r\n")
	}
	f.Text = posted
	return true
}

func (g *group) read(form url.Values) (set map[string]string, remove []string, err error) {
	set = map[string]string{}
	for i := range g.Fields {
		f := &g.Fields[i]
		changed := f.read(form)
		if f.Remove = form.Has(f.Key + ".remove"); f.Remove {
			remove = append(remove, f.Name)
		} else if changed {
			set[f.Name] = f.Text
		}
	}
	names, values := form[g.Key+".name"], form[g.Key+".value"]
	for i := range min(len(names), len(values)) {
		f := field{Name: strings.TrimSpace(names[i]), Text: values[i]}
		if f.Name == "" && f.Text == "" {
			continue
		}
		if _, twice := set[f.Name]; twice {
			err = errcode.InvalidArgument.Errorf("the %s %.64q is given twice", g.Noun, f.Name)
		} else if f.Name == "" {
			err = errcode.InvalidArgument.Errorf("a new %s has a value but no name", g.Noun)
		}
		g.Added, set[f.Name] = append(g.Added, f), f.Text
	}
	return set, remove, err
}

func (e *editor) read(form url.Values) (*dlq.Patch, error) {
	var patch dlq.Patch
	if e.Subject.read(form) {
		patch.Subject = &e.Subject.Text
	}
	if e.Body.read(form) {
		patch.Body = new([]byte(e.Body.Text))
	}
	var recipientErr, err error
	patch.Recipient, patch.RemoveRecipient, recipientErr = e.Recipient.read(form)
	if patch.Headers, patch.RemoveHeaders, err = e.Headers.read(form); err == nil {
		err = recipientErr
	}
	return &patch, err
}

func (c *console) editor(r *http.Request) (*editor, error) {
	shown, err := c.deadLetter(r)
	if err == nil && shown.Item.Damaged {
		err = errcode.InvalidArgument.Errorf("item %s is damaged, so there is no message to edit; export or discard it", shown.Item.ID)
	}
	return newEditor(&shown.Item), err
}

func (c *console) showEditor(w http.ResponseWriter, r *http.Request, e *editor) error {
	for _, g := range []*group{&e.Recipient, &e.Headers} {
		g.Added = append(g.Added, field{}) // a blank row to type in
	}
	return c.render(w, r, page{Template: "edit", Title: "Edit " + e.Item.ID, Tab: "items", Status: e.Problem.status(), Data: e})
}

func (c *console) editForm(w http.ResponseWriter, r *http.Request) error {
	e, err := c.editor(r)
	if err != nil {
		return err
	}
	return c.showEditor(w, r, e)
}

func (c *console) edit(w http.ResponseWriter, r *http.Request) error {
	e, err := c.editor(r)
	if err != nil {
		return err
	}
	patch, err := e.read(r.PostForm)
	if err == nil {
		err = c.send(w, r, e.Item, patch)
	}
	if err == nil {
		return nil
	}
	e.Problem = problemOf(err)
	return c.showEditor(w, r, e) // with what was typed
}
