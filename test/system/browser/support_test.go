package browser_test

import (
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/test/consolesite"
)

func (b *tab) search(text string) {
	b.Helper()
	b.fill(".find input", text)
	b.load(chromedp.KeyEvent(kb.Enter))
}

// answerSupport goes where a customer's questions lead, and looks at each page on the way.
func answerSupport(b *tab) {
	s := consolesite.NewCustomers(b)
	b.signIn(s, "", consolesite.ManageToken)
	b.look("overview")

	b.search("evt_123")
	b.look("results")
	b.follow("tbody tr:first-child .name")
	b.await("#verdict", `The receiver answered 200 {"received":true}`)
	b.look("delivered")

	b.follow("nav a[href$=tenants]")
	b.look("tenants")
	b.follow("tbody tr:first-child .name")
	b.await("h1", "globex")
	b.look("tenant")
	b.follow("#waiting tbody .name")
	b.look("waiting")

	b.search("evt_88_paid")
	b.look("held")
	b.follow("#held-by")
	b.look("holding")
	b.follow("#edit")
	b.fill("[name='headers.1']", "order.placed")
	b.follow("#send-async")
	b.await("#notice", "Moved to the outbox")
	s.Await("evt_88_shipped", "acme", dlq.StateDelivered)
	b.look("outbox")

	// The fields fold away on a phone alone.
	const fieldsShow = "document.querySelector('#apply').checkVisibility()"
	wide := b.eval(fieldsShow)
	b.do(chromedp.EmulateViewport(375, 800))
	folded := b.eval(fieldsShow)
	b.click(".filters summary")
	if opened := b.eval(fieldsShow); wide != "true" || folded != "false" || opened != "true" {
		b.Errorf("the filter's fields show: %s when wide, %s on a phone, %s once opened", wide, folded, opened)
	}

	b.open(s.URL + "history")
	b.look("history")
	b.open(s.URL + "items?in=outbox&tenant=umbrella")
	b.follow("#cancel-all")
	b.click("#start")
	b.await("#outcome", "Finished.")
	b.await("[data-count=cancelled]", "6")
	b.look("cancelled")

	b.search("hooli")
	b.follow("#erase")
	b.look("erase")
	b.follow("#erase-sure")
	b.await("#notice", "Erased 3 waiting messages, 30 dead letters")

	b.open(s.URL + "bulk?action=replay&sink=email&all=true")
	b.click("[name=async]")
	b.click("#start")
	b.await("#outcome", "Finished.")
	b.await("[data-async=true]", "16")

	b.refusals = 1
	b.search("evt_unknown")
	b.look("not-found")
}
