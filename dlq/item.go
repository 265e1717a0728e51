package dlq

import (
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/parsec/parsec/internal/errcode"
	"github.com/parsec/parsec/internal/secret"
	"github.com/parsec/parsec/retrier"
	"github.com/parsec/parsec/sink"
)

// Item is a parked message and the story of its failure.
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

	// FullBodyBytes is set, to the true length, if a list cut Body short.
	FullBodyBytes int
	// Masked is set if a credential was hidden. Only Export shows credentials.
	Masked bool
	// Damaged is set if the entry cannot be decoded. It has no Message, and
	// Export gives its stored bytes as Raw.
	Damaged bool
	Raw     []byte
}

// Failure is why a message is being parked.
type Failure struct {
	Reason   Reason
	Attempts int
	Error    string
	History  []retrier.Attempt
}

// FailureOf describes how a Retrier gave up.
func FailureOf(err *retrier.Error) Failure {
	return Failure{Reason: err.Reason, Attempts: err.Attempts, Error: err.Cause().Error(), History: err.History}
}

// ParseReason reads a reason, in any letter case.
func ParseReason(text string) (Reason, error) {
	reason := Reason(strings.ToLower(strings.TrimSpace(text)))
	switch reason {
	case retrier.Exhausted, retrier.Terminal, retrier.Interrupted, retrier.Panic, retrier.Crashed, retrier.CircuitOpen:
		return reason, nil
	}
	return "", errcode.InvalidArgument.Errorf(
		"%.64q is not a reason; use exhausted, terminal, interrupted, panic, crashed or circuit_open", text)
}

// setFailure records f within the limits, and without the message's credentials.
func (it *Item) setFailure(f Failure) {
	secrets := secret.InMessage(it.Recipient, it.Headers)
	clean := func(text string) string {
		if len(secrets) > 0 {
			text = secret.Scrub(text, secrets)
		}
		return cleanError(text)
	}
	it.Reason, it.Attempts, it.LastError = f.Reason, min(max(f.Attempts, 0), math.MaxInt32), clean(f.Error)
	it.History = slices.Clone(f.History)
	if extra := len(it.History) - retrier.MaxHistory; extra > 0 {
		it.History = slices.Delete(it.History, 1, 1+extra)
	}
	for i, attempt := range it.History {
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

// mask hides the item's credentials. It leaves the maps that it was given alone.
func (it *Item) mask() {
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
	if url, ok := it.Recipient[secret.RecipientURL]; ok {
		it.Recipient = maps.Clone(it.Recipient)
		it.Recipient[secret.RecipientURL], it.Masked = secret.URL(url), true
	}
}

// stamp is the present, as precisely as every store can keep it.
func stamp() time.Time { return time.UnixMicro(time.Now().UnixMicro()).UTC() }
