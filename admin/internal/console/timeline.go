package console

import (
	"fmt"
	"time"

	"github.com/parsec/parsec/dlq"
)

// event is one step of a message's timeline.
type event struct {
	// Tone is good, warn or bad, or else empty. Future is set on what has yet to happen.
	Tone   string
	Future bool
	Title  string
	At     time.Time
	Note   string
	// Status and Text are what the receiver said, or why it could not be reached.
	Status int
	Text   string
}

// timeline goes from acceptance, through each attempt, to where the message is now.
func timeline(m message) []event {
	var events []event
	if !m.AcceptedAt.IsZero() {
		events = append(events, event{Title: "Accepted", At: m.AcceptedAt})
	}
	// A history that was cut has the first attempt and the latest.
	dropped := max(m.Attempts-len(m.History), 0)
	if len(m.History) == 0 && dropped > 0 {
		events = append(events, event{Title: count(int64(dropped), "attempt", "attempts"), Note: "not recorded one by one"})
	}
	for i, a := range m.History {
		e := event{Tone: "good", Title: "Attempt 1", At: a.At, Status: a.Status, Text: a.Answer}
		if a.Error != "" {
			e.Tone, e.Text = "bad", a.Error
		}
		if i == 1 && dropped > 0 {
			events = append(events, event{Title: count(int64(dropped), "more attempt", "more attempts"), Note: "not kept"})
		}
		if i > 0 {
			e.Title, e.Note = fmt.Sprint("Attempt ", i+1+dropped), elapsed(a.At.Sub(m.History[i-1].At))+" later"
		}
		if a.Duration > 0 {
			if e.Note != "" {
				e.Note += " · "
			}
			e.Note += "took " + elapsed(a.Duration)
		}
		events = append(events, e)
	}
	return append(events, lastEvent(m))
}

func lastEvent(m message) event {
	var after string
	if delay := m.Delay(); delay != "" {
		after = delay + " after it was accepted"
	}
	switch {
	case m.State == dlq.StateDelivered:
		return event{Tone: "good", Title: "Delivered", At: m.At, Note: after}
	case m.State == dlq.StateCancelled:
		return event{Title: "Cancelled", At: m.At, Note: after}
	case m.Parked():
		e := event{Tone: "bad", Title: "Parked", At: m.At, Note: words(m.Reason)}
		if len(m.History) == 0 || m.History[len(m.History)-1].Error != m.LastError {
			e.Text = m.LastError
		}
		return e
	case m.State == dlq.StateSending:
		return event{Future: true, Title: "Being sent"}
	case m.State == dlq.StateHeld:
		return event{Future: true, Tone: "warn", Title: "Held", Note: "until the dead letter ahead of it is replayed or discarded"}
	case m.State == dlq.StatePaused:
		return event{Future: true, Tone: "warn", Title: "Paused", Note: "until its tenant or sink is resumed"}
	case m.State == dlq.StateScheduled:
		return event{Future: true, Title: "Scheduled", At: m.NextAttemptAt, Note: due(m.NextAttemptAt)}
	case m.Early():
		return event{Future: true, Title: "Next try", At: m.NextAttemptAt, Note: due(m.NextAttemptAt)}
	}
	return event{Future: true, Title: "Due", Note: "waiting for its turn"}
}
