package console

import (
	"fmt"
	"net/http"

	"github.com/parsec/parsec/outbox"
)

type erasure struct {
	Query query
	outbox.Erased
}

func (c *console) eraseTenant(r *http.Request, dryRun bool) (e erasure, err error) {
	if e.Query, err = readFields(r, "tenant", "sink"); err == nil {
		e.Erased, err = c.service.Erase(r.Context(), outbox.EraseOptions{Tenant: e.Query.Get("tenant"), Sinks: sinkList(e.Query.Sink), DryRun: dryRun})
	}
	return e, err
}

func (e *erasure) counts() string {
	return fmt.Sprintf("%s, %s and %s", count(e.Outbox, "waiting message", "waiting messages"),
		count(e.DLQ, "dead letter", "dead letters"), count(e.History, "receipt", "receipts"))
}

// confirmErase counts what is stored of a tenant, and changes nothing.
func (c *console) confirmErase(w http.ResponseWriter, r *http.Request) error {
	e, err := c.eraseTenant(r, true)
	if err != nil {
		return err
	}
	return c.render(w, r, page{Template: "erase", Title: "Confirm erase", Tab: "tenants", Data: e})
}

func (c *console) erase(w http.ResponseWriter, r *http.Request) error {
	e, err := c.eraseTenant(r, false)
	if err != nil && e.Erased != (outbox.Erased{}) {
		return fmt.Errorf("only %s were erased, so erase again: %w", e.counts(), err)
	} else if err != nil {
		return err
	}
	return announce(w, r, notice{"good", "Erased " + e.counts() + "."}, e.Query.Link("tenant"))
}
