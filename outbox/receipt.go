package outbox

import (
	"time"

	"github.com/parsec/parsec/retrier"
)

// Receipt records that a message was delivered, by any route, or cancelled. It has no body.
type Receipt struct {
	Sink      string `json:"sink"`
	MessageID string `json:"message_id"`
	Tenant    string `json:"tenant"`
	// Cancelled is set if the message was cancelled, and not delivered.
	Cancelled bool `json:"cancelled,omitempty"`
	// AcceptedAt is when Parsec took the message, and At when it left.
	AcceptedAt time.Time `json:"accepted_at"`
	At         time.Time `json:"at"`
	// Attempts counts those that were charged to the message. History also has
	// the sends that were throttled or were probes: the first and the newest 31.
	Attempts int               `json:"attempts"`
	History  []retrier.Attempt `json:"history"`
}
