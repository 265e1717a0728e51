package browser_test

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/sink"
	"github.com/parsec/parsec/test/consolesite"
)

// tab drives the one browser on behalf of a test.
type tab struct {
	*testing.T
	ctx context.Context
	// refusals is how many pages the test expects to come with an error status.
	refusals int
}

func startBrowser(t *testing.T) context.Context {
	options := append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.DisableGPU, chromedp.WSURLReadTimeout(2*time.Minute),
		chromedp.Flag("no-sandbox", os.Geteuid() == 0),
		chromedp.Flag("disable-background-networking", true), chromedp.Flag("disable-component-update", true),
		chromedp.Flag("no-proxy-server", true), chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"))
	allocator, stopAllocator := chromedp.NewExecAllocator(context.Background(), options...)
	t.Cleanup(stopAllocator)
	ctx, stop := chromedp.NewContext(allocator)
	t.Cleanup(stop)
	if err := chromedp.Do(ctx); err != nil {
		t.Fatalf("Chromium did not start: %v\nInstall it with scripts/install-test-servers.sh, or apt-get install chromium.", err)
	}
	return ctx
}

// drive runs a test, which fails if a page logs anything: an exception, a
// breach of the content security policy, or a file that did not load.
func drive(browser context.Context, test func(*tab)) func(*testing.T) {
	return func(t *testing.T) {
		ctx, cancel := context.WithTimeout(browser, 3*time.Minute)
		defer cancel()
		b := &tab{T: t, ctx: ctx}
		b.do(chromedp.EmulateViewport(1280, 800))
		logged := chromedp.Console(ctx)
		test(b)
		b.open("about:blank")
		const end = "the test has ended"
		b.do(chromedp.Evaluate[chromedp.Void](fmt.Sprintf("console.log(%q)", end)))
		for m, err := range logged {
			switch {
			case err != nil:
				t.Fatal(err)
			case m.Text == end:
				return
			case m.Type == "debug":
			case m.Source == "network" && b.refusals > 0:
				b.refusals--
			default:
				t.Errorf("%s logged: %s", m.URL, m.Text)
			}
		}
	}
}

func (b *tab) do(steps ...chromedp.Action[chromedp.Void]) {
	b.Helper()
	if err := chromedp.Do(b.ctx, steps...); err != nil {
		b.Fatal(err)
	}
}

func (b *tab) open(url string) { b.Helper(); b.do(chromedp.Navigate(url)) }

func (b *tab) click(selector string) { b.Helper(); b.do(chromedp.Click(chromedp.CSS(selector))) }

// load does something that leads to another page, and waits for that page.
func (b *tab) load(step chromedp.Action[chromedp.Void]) {
	b.Helper()
	must(chromedp.RunResponse(b.ctx, step))(b)
}

func (b *tab) follow(selector string) { b.Helper(); b.load(chromedp.Click(chromedp.CSS(selector))) }

// fill types over what a control holds.
func (b *tab) fill(selector, text string) {
	b.Helper()
	b.eval(fmt.Sprintf("(e => { e.focus(); e.select() })(document.querySelector(%q))", selector))
	b.do(chromedp.KeyEvent(text))
}

func (b *tab) eval(expression string) string {
	b.Helper()
	return must(chromedp.Run(b.ctx, chromedp.Evaluate[string]("String("+expression+")")))(b)
}

func (b *tab) text(selector string) string {
	b.Helper()
	return b.eval(fmt.Sprintf("document.querySelector(%q)?.innerText", selector))
}

func (b *tab) await(selector, want string) {
	b.Helper()
	eventually(b, fmt.Sprintf("%s says %q", selector, want), func() bool { return strings.Contains(b.text(selector), want) })
}

func (b *tab) signIn(s *consolesite.Site, path, token string) {
	b.Helper()
	b.open(s.URL + "sign-in?next=" + path)
	b.enterToken(token)
}

// enterToken types into the field that the sign-in page focuses. Chromium does
// that some frames after the page loads, and logs a complaint if the test has
// focused something first.
func (b *tab) enterToken(token string) {
	b.Helper()
	eventually(b, "the token field has the focus", func() bool { return b.eval("document.activeElement.name") == "token" })
	b.do(chromedp.KeyEvent(token))
	b.load(chromedp.KeyEvent(kb.Enter))
}

// startRun confirms a replay, and waits until the page shows it under way.
func (b *tab) startRun(rate string) {
	b.Helper()
	b.fill("[name=rate]", rate)
	b.click("#start")
	eventually(b, "a delivery shows", func() bool { return b.text("[data-count=delivered]") != "0" })
}

func TestInBrowser(t *testing.T) {
	browser := startBrowser(t)
	t.Run("from a shared link to an empty queue", drive(browser, drainQueue))
	t.Run("stop and leave a run", drive(browser, stopRun))
	t.Run("edit, replay and discard one item", drive(browser, correctItem))
	t.Run("find a message and release its key", drive(browser, answerSupport))
	t.Run("markup stays text", drive(browser, showMarkup))
	t.Run("every page fits", drive(browser, tour))
}

