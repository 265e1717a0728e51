package rpc

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/internal/attempt"
	"github.com/parsec/parsec/internal/base64field"
	"github.com/parsec/parsec/internal/service"
	"github.com/parsec/parsec/internal/when"
	pb "github.com/parsec/parsec/proto/parsec/v1"
	"github.com/parsec/parsec/retrier"
	"github.com/parsec/parsec/sink"
)

// validText makes text that is only for reading fit a protobuf string.
func validText(text string) string { return strings.ToValidUTF8(text, "\uFFFD") }

// content is what a PublishRequest, an Item and an Edit have in common.
type content interface {
	GetSubject() string
	GetSubjectBase64() []byte
	GetBody() string
	GetBodyBase64() []byte
	GetRecipient() map[string]string
	GetRecipientBase64() map[string][]byte
	GetHeaders() map[string]string
	GetHeadersBase64() map[string][]byte
}

// wholeMessage is what a PublishRequest and an Item have in common.
type wholeMessage interface {
	content
	GetMessageId() string
	GetMessageIdBase64() []byte
	GetTenant() string
	GetOrderKey() string
}

func messageFromWire(w wholeMessage) (sink.Message, error) {
	var j base64field.Joiner
	m := contentFromWire(&j, w)
	m.ID, m.Tenant, m.OrderKey = j.Text("message_id", w.GetMessageId(), w.GetMessageIdBase64()), w.GetTenant(), w.GetOrderKey()
	return m, j.Err
}

// requestFromWire returns a request's message, and its send time or zero.
func requestFromWire(w *pb.PublishRequest) (m sink.Message, sendAt time.Time, err error) {
	if m, err = messageFromWire(w); err != nil || w.SendAt == "" {
		return m, sendAt, err
	}
	if sendAt, err = when.Time(w.SendAt); err != nil {
		err = fmt.Errorf("send_at: %w", err)
	}
	return m, sendAt, err
}

func sendTimeToWire(at time.Time) string {
	if at.IsZero() {
		return ""
	}
	return at.UTC().Format(time.RFC3339Nano)
}

func contentFromWire(j *base64field.Joiner, c content) sink.Message {
	return sink.Message{
		Subject:   j.Text("subject", c.GetSubject(), c.GetSubjectBase64()),
		Recipient: j.Map("recipient", c.GetRecipient(), c.GetRecipientBase64()),
		Headers:   j.Map("headers", c.GetHeaders(), c.GetHeadersBase64()),
		Body:      j.Bytes("body", c.GetBody(), c.GetBodyBase64()),
	}
}

// messageToWire leaves even a body of text as bytes, which the binary encoding
// carries with two copies fewer and no check.
func messageToWire(m sink.Message) *pb.PublishRequest {
	w := &pb.PublishRequest{Tenant: m.Tenant, OrderKey: m.OrderKey, BodyBase64: m.Body}
	w.MessageId, w.MessageIdBase64 = base64field.Split(m.ID)
	w.Subject, w.SubjectBase64 = base64field.Split(m.Subject)
	w.Recipient, w.RecipientBase64 = base64field.SplitMap(m.Recipient)
	w.Headers, w.HeadersBase64 = base64field.SplitMap(m.Headers)
	return w
}

func itemToWire(it *dlq.Item) *pb.Item {
	m := messageToWire(it.Message)
	m.Body, m.BodyBase64 = base64field.Split(string(it.Body))
	w := &pb.Item{
		Id: it.ID, Sink: it.Sink, At: it.At.Format(time.RFC3339Nano),
		MessageId: base64field.Unless(m.MessageIdBase64, m.MessageId), MessageIdBase64: m.MessageIdBase64,
		Subject: base64field.Unless(m.SubjectBase64, m.Subject), SubjectBase64: m.SubjectBase64,
		Body: base64field.Unless(m.BodyBase64, m.Body), BodyBase64: m.BodyBase64,
		Recipient: m.Recipient, RecipientBase64: m.RecipientBase64, Headers: m.Headers, HeadersBase64: m.HeadersBase64,
		Attempts: int64(it.Attempts), Reason: validText(string(it.Reason)), LastError: validText(it.LastError),
		ReplayOf: it.ReplayOf, Rounds: int64(it.Rounds), LineageDiscarded: it.LineageDiscarded,
		Traceparent: validText(it.Traceparent), Masked: it.Masked, Damaged: it.Damaged,
		Tenant: validText(it.Tenant), OrderKey: validText(it.OrderKey), AcceptedAt: optionalTime(it.AcceptedAt),
		State: optional(string(it.State)), NextAttemptAt: optionalTime(it.NextAttemptAt), HeldBy: optional(it.HeldBy),
		History: make([]*pb.Attempt, len(it.History)),
	}
	if it.FullBodyBytes > 0 {
		w.BodyTruncated, w.BodyBytes = true, new(int64(it.FullBodyBytes))
	}
	for i, a := range it.History {
		j := attempt.Result(a).JSON()
		w.History[i] = &pb.Attempt{At: j.At, Error: validText(j.Error), DurationMs: j.DurationMS, Status: int64(j.Status), Answer: validText(j.Answer)}
	}
	return w
}

