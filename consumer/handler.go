package consumer

import (
	"context"
	"errors"
	"maps"
	"strings"

	"github.com/parsec/parsec/sink"
)

// Handler handles one delivery. It returns nil to acknowledge the message, an
// error to ask for a retry, [sink.RetryAfter] for a retry no sooner than a
// given time, [sink.Terminal] to skip the remaining attempts, or [ErrDrop]. A
// panic is a failed delivery. Its context ends when the consumer stops.
//
// The Send method of any sink is a Handler.
type Handler func(context.Context, sink.Message) error

// ErrDrop, returned or wrapped by a handler, discards the message: no retry and no dead letter.
var ErrDrop = errors.New("drop the message")

// The headers that Parsec writes. A retry's copy has the first; a dead letter has all four.
const (
	// RetryCountHeader is the number of deliveries made before this copy or dead letter was written.
	RetryCountHeader = "x-retry-count"
	// SourceHeader is the source that the message failed on, as [Source.String] gives it.
	SourceHeader = "x-parsec-source"
	// ReasonHeader is "exhausted", "terminal", "panic" or "crashed".
	ReasonHeader = "x-parsec-reason"
	// ErrorHeader is the last error: one line of at most 1 KiB, with the message's credentials masked.
	ErrorHeader = "x-parsec-error"
)

// Delivery describes the delivery that a handler was called for.
type Delivery struct {
	Source Source
	// Attempt counts this subscription's deliveries of the message, from 1.
	Attempt int
	// Recovered means that a worker died holding the message, and may have handled it.
	Recovered bool
}

type deliveryKey struct{}

// DeliveryFrom returns the Delivery of a handler's context, and the zero Delivery for any other.
func DeliveryFrom(ctx context.Context) Delivery {
	if d, ok := ctx.Value(deliveryKey{}).(*delivery); ok {
		return d.Delivery
	}
	return Delivery{}
}

// withoutBookkeeping returns m without the headers that Parsec writes.
func withoutBookkeeping(m sink.Message) sink.Message {
	m.Headers = maps.Clone(m.Headers)
	maps.DeleteFunc(m.Headers, func(name, _ string) bool { return isBookkeeping(name) })
	return m
}

func isBookkeeping(header string) bool {
	switch strings.ToLower(header) {
	case RetryCountHeader, SourceHeader, ReasonHeader, ErrorHeader:
		return true
	}
	return false
}