func drainQueue(b *tab) {
	s := consolesite.New(b)
	s.ParkMany(60, "webhook: 503 Service Unavailable")
	s.ParkMany(5, "webhook: 401 Unauthorized")

	b.open(s.URL + "items?sink=orders&error=401")
	b.enterToken(consolesite.ManageToken)
	b.await("#total", "5 items")
	b.fill("[name=search]", " Order 3 ")
	b.load(chromedp.KeyEvent(kb.Enter))
	b.await("#total", "1 item")
	if got := b.eval("location.search"); got != "?sink=orders&search=Order+3&error=401" {
		b.Errorf("the filter's URL is %s", got)
	}

	b.open(s.URL + "causes")
	b.follow("tbody tr:first-child a[href*='action=replay']")
	b.await("h1", "Replay 60 messages")
	b.await(".error", "503 Service Unavailable")
	b.startRun("0")
	b.await("#outcome", "Finished.")
	b.await("[data-count=delivered]", "60")
	s.WantDepth(5)

	b.open(s.URL + "items")
	b.click("#tick-all")
	b.click("tbody [name=id]")
	b.await("#ticked", "4 selected")
	b.follow("button[value=discard]")
	b.click("#start")
	b.await("#outcome", "Finished.")
	b.follow("#back")
	b.await("tbody", "Order 4")
	s.WantDepth(1)

	b.follow("#sign-out")
	b.open(s.URL)
	b.await("button", "Sign in")
}

func stopRun(b *tab) {
	const items = 500
	s := consolesite.New(b)
	s.ParkMany(items, "webhook: 503 Service Unavailable")
	b.signIn(s, "items", consolesite.ManageToken)
	b.follow("#replay-all")
	b.startRun("2")
	b.await("#position", "left")
	b.click("#stop")
	b.await("#outcome", "Stopped. The rest stay")
	if shown, sent := b.text("[data-count=delivered]"), len(s.Received()); shown != fmt.Sprint(sent) || s.Depth() != items-sent {
		b.Errorf("the page shows %s delivered, of %d sent with %d left", shown, sent, s.Depth())
	}

	s.Replica.Store(consolesite.New(b))
	b.load(chromedp.Reload())
	b.startRun("2")
	b.click("#stop")
	b.await("#outcome", "Stopped. It may have got a little further")
	awaitStopped := func(runs int) {
		b.Helper()
		eventually(b, "the run ends", func() bool { return len(s.Audited()) == 2*runs })
		if last := s.Audited()[2*runs-1]; last.Outcome != "stopped" {
			b.Errorf("run %d ended as %+v", runs, last)
		}
	}
	awaitStopped(2)

	b.load(chromedp.Reload())
	b.startRun("2")
	b.open(s.URL)
	awaitStopped(3)
}

func correctItem(b *tab) {
	s := consolesite.New(b)
	stored := sink.Message{
		Subject: "\nTwo\r\nlines", Body: []byte("\nunix\nwindows\r\nmac\r</textarea>"),
		Recipient: map[string]string{"address": "ada@exmaple.com", "url": "https://hooks.example.com/t0ken"},
		Headers:   map[string]string{"Authorization": "Bearer s3cret", "X-Binary": "\xff\x00", "X-Old": "1"},
	}
	id := s.Park(stored, "smtp send: 550 no such domain")
	b.signIn(s, "", consolesite.ManageToken)
	// KeyEvent would type the slash even though the page has taken the key.
	must(chromedp.Call(b.ctx, input.DispatchKeyEvent, input.DispatchKeyEventParams{Type: "keyDown", Key: "/", Text: "/"}))(b)
	b.do(chromedp.KeyEvent(id))
	b.load(chromedp.KeyEvent(kb.Enter))

	s.Down.Store(true)
	b.follow("#replay")
	b.await("#notice", "The replay failed")
	b.await(".lineage", "503 Service Unavailable")
	b.click("#discard")
	b.follow("#discard-entry")
	b.await("#notice", "still has 1 entry")

	s.Down.Store(false)
	b.follow("#edit")
	b.fill("[name='recipient.0']", "ada@example.com")
	b.click("[name='headers.2.remove']")
	b.fill("[name='headers.name']", "X-New\t2\tX-Newer\t3")
	b.follow("#send")
	b.await("#notice", "Delivered")
	got := s.Received()[1]
	stored.ID, stored.Recipient["address"] = got.ID, "ada@example.com"
	stored.Headers = map[string]string{"Authorization": "Bearer s3cret", "X-Binary": "\xff\x00", "X-New": "2", "X-Newer": "3"}
	if fmt.Sprintf("%q", got) != fmt.Sprintf("%q", stored) {
		b.Errorf("sent %q\nwant %q", got, stored)
	}
	s.WantDepth(0)
}