func optional(text string) *string {
	if text == "" {
		return nil
	}
	return &text
}

func optionalTime(t time.Time) *string {
	if t.IsZero() {
		return nil
	}
	return new(t.Format(time.RFC3339Nano))
}

func itemFromWire(w *pb.Item) (dlq.Item, error) {
	m, err := messageFromWire(w)
	// A damaged entry's time may be past what RFC 3339 can spell. It is then zero.
	at := func(text string) time.Time {
		t, _ := time.Parse(time.RFC3339Nano, text)
		return t
	}
	it := dlq.Item{
		ID: w.GetId(), Sink: w.GetSink(), At: at(w.GetAt()), Message: m, FullBodyBytes: int(w.GetBodyBytes()),
		Attempts: int(w.GetAttempts()), Reason: dlq.Reason(w.GetReason()), LastError: w.GetLastError(),
		ReplayOf: w.GetReplayOf(), Rounds: int(w.GetRounds()), LineageDiscarded: w.GetLineageDiscarded(),
		Traceparent: w.GetTraceparent(), Masked: w.GetMasked(), Damaged: w.GetDamaged(),
		AcceptedAt: at(w.GetAcceptedAt()), State: dlq.State(w.GetState()), NextAttemptAt: at(w.GetNextAttemptAt()), HeldBy: w.GetHeldBy(),
	}
	for _, a := range w.GetHistory() {
		result, bad := attempt.JSON{Error: a.Error, DurationMS: a.DurationMs, Status: int(a.Status), Answer: a.Answer}.Result()
		result.At, err = at(a.At), errors.Join(err, bad)
		it.History = append(it.History, retrier.Attempt(result))
	}
	return it, err
}

func itemsToWire(items []dlq.Item) []*pb.Item {
	w := make([]*pb.Item, len(items))
	for i := range items {
		w[i] = itemToWire(&items[i])
	}
	return w
}

func itemsFromWire(w []*pb.Item) (_ []dlq.Item, err error) {
	items := make([]dlq.Item, len(w))
	for i := range w {
		var bad error
		items[i], bad = itemFromWire(w[i])
		err = errors.Join(err, bad)
	}
	return items, err
}

func editToWire(p *dlq.Patch) *pb.Edit {
	if p == nil {
		return nil
	}
	w := &pb.Edit{RemoveRecipient: p.RemoveRecipient, RemoveHeaders: p.RemoveHeaders}
	w.Recipient, w.RecipientBase64 = base64field.SplitMap(p.Recipient)
	w.Headers, w.HeadersBase64 = base64field.SplitMap(p.Headers)
	// An empty slice that is not nil says "set it to nothing".
	if p.Subject != nil {
		w.SubjectBase64 = append([]byte{}, *p.Subject...)
	}
	if p.Body != nil {
		w.BodyBase64 = append([]byte{}, *p.Body...)
	}
	return w
}

func editFromWire(w *pb.Edit) (*dlq.Patch, error) {
	if w == nil {
		return nil, nil
	}
	var j base64field.Joiner
	m := contentFromWire(&j, w)
	p := &dlq.Patch{Recipient: m.Recipient, Headers: m.Headers, RemoveRecipient: w.RemoveRecipient, RemoveHeaders: w.RemoveHeaders}
	if w.Subject != nil || w.SubjectBase64 != nil {
		p.Subject = &m.Subject
	}
	if w.Body != nil || w.BodyBase64 != nil {
		p.Body = &m.Body
	}
	return p, j.Err
}

func publishedToWire(p service.Published) *pb.Published {
	w := &pb.Published{
		Outcome: string(p.Outcome), Attempts: int32(p.Attempts), MessageId: validText(p.MessageID),
		Id: p.ID, Reason: string(p.Reason), LastError: p.LastError,
	}
	if p.Err != nil {
		w.Error = errorToWire(p.Err)
	}
	return w
}

func publishedFromWire(w *pb.Published) service.Published {
	p := service.Published{
		Outcome: dlq.Outcome(w.Outcome), Attempts: int(w.Attempts), MessageID: w.MessageId,
		ID: w.Id, Reason: dlq.Reason(w.Reason), LastError: w.LastError,
	}
	if w.Error != nil {
		p.Err = errorFromWire(w.Error)
	}
	return p
}
