package dlq

import (
	"maps"
	"math"
	"slices"
	"time"

	"github.com/parsec/parsec/internal/record"
	"github.com/parsec/parsec/internal/secret"
	"github.com/parsec/parsec/retrier"
	"github.com/parsec/parsec/sink"
)

// Item is a parked message and the record of its failure.
type Item struct {
	// ID names the item. The message's own id is Message.ID.
	ID   string
	Sink string
	// At is when the message was parked.
	At time.Time
	// AcceptedAt is when it was handed to Parsec, if that is known.
	AcceptedAt time.Time
	sink.Message

	Attempts  int
	Reason    Reason
	LastError string
	History   []retrier.Attempt

	// ReplayOf is set on the record of a failed replay, to the id of the
	// lineage's first item.
	ReplayOf string
	// Rounds counts the lineage's automatic replays. Lists leave it out.
	Rounds int
	// LineageDiscarded is set once an operator has discarded another entry of
	// the lineage; bulk and automatic replay then skip it. Lists leave it out.
	LineageDiscarded bool
	// Traceparent is the W3C trace context of the first send, if it was traced.
	Traceparent string

	// State, NextAttemptAt and HeldBy are set only on the items of an outbox.
	// HeldBy is the id of the dead letter that holds the item's order key.
	State         State
	NextAttemptAt time.Time
	HeldBy        string

	// FullBodyBytes is set, to the true length, if a list cut Body short.
	FullBodyBytes int
	// Masked is set if a credential was hidden. Only Export shows credentials.
	Masked bool
	// Damaged is set if the entry cannot be decoded. It has no Message, and
	// Export gives its stored bytes as Raw.
	Damaged bool
	Raw     []byte
}

// State is where a message is.
type State string

// The states of a message in an outbox.
const (
	StateScheduled State = "scheduled" // its send time has not come
	StateWaiting   State = "waiting"   // for its turn, or for its next attempt
	StateSending   State = "sending"
	StateHeld      State = "held"   // behind a dead letter with its order key
	StatePaused    State = "paused" // an operator has paused its sink or tenant
)

// The states of a message that has left the outbox, or was never in it.
const (
	StateDeadLettered State = "dead_lettered"
	StateDelivered    State = "delivered"
	StateCancelled    State = "cancelled"
)

func states() []State {
	return []State{StateScheduled, StateWaiting, StateSending, StateHeld, StatePaused, StateDeadLettered, StateDelivered, StateCancelled}
}

// Failure is why a message is being parked.
type Failure struct {
	Reason   Reason
	Attempts int
	Error    string
	History  []retrier.Attempt
}

// setFailure records f within the limits, and without the message's credentials.
func (it *Item) setFailure(f Failure) {
	secrets := secret.InMessage(it.Recipient, it.Headers)
	clean := func(text string) string {
		if len(secrets) > 0 {
			text = secret.Scrub(text, secrets)
		}
		return record.CleanText(text)
	}
	it.Reason, it.Attempts, it.LastError = f.Reason, min(max(f.Attempts, 0), math.MaxInt32), clean(f.Error)
	it.History = slices.Clone(f.History)
	if extra := len(it.History) - retrier.MaxHistory; extra > 0 {
		it.History = slices.Delete(it.History, 1, 1+extra)
	}
	for i, attempt := range it.History {
		if attempt.Answer != "" {
			it.History[i].Answer = clean(attempt.Answer)
		}
		if attempt.Error == f.Error {
			it.History[i].Error = it.LastError
		} else {
			it.History[i].Error = clean(attempt.Error)
		}
	}
}

func (it *Item) failure() Failure {
	return Failure{Reason: it.Reason, Attempts: it.Attempts, Error: it.LastError, History: it.History}
}

// Mask hides the item's credentials. It leaves the maps that it was given alone.
func (it *Item) Mask() {
	it.Raw = nil
	cloned := false
	for name := range it.Headers {
		if secret.IsHeader(name) {
			if !cloned {
				it.Headers, cloned = maps.Clone(it.Headers), true
			}
			it.Headers[name], it.Masked = secret.Mask, true
		}
	}
	cloned = false
	for key, value := range it.Recipient {
		if secret.IsURL(key, value) {
			if !cloned {
				it.Recipient, cloned = maps.Clone(it.Recipient), true
			}
			it.Recipient[key], it.Masked = secret.URL(value), true
		}
	}
}

// stamp is the present, as precisely as every store can keep it.
func stamp() time.Time { return time.UnixMicro(time.Now().UnixMicro()).UTC() }
