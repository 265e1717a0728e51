package console

import (
	"cmp"
	"net/url"
	"time"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/internal/tenant"
	"github.com/parsec/parsec/outbox"
	"github.com/parsec/parsec/retrier"
)

// message is a waiting message, a dead letter or a receipt, so that pages show all
// three alike. It always has a State. Its At is when it came to where it is.
type message struct{ dlq.Item }

func messageOfItem(item dlq.Item) message {
	item.State, item.Tenant = cmp.Or(item.State, dlq.StateDeadLettered), tenant.Of(&item.Message, false)
	return message{item}
}

func messageOfReceipt(r outbox.Receipt) message {
	item := dlq.Item{Sink: r.Sink, State: dlq.StateDelivered, At: r.At, AcceptedAt: r.AcceptedAt, Attempts: r.Attempts, History: r.History}
	item.Message.ID, item.Tenant = r.MessageID, r.Tenant
	if r.Cancelled {
		item.State = dlq.StateCancelled
	}
	return message{item}
}

func messageOfMatch(messageID string, m *outbox.Match) message {
	item := dlq.Item{
		ID: m.ID, Sink: m.Sink, State: m.State, At: cmp.Or(m.At, m.AcceptedAt), AcceptedAt: m.AcceptedAt, NextAttemptAt: m.NextAttemptAt,
		HeldBy: m.HeldBy, Attempts: m.Attempts, Reason: m.Reason, LastError: m.LastError, History: m.History,
	}
	item.Message.ID, item.Tenant, item.Subject, item.OrderKey = messageID, m.Tenant, m.Subject, m.OrderKey
	return message{item}
}

func messagesOf[T any](list []T, convert func(T) message) []message {
	messages := make([]message, len(list))
	for i := range list {
		messages[i] = convert(list[i])
	}
	return messages
}

// Parked reports whether the message is a dead letter.
func (m message) Parked() bool { return m.State == dlq.StateDeadLettered }

// Left reports whether only a receipt remains of the message.
func (m message) Left() bool { return m.State == dlq.StateDelivered || m.State == dlq.StateCancelled }

// Waits reports whether the message is in the outbox.
func (m message) Waits() bool { return !m.Parked() && !m.Left() }

// Early reports whether the message waits for a time that has not come.
func (m message) Early() bool { return m.State != dlq.StatePaused && m.NextAttemptAt.After(time.Now()) }

// Title is the subject, or else an id.
func (m message) Title() string {
	return brief(cmp.Or(m.Subject, m.Message.ID, m.ID, "Message with no id"))
}

// Last returns the newest attempt, or one with only the last error if none was recorded.
func (m message) Last() retrier.Attempt {
	var last retrier.Attempt
	if len(m.History) > 0 {
		last = m.History[len(m.History)-1]
	}
	last.Error = cmp.Or(m.LastError, last.Error)
	return last
}

// Sends counts the attempts as the timeline does: with those that were throttled or were probes.
func (m message) Sends() int { return max(m.Attempts, len(m.History)) }

// Delay says how long after its acceptance the message left or was parked, if that is known.
func (m message) Delay() string {
	if m.AcceptedAt.IsZero() {
		return ""
	}
	return elapsed(m.At.Sub(m.AcceptedAt))
}

// Link leads to the message's own page.
func (m message) Link() string {
	switch {
	case m.Parked():
		return itemLink(m.ID)
	case m.Waits():
		return link("waiting", url.Values{"id": {m.ID}, "message_id": {m.Message.ID}})
	}
	return link("receipt", url.Values{
		"sink": {m.Sink}, "tenant": {m.Tenant}, "message_id": {m.Message.ID}, "at": {m.At.UTC().Format(time.RFC3339Nano)},
	})
}

// table is what the template "messages" draws.
type table struct {
	// When heads the column of times.
	When string
	Rows []message
	// Ticks gives each row a checkbox, and Actions the buttons of a waiting message.
	Ticks, Actions bool
	// Sinks and Tenants name each row's.
	Sinks, Tenants bool
	// Reasons shows why a row was parked in place of its state.
	Reasons bool
}

// Len counts the rows.
func (t table) Len() int64 { return int64(len(t.Rows)) }
