// Package sink defines a message, the places a message is sent to, and the
// marks with which a sink tells the retrier what a failure means.
package sink

import (
	"context"
	"crypto/rand"
	"encoding/base32"
	"encoding/binary"
	"time"
)

// Message is what a Sink delivers. Every field but Tenant and OrderKey may hold any bytes.
type Message struct {
	// ID is the same on every retry and replay, so a receiver can spot a
	// repeat. Parsec generates one if it is empty.
	ID string
	// Recipient says who gets the message, in the sink's own terms, such as
	// {"address": "ada@example.com"}.
	Recipient map[string]string
	Subject   string
	Body      []byte
	Headers   map[string]string
	// Tenant names whose message it is, in up to 256 bytes of text. The outbox
	// keeps one tenant's trouble from delaying the others. Left empty, it is
	// made from the recipient.
	Tenant string
	// OrderKey, if set, has the enqueued messages that share it, and their sink
	// and tenant, sent one at a time in the order accepted.
	OrderKey string

	// A Message is copied for each wrapper of a sink, 16 bytes at a time. This
	// keeps its size a multiple of that: an overlapping last step stalls the processor.
	_ [8]byte
}

// Sink delivers messages to one kind of destination.
type Sink interface {
	// Name is 1 to 128 letters, digits, '.', '_' and '-'. Dead letters are filed under it.
	Name() string
	// Send makes one attempt and returns nil only if the message was
	// delivered. It is called concurrently, must return soon after its context
	// ends, and must not change the message.
	Send(context.Context, Message) error
}

// Router is a Sink that can serve many endpoints. Pauses and circuit breakers
// are then kept for each endpoint, so one's failures do not stop the others.
type Router interface {
	Sink
	// Routes reports whether this sink is set up for more than one endpoint.
	Routes() bool
	// Endpoint returns a key that is equal for messages bound for the same
	// endpoint. The key is never shown or stored.
	Endpoint(context.Context, Message) string
}

// Func returns a Sink that calls send.
func Func(name string, send func(context.Context, Message) error) Sink {
	return &funcSink{name: name, send: send}
}

type funcSink struct {
	name string
	send func(context.Context, Message) error
}

func (f *funcSink) Name() string                              { return f.name }
func (f *funcSink) Send(ctx context.Context, m Message) error { return f.send(ctx, m) }

// NewID returns a new message id, with 93 random bits. Ids made at about the same
// time start alike, which keeps them together in a store's index.
func NewID() string {
	var id [16]byte
	_, _ = rand.Read(id[:]) // it never fails
	const timeBits = 35
	moment := uint64(time.Now().UnixMilli() / 8)
	binary.BigEndian.PutUint64(id[:], moment<<(64-timeBits)|binary.BigEndian.Uint64(id[:])>>timeBits)
	var text [36]byte
	base32.StdEncoding.Encode(text[copy(text[:], "msg_"):], id[:])
	return string(text[:30]) // without the padding
}
