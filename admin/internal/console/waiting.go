package console

import (
	"errors"
	"net/http"

	"github.com/parsec/parsec/dlq"
)

// waiting shows a message in the outbox or, if it has left, looks for it by its message id.
func (c *console) waiting(w http.ResponseWriter, r *http.Request) error {
	q, err := readFields(r, "id", "message_id")
	if err != nil {
		return err
	}
	shown, err := c.service.ShowWaiting(r.Context(), q.Get("id"))
	if errors.Is(err, dlq.ErrNotFound) && q.Get("message_id") != "" {
		return redirect(w, q.Link("message"))
	} else if err != nil {
		return err
	}
	return c.showItem(w, r, &shown)
}

// waitingMessage returns the message that an action's URL names.
func (c *console) waitingMessage(r *http.Request) (message, error) {
	q, err := readFields(r, "id")
	if err != nil {
		return message{}, err
	}
	shown, err := c.service.ShowWaiting(r.Context(), q.Get("id"))
	return messageOfItem(shown.Item), err
}

func (c *console) cancel(w http.ResponseWriter, r *http.Request) error {
	m, err := c.waitingMessage(r)
	if err != nil {
		return err
	}
	result, err := c.service.Cancel(r.Context(), []string{m.ID}, sinkList(m.Sink))
	switch {
	case err != nil:
		return err
	case result.Cancelled == 0:
		return announce(w, r, notice{"warn", "Not cancelled: it had already left the outbox."}, m.Link())
	}
	// With the history off there is no receipt to go to, so this leads to the list.
	return announce(w, r, notice{"good", "Cancelled " + m.Title() + "."}, outboxLink(m.Sink))
}

func (c *console) sendNow(w http.ResponseWriter, r *http.Request) error {
	m, err := c.waitingMessage(r)
	if err != nil {
		return err
	}
	result, err := c.service.SendNow(r.Context(), []string{m.ID}, sinkList(m.Sink))
	switch {
	case err != nil:
		return err
	case result.SentNow == 0:
		return announce(w, r, notice{"warn", "Not sent: it waits for an earlier message of its order key."}, m.Link())
	}
	return announce(w, r, notice{"good", "It is due now. If its tenant is paused, down or throttled, it is sent when that ends."}, m.Link())
}
