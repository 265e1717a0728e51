package rpc

import (
	"errors"
	"strings"
	"time"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/internal/base64field"
	"github.com/parsec/parsec/internal/service"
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

func messageFromWire(c content, id string, idBase64 []byte) (sink.Message, error) {
	var j base64field.Joiner
	m := sink.Message{
		ID:        j.Text("message_id", id, idBase64),
		Subject:   j.Text("subject", c.GetSubject(), c.GetSubjectBase64()),
		Recipient: j.Map("recipient", c.GetRecipient(), c.GetRecipientBase64()),
		Headers:   j.Map("headers", c.GetHeaders(), c.GetHeadersBase64()),
		Body:      j.Bytes("body", c.GetBody(), c.GetBodyBase64()),
	}
	return m, j.Err
}

func messageToWire(m sink.Message) *pb.PublishRequest {
	w := &pb.PublishRequest{}
	w.MessageId, w.MessageIdBase64 = base64field.Split(m.ID)
	w.Subject, w.SubjectBase64 = base64field.Split(m.Subject)
	w.Body, w.BodyBase64 = base64field.Split(string(m.Body))
	w.Recipient, w.RecipientBase64 = base64field.SplitMap(m.Recipient)
	w.Headers, w.HeadersBase64 = base64field.SplitMap(m.Headers)
	return w
}

func itemToWire(it *dlq.Item) *pb.Item {
	m := messageToWire(it.Message)
	w := &pb.Item{
		Id: it.ID, Sink: it.Sink, At: it.At.Format(time.RFC3339Nano),
		MessageId: base64field.Unless(m.MessageIdBase64, m.MessageId), MessageIdBase64: m.MessageIdBase64,
		Subject: base64field.Unless(m.SubjectBase64, m.Subject), SubjectBase64: m.SubjectBase64,
		Body: base64field.Unless(m.BodyBase64, m.Body), BodyBase64: m.BodyBase64,
		Recipient: m.Recipient, RecipientBase64: m.RecipientBase64, Headers: m.Headers, HeadersBase64: m.HeadersBase64,
		Attempts: int64(it.Attempts), Reason: validText(string(it.Reason)), LastError: validText(it.LastError),
		ReplayOf: it.ReplayOf, Rounds: int64(it.Rounds), LineageDiscarded: it.LineageDiscarded,
		Traceparent: validText(it.Traceparent), Masked: it.Masked, Damaged: it.Damaged,
		History: make([]*pb.Attempt, len(it.History)),
	}
	if it.FullBodyBytes > 0 {
		w.BodyTruncated, w.BodyBytes = true, new(int64(it.FullBodyBytes))
	}
	for i, attempt := range it.History {
		w.History[i] = &pb.Attempt{At: attempt.At.Format(time.RFC3339Nano), Error: validText(attempt.Error)}
	}
	return w
}

func itemFromWire(w *pb.Item) (dlq.Item, error) {
	m, err := messageFromWire(w, w.GetMessageId(), w.GetMessageIdBase64())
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
	}
	for _, attempt := range w.GetHistory() {
		it.History = append(it.History, retrier.Attempt{At: at(attempt.At), Error: attempt.Error})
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
	m, err := messageFromWire(w, "", nil)
	p := &dlq.Patch{Recipient: m.Recipient, Headers: m.Headers, RemoveRecipient: w.RemoveRecipient, RemoveHeaders: w.RemoveHeaders}
	if w.Subject != nil || w.SubjectBase64 != nil {
		p.Subject = &m.Subject
	}
	if w.Body != nil || w.BodyBase64 != nil {
		p.Body = &m.Body
	}
	return p, err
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
