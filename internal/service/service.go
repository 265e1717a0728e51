// Package service is the one interface that commands are written against. Local
// serves it in this process and package rpc carries it over the network.
package service

import (
	"context"
	"io"
	"time"

	"github.com/parsec/parsec"
	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/sink"
)

// Service is everything that an operator or a sender can ask of Parsec. The
// methods of dlq.Queue give the rules. It is safe for concurrent use.
//
// When ctx ends, a call that changes something is interrupted, and still says
// how far it got. Such a result can also come beside an error.
type Service interface {
	Outbox
	Backups

	// Status succeeds even if the store does not answer: see Status.StoreError.
	Status(ctx context.Context) (Status, error)
	// Limits does not touch the store.
	Limits(ctx context.Context) (Limits, error)

	Publish(ctx context.Context, to Target, m sink.Message) (Published, error)
	// PublishBatch sends up to MaxBatch messages side by side, or enqueues them
	// in order, and returns a result for each. An error is about the whole call,
	// such as an unknown sink, and comes with no results.
	PublishBatch(ctx context.Context, to Target, messages []sink.Message) ([]Published, error)

	// List, Count, Causes and Export cover every sink if from.Sink is empty.
	List(ctx context.Context, from Selection, limit int, cursor string) (dlq.Page, error)
	Count(ctx context.Context, from Selection) (int64, error)
	Causes(ctx context.Context, from Selection) (dlq.Causes, error)
	Export(ctx context.Context, w io.Writer, from Selection) (int64, error)
	Show(ctx context.Context, id string) (Shown, error)

	// Replay edits the message first, unless edit is nil.
	Replay(ctx context.Context, id string, edit *dlq.Patch) (dlq.Replayed, error)
	// ReplayAsync is Replay by way of the outbox.
	ReplayAsync(ctx context.Context, id string, edit *dlq.Patch) (dlq.Replayed, error)
	Discard(ctx context.Context, id string, lineage bool) (dlq.Discarded, error)
	ReplayAll(ctx context.Context, b dlq.Bulk) (dlq.Summary, error)
	DiscardAll(ctx context.Context, b dlq.Bulk) (dlq.Summary, error)
	// Import adds an export to the DLQ. Over RPC, opts.Progress is called only
	// once, at the end.
	Import(ctx context.Context, r io.Reader, opts dlq.CopyOptions) (dlq.Copied, error)
}

// MaxBatch is the most messages that one PublishBatch takes.
const MaxBatch = 1000

// Status is the library's status, and that of the application around it.
type Status struct {
	parsec.Status
	// Healthy means that the store takes writes and every reporter is healthy. A
	// failing sink does not change it.
	Healthy bool `json:"healthy"`
	// StoreError is set, as "CODE: text", if the store did not answer or cannot
	// be written. The counts may then be missing.
	StoreError string `json:"store_error,omitempty"`
	// Reporters is sorted by name.
	Reporters []Report `json:"reporters"`
}

// Report is what a health reporter says of a part of the application.
type Report struct {
	Name      string `json:"name"`
	Healthy   bool   `json:"healthy"`
	LastError string `json:"last_error,omitempty"`
	// Gauges go up and down, and Counters only up.
	Gauges   map[string]int64 `json:"gauges"`
	Counters map[string]int64 `json:"counters"`
}

// Limits says how large a message may be.
type Limits struct {
	MaxBodyBytes int
	// MaxLineBytes is the longest line of JSON that such a message can need.
	MaxLineBytes int
}

// Target says where a message goes, and how.
type Target struct {
	Sink string
	// Async puts the message in the outbox, and does not wait for its delivery.
	Async bool
	// SendAt is nil, or has the send time of each message of the call. The zero
	// time is none. A send time needs Async.
	SendAt []time.Time
}

// SendTime returns the send time of the call's message at index, or zero.
func (t Target) SendTime(index int) time.Time {
	if index >= len(t.SendAt) {
		return time.Time{}
	}
	return t.SendAt[index]
}

// BodyForm follows the refusal of a body that is a JSON value other than a string.
const BodyForm = `a body is text, so write JSON inside a string, as in "body": "{\"order\": 88}"`

// Published is what became of a message.
type Published struct {
	Outcome   dlq.Outcome `json:"outcome"`
	Attempts  int         `json:"attempts"`
	MessageID string      `json:"message_id"`
	// ID names the dead letter, and Reason and LastError say why there is one.
	ID        string     `json:"id,omitempty"`
	Reason    dlq.Reason `json:"reason,omitempty"`
	LastError string     `json:"last_error,omitempty"`
	// Err is set, in a batch, if this message was not accepted.
	Err error `json:"-"`
}

// Selection names some of a queue's items.
type Selection struct {
	Sink   string
	Filter dlq.Filter
	// Outbox selects from the outbox in place of the DLQ.
	Outbox bool
	// ListOnly, unless empty, keeps a List of every sink to these. RPC does not carry it.
	ListOnly []string
}

// Shown is one whole item.
type Shown struct {
	Item dlq.Item `json:"item"`
	// Lineage has every entry of the item's lineage, itself too, oldest first
	// and as a list shows them. It is empty if the item is the only one.
	Lineage []dlq.Item `json:"lineage"`
}
