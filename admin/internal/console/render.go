package console

import (
	"bytes"
	"cmp"
	"errors"
	"html/template"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/parsec/parsec/admin/internal/auth"
	"github.com/parsec/parsec/internal/errcode"
)

// page is what the layout is drawn from. The template's "main" gets Data.
type page struct {
	Template string
	Title    string
	// Tab is the part of the navigation that the page belongs to.
	Tab    string
	Status int // default 200
	Data   any
	// Search is what the search box holds.
	Search string

	// Set by render.
	Root   string // from the page to the console's directory
	Role   auth.Role
	Notice notice
}

// Manages reports whether the page may offer actions.
func (p page) Manages() bool { return p.Role.In(auth.Managers) }

// manages reports whether the request may be offered actions.
func manages(r *http.Request) bool { return auth.RoleOf(r.Context()).In(auth.Managers) }

func parseTemplates() map[string]*template.Template {
	layout := template.Must(template.New("layout.html").Funcs(template.FuncMap{
		"number": number, "count": count, "size": size, "age": age, "stamp": stamp,
		"words": words, "text": legible, "brief": brief, "label": label, "seconds": seconds, "due": due,
		"itemLink": itemLink, "listLink": listLink, "outboxLink": outboxLink, "tenantLink": tenantLink, "searchLink": searchLink,
	}).ParseFS(files, "templates/layout.html", "templates/parts.html", "templates/tables.html"))
	templates := map[string]*template.Template{}
	for _, name := range []string{
		"sign-in", "error", "overview", "causes", "list", "history", "results", "message", "tenants", "tenant", "edit", "bulk", "erase",
	} {
		templates[name] = template.Must(template.Must(layout.Clone()).ParseFS(files, "templates/"+name+".html"))
	}
	return templates
}

func (c *console) render(w http.ResponseWriter, r *http.Request, p page) error {
	p.Root = "./" + strings.Repeat("../", max(strings.Count(r.URL.EscapedPath(), "/")-1, 0))
	if p.Template != "sign-in" {
		p.Role, p.Notice = auth.RoleOf(r.Context()), takeNotice(w, r)
	}
	var html bytes.Buffer
	if err := c.templates[p.Template].Execute(&html, p); err != nil {
		return err
	}
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.WriteHeader(cmp.Or(p.Status, http.StatusOK))
	_, _ = html.WriteTo(w) // fails only if the browser has gone
	return nil
}

var errNoPage = errors.New("the console has no page at this address")

// problem is an error as a page shows it.
type problem struct {
	Status      int
	Title, Hint string
	Text        string
	Code        errcode.Code
}

func problemOf(err error) *problem {
	p := &problem{Text: err.Error(), Code: errcode.Of(err)}
	_, tooLarge := errors.AsType[*http.MaxBytesError](err)
	switch {
	case errors.Is(err, errNoPage):
		p.Status, p.Title = http.StatusNotFound, "No such page"
	case errors.Is(err, errcode.NoSink):
		p.Status, p.Title = http.StatusNotFound, "No such sink"
	case tooLarge:
		p.Status, p.Title = http.StatusRequestEntityTooLarge, "That is too large"
	case p.Code == errcode.NotFound:
		p.Status, p.Title = http.StatusNotFound, "No such item"
		p.Hint = "To see where a message has gone, search for its message id."
	case p.Code == errcode.InvalidArgument:
		p.Status, p.Title = http.StatusBadRequest, "That cannot be used"
	case p.Code == errcode.AuthDenied:
		p.Status, p.Title = http.StatusForbidden, "Not allowed"
	case p.Code == errcode.Busy:
		p.Status, p.Title = http.StatusConflict, "Someone else has this item"
		p.Hint = "It is being replayed or discarded. Try again in a moment."
	default:
		p.Status, p.Title = http.StatusServiceUnavailable, "Not available"
	}
	return p
}

// status is that of a page which shows p, or no problem if p is nil.
func (p *problem) status() int {
	if p == nil {
		return http.StatusOK
	}
	return p.Status
}

func (c *console) fail(w http.ResponseWriter, r *http.Request, err error) {
	p := problemOf(err)
	if err := c.render(w, r, page{Template: "error", Title: p.Title, Status: p.Status, Data: p}); err != nil {
		http.Error(w, p.Text, p.Status)
	}
}

// notice tells the next page what an action did. It travels in a cookie, so
// that a reload repeats nothing and a shared URL claims nothing.
type notice struct{ Tone, Text string }

const noticeCookie = "parsec_notice"

// announce redirects to a page, which then shows n.
func announce(w http.ResponseWriter, r *http.Request, n notice, to string) error {
	setCookie(w, r, noticeCookie, url.Values{"tone": {n.Tone}, "text": {shorten(n.Text, 250)}}.Encode(), time.Minute)
	return redirect(w, to)
}

func takeNotice(w http.ResponseWriter, r *http.Request) notice {
	cookie, err := r.Cookie(noticeCookie)
	if err != nil {
		return notice{}
	}
	setCookie(w, r, noticeCookie, "", -time.Second)
	values, _ := url.ParseQuery(cookie.Value)
	return notice{Tone: values.Get("tone"), Text: values.Get("text")}
}