func showMarkup(b *tab) {
	const markup = `"'></textarea></pre></title><img id=injected src=x><script>console.log(1)</script>`
	s := consolesite.New(b)
	pair := map[string]string{markup: markup}
	id := s.Park(sink.Message{ID: markup, Tenant: markup + "\n", Subject: markup, Body: []byte(markup), Recipient: pair, Headers: pair}, markup)
	s.Down.Store(true)
	must(s.Parsec.DLQ().Replay(b.Context(), id))(b)
	b.signIn(s, "", consolesite.ManageToken)
	search := "&search=" + b.eval(fmt.Sprintf("encodeURIComponent(%s)", must(json.Marshal(markup))(b)))
	for _, path := range []string{"causes", "items?sink=orders" + search, "item?id=" + id, "edit?id=" + id, "bulk?action=replay&sink=orders" + search} {
		b.open(s.URL + path)
		if b.eval("document.querySelector('#injected, body script')") != "null" || !strings.Contains(b.eval("document.body.textContent"), markup) {
			b.Errorf("%s does not show the markup as text", path)
		}
	}

	// A field cannot hold the tenant's line break, but the filter must keep it.
	b.open(s.URL + "items")
	b.follow(".whose a")
	b.follow("#parked header a")
	b.follow("#apply")
	b.await("#total", "2 items")
}

// look checks the page in a wide window, in both themes, and on a phone. If
// PARSEC_SCREENSHOTS names a directory, it saves a picture of each there.
func (b *tab) look(name string) {
	b.Helper()
	backgrounds := map[string]bool{}
	for _, view := range []struct {
		name, scheme string
		width        int64
	}{{"phone", "light", 375}, {"dark", "dark", 1280}, {"light", "light", 1280}} {
		must(chromedp.Call(b.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{
			Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: view.scheme}},
		}))(b)
		b.do(chromedp.EmulateViewport(view.width, 800))
		if b.eval("document.documentElement.scrollWidth > innerWidth") != "false" {
			b.Errorf("%s scrolls sideways (%s)", name, view.name)
		}
		backgrounds[b.eval("getComputedStyle(document.documentElement).backgroundColor")] = true
		if dir := os.Getenv("PARSEC_SCREENSHOTS"); dir != "" {
			picture := must(chromedp.Run(b.ctx, chromedp.FullScreenshot(100)))(b)
			if err := os.WriteFile(filepath.Join(dir, name+"-"+view.name+".png"), picture, 0o644); err != nil {
				b.Fatal(err)
			}
		}
	}
	if len(backgrounds) != 2 {
		b.Errorf("%s has the backgrounds %v, want a light and a dark one", name, backgrounds)
	}
}

func tour(b *tab) {
	s := consolesite.NewOutage(b, 2000)
	visit := func(name, path string) {
		b.Helper()
		b.open(s.URL + path)
		b.look(name)
	}
	visit("sign-in", "sign-in")
	b.signIn(s, "", consolesite.ManageToken)
	b.look("outage")
	visit("causes", "causes")
	visit("items", "items?sink=orders&since=7h")
	visit("no-match", "items?sink=orders&search=nothing+has+this")

	first := must(s.Parsec.DLQ().List(b.Context(), "orders", dlq.ListOptions{Filter: dlq.Filter{Error: "503 "}}))(b).Items[0].ID
	s.Down.Store(true)
	must(s.Parsec.DLQ().Replay(b.Context(), first))(b)
	must(s.Parsec.DLQ().EditAndReplay(b.Context(), first, dlq.Patch{Recipient: map[string]string{"address": "ada@example.com"}}))(b)
	s.Down.Store(false)
	visit("item", "item?id="+first)
	b.click("#discard")
	b.look("discard")
	visit("edit", "edit?id="+first)
	long := strings.Repeat("unbroken", 200)
	visit("binary", "item?id="+s.Park(sink.Message{Subject: long, Body: []byte("\x89PNG\r\n\x1a\n" + long + long + long)}, long))
	visit("damaged", "item?id="+s.LoadDamaged())
	visit("confirm", "bulk?action=replay&sink=orders&error=503+Service&since=1d")
	b.startRun("5")
	b.look("run")
	b.refusals = 2
	visit("bad-date", "items?sink=orders&since=01/02/2027")
	visit("gone", "item?id=1-1")

	var idle []dlq.Item
	for i := range 12 {
		idle = append(idle, dlq.Item{Sink: fmt.Sprint("partner-", i), At: time.Now()})
	}
	s.Load(idle...)
	b.open(s.URL)
	b.fill("#find-sink", "PARTNER-1")
	if got := b.eval("document.querySelectorAll('[data-sink]:not([hidden])').length"); got != "3" {
		b.Errorf("the search leaves %s sinks, want 3", got)
	}
	b.look("many-sinks")
}

func must[T any](value T, err error) func(testing.TB) T {
	return func(tb testing.TB) T {
		tb.Helper()
		if err != nil {
			tb.Fatal(err)
		}
		return value
	}
}

func eventually(tb testing.TB, what string, holds func() bool) {
	tb.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			tb.Fatalf("gave up waiting until %s", what)
		}
	}
}
