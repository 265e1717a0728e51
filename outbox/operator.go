package outbox

import (
	"time"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/retrier"
)

// This file has the arguments and results of what an operator asks of a Parsec.
// A Store has no part in them.

// Found is the result of Parsec.Find.
type Found struct {
	MessageID string `json:"message_id"`
	// Matches has what waits, then what is parked, then the receipts, each newest first.
	Matches []Match `json:"matches"`
	// Truncated is set if there were more than 1,000.
	Truncated bool `json:"truncated,omitempty"`
	// HistorySince is how far back the receipts reach. It is zero if there are none.
	HistorySince time.Time `json:"history_since,omitzero"`
	// Note is set if nothing was found. It says so, and how far back the history reaches.
	Note string `json:"note,omitempty"`
}

// Match is one place where a message is or was.
type Match struct {
	Sink   string    `json:"sink"`
	State  dlq.State `json:"state"`
	Tenant string    `json:"tenant"`
	// ID names the item, if the message waits or is parked.
	ID         string    `json:"id,omitempty"`
	Subject    string    `json:"subject,omitempty"`
	OrderKey   string    `json:"order_key,omitempty"`
	AcceptedAt time.Time `json:"accepted_at,omitzero"`
	// At is when it was parked, delivered or cancelled.
	At            time.Time         `json:"at,omitzero"`
	NextAttemptAt time.Time         `json:"next_attempt_at,omitzero"`
	HeldBy        string            `json:"held_by,omitempty"`
	Attempts      int               `json:"attempts"`
	Reason        dlq.Reason        `json:"reason,omitempty"`
	LastError     string            `json:"last_error,omitempty"`
	History       []retrier.Attempt `json:"history"`
}

// Cancelled is the result of cancelling messages by id.
type Cancelled struct {
	Cancelled int64 `json:"cancelled"`
	// NotFound has the ids for which no message waits.
	NotFound []string `json:"not_found,omitempty"`
}

// SentNow is the result of making messages due by id.
type SentNow struct {
	SentNow int64 `json:"sent_now"`
	// Skipped counts those that wait for an earlier message of their order key.
	Skipped  int64    `json:"skipped"`
	NotFound []string `json:"not_found,omitempty"`
}

// ReceiptOptions selects a page of the history. The zero value is the newest of every sink.
type ReceiptOptions struct {
	// Sinks is empty for every sink.
	Sinks []string
	// Filter takes Since and Until, which bound At; Tenant and MessageID; State,
	// which is delivered or cancelled; Error, which is looked for in each attempt;
	// and Search, which also covers the id, tenant and answers.
	Filter dlq.Filter
	// Limit and Cursor are as in dlq.ListOptions.
	Limit  int
	Cursor string
}

// ReceiptPage is a part of the history, newest first.
type ReceiptPage struct {
	Receipts   []Receipt `json:"receipts"`
	NextCursor string    `json:"next_cursor,omitempty"`
	// HistorySince is as in Found.
	HistorySince time.Time `json:"history_since,omitzero"`
}

// TenantState says whether a tenant's messages are being sent.
type TenantState string

// The states of a tenant, worst first.
const (
	TenantDown      TenantState = "down"
	TenantThrottled TenantState = "throttled"
	TenantPaused    TenantState = "paused" // by itself, or with its sink
	TenantOK        TenantState = "ok"
)

// Tenant describes one tenant of a sink.
type Tenant struct {
	// Tenant is empty for the messages that have none.
	Tenant  string      `json:"tenant"`
	State   TenantState `json:"state"`
	Waiting int64       `json:"waiting"`
	// Oldest is when the oldest waiting message was accepted, or zero if none waits.
	Oldest    time.Time `json:"oldest"`
	LastError string    `json:"last_error"`
	// NextAttemptAt is when a tenant that is down or throttled is next tried.
	NextAttemptAt time.Time `json:"next_attempt_at,omitzero"`
}

// TenantOptions selects a page of a sink's tenants.
type TenantOptions struct {
	// Tenant, unless empty, asks for that one alone, even if nothing waits for it.
	Tenant string
	// Limit and Cursor are as in dlq.ListOptions.
	Limit  int
	Cursor string
}

// TenantPage is some of a sink's tenants, by state and then by how many messages wait.
type TenantPage struct {
	Sink string `json:"sink"`
	// Paused is set if the whole sink is.
	Paused  bool     `json:"paused"`
	Tenants []Tenant `json:"tenants"`
	// Total counts the tenants of all pages.
	Total      int    `json:"total"`
	NextCursor string `json:"next_cursor,omitempty"`
}

// Paused is the result of a pause or a resume.
type Paused struct {
	Sink   string `json:"sink"`
	Tenant string `json:"tenant,omitempty"`
	// Paused says whether it is paused now. A resumed tenant still is if its sink is.
	Paused bool `json:"paused"`
	// Changed is false if it was already as asked.
	Changed bool `json:"changed"`
}

// EraseOptions is the argument of Parsec.Erase.
type EraseOptions struct {
	// Tenant may not be empty.
	Tenant string
	// Sinks is empty for every sink.
	Sinks []string
	// DryRun only counts.
	DryRun bool
}

// Erased counts what Parsec.Erase removed, or would remove.
type Erased struct {
	Outbox  int64 `json:"outbox"`
	DLQ     int64 `json:"dlq"`
	History int64 `json:"history"`
}

// Deliveries is the result of Parsec.Deliveries.
type Deliveries struct {
	// All has the sinks together. Sinks has each that delivered anything.
	All   DeliveryDay            `json:"all"`
	Sinks map[string]DeliveryDay `json:"sinks"`
	// Partial is set if some receipts were left for the next call to count.
	Partial bool `json:"partial,omitempty"`
}

// DeliveryDay describes the deliveries of the last 24 hours.
type DeliveryDay struct {
	Total DeliveryStats `json:"total"`
	// Hourly is oldest first. The last is the hour now running.
	Hourly [24]DeliveryStats `json:"hourly"`
}

// DeliveryStats counts deliveries, and gives their delays from acceptance, to within a tenth.
type DeliveryStats struct {
	Delivered     int64   `json:"delivered"`
	MedianSeconds float64 `json:"median_seconds"`
	P99Seconds    float64 `json:"p99_seconds"`
}
