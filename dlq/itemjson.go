package dlq

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/parsec/parsec/internal/attempt"
	"github.com/parsec/parsec/internal/base64field"
	"github.com/parsec/parsec/internal/errcode"
	"github.com/parsec/parsec/internal/record"
	"github.com/parsec/parsec/internal/when"
	"github.com/parsec/parsec/retrier"
)

// itemJSON is an Item as JSON spells it. A message field that is not UTF-8
// moves to <field>_base64.
type itemJSON struct {
	ID               string            `json:"id"`
	Sink             string            `json:"sink"`
	At               string            `json:"at"`
	AcceptedAt       string            `json:"accepted_at,omitempty"`
	Tenant           string            `json:"tenant,omitempty"`
	OrderKey         string            `json:"order_key,omitempty"`
	State            State             `json:"state,omitempty"`
	NextAttemptAt    string            `json:"next_attempt_at,omitempty"`
	HeldBy           string            `json:"held_by,omitempty"`
	Subject          *string           `json:"subject,omitempty"`
	SubjectBase64    []byte            `json:"subject_base64,omitempty"`
	Body             *string           `json:"body,omitempty"`
	BodyBase64       []byte            `json:"body_base64,omitempty"`
	BodyTruncated    bool              `json:"body_truncated,omitempty"`
	BodyBytes        int               `json:"body_bytes,omitempty"`
	Attempts         int               `json:"attempts"`
	LastError        string            `json:"last_error"`
	Recipient        map[string]string `json:"recipient,omitzero"`
	RecipientBase64  map[string][]byte `json:"recipient_base64,omitempty"`
	MessageID        *string           `json:"message_id,omitempty"`
	MessageIDBase64  []byte            `json:"message_id_base64,omitempty"`
	Reason           Reason            `json:"reason"`
	Headers          map[string]string `json:"headers,omitzero"`
	HeadersBase64    map[string][]byte `json:"headers_base64,omitempty"`
	History          []attempt.JSON    `json:"history"`
	ReplayOf         string            `json:"replay_of,omitempty"`
	Rounds           int               `json:"rounds,omitempty"`
	LineageDiscarded bool              `json:"lineage_discarded,omitempty"`
	Traceparent      string            `json:"traceparent,omitempty"`
	Masked           bool              `json:"masked,omitempty"`
	Damaged          bool              `json:"damaged,omitempty"`
	RawBase64        []byte            `json:"raw_base64,omitempty"`
}

// MarshalJSON writes the item as one flat object, the form of an export line.
func (it Item) MarshalJSON() ([]byte, error) {
	var buf bytes.Buffer
	err := newEncoder(&buf).Encode(it.toJSON())
	return bytes.TrimSuffix(buf.Bytes(), []byte("\n")), err
}

func newEncoder(w io.Writer) *json.Encoder {
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	return encoder
}

func (it *Item) toJSON() *itemJSON {
	j := &itemJSON{
		ID: it.ID, Sink: it.Sink, At: it.At.Format(time.RFC3339Nano),
		AcceptedAt: optionalTime(it.AcceptedAt), Tenant: it.Tenant, OrderKey: it.OrderKey,
		State: it.State, NextAttemptAt: optionalTime(it.NextAttemptAt), HeldBy: it.HeldBy,
		BodyTruncated: it.FullBodyBytes > 0, BodyBytes: it.FullBodyBytes,
		Attempts: it.Attempts, LastError: it.LastError, Reason: it.Reason, History: make([]attempt.JSON, len(it.History)),
		ReplayOf: it.ReplayOf, Rounds: it.Rounds, LineageDiscarded: it.LineageDiscarded, Traceparent: it.Traceparent,
		Masked: it.Masked, Damaged: it.Damaged, RawBase64: it.Raw,
	}
	j.Subject, j.SubjectBase64 = textOrBytes(it.Subject)
	j.Body, j.BodyBase64 = textOrBytes(string(it.Body))
	j.MessageID, j.MessageIDBase64 = textOrBytes(it.Message.ID)
	j.Recipient, j.RecipientBase64 = mapOrBytes(it.Recipient)
	j.Headers, j.HeadersBase64 = mapOrBytes(it.Headers)
	for i, a := range it.History {
		j.History[i] = attempt.Result(a).JSON()
	}
	return j
}

func optionalTime(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return t.Format(time.RFC3339Nano)
}

// UnmarshalJSON reads what MarshalJSON writes. Any field may be missing; an
// unknown one is refused, with ErrInvalidArgument.
func (it *Item) UnmarshalJSON(data []byte) error {
	j, err := decodeStrictly(data)
	if err != nil {
		return errcode.InvalidArgument.Default(err)
	}
	*it = Item{
		ID: j.ID, Sink: j.Sink, FullBodyBytes: j.BodyBytes, Attempts: j.Attempts, LastError: j.LastError, Reason: j.Reason,
		ReplayOf: j.ReplayOf, Rounds: j.Rounds, LineageDiscarded: j.LineageDiscarded, Traceparent: j.Traceparent,
		Masked: j.Masked, Damaged: j.Damaged, Raw: j.RawBase64, State: j.State, HeldBy: j.HeldBy,
	}
	it.Tenant, it.OrderKey = j.Tenant, j.OrderKey
	if j.BodyTruncated {
		it.FullBodyBytes = max(it.FullBodyBytes, 1)
	}
	var r fieldReader
	it.At, it.AcceptedAt = r.time("at", j.At), r.time("accepted_at", j.AcceptedAt)
	it.NextAttemptAt = r.time("next_attempt_at", j.NextAttemptAt)
	it.Subject = r.text("subject", j.Subject, j.SubjectBase64)
	it.Message.ID = r.text("message_id", j.MessageID, j.MessageIDBase64)
	if body := r.text("body", j.Body, j.BodyBase64); body != "" {
		it.Body = []byte(body)
	}
	it.Recipient = r.Map("recipient", j.Recipient, j.RecipientBase64)
	it.Headers = r.Map("headers", j.Headers, j.HeadersBase64)
	for _, a := range j.History {
		result, err := a.Result()
		r.fail("history", err)
		it.History = append(it.History, retrier.Attempt(result))
	}
	return errcode.InvalidArgument.Default(r.Err)
}

func decodeStrictly(data []byte) (j itemJSON, err error) {
	if !utf8.Valid(data) {
		// The JSON decoder would put U+FFFD in place of such bytes, and say nothing.
		return j, errors.New("the text is not UTF-8; save it as UTF-8, or use a field such as body_base64")
	}
	if !bytes.HasPrefix(bytes.TrimSpace(data), []byte("{")) {
		return j, errors.New("expected one JSON object on each line")
	}
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields()
	err = decoder.Decode(&j)
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		want := map[string]string{"int": "whole number", "float64": "number", "bool": "boolean", "map": "JSON object", "slice": "list or base64 string"}[wrong.Type.Kind().String()]
		if want == "" {
			want = "string"
		}
		return j, fmt.Errorf("%s holds a JSON %s where a %s belongs", wrong.Field, wrong.Value, want)
	}
	switch {
	case errors.Is(err, io.ErrUnexpectedEOF):
		return j, errors.New("the JSON object does not end on this line")
	case err != nil:
		return j, errors.New(record.Cut(strings.TrimPrefix(err.Error(), "json: "), 200))
	case len(bytes.TrimSpace(data[decoder.InputOffset():])) > 0:
		return j, errors.New("text follows the JSON object")
	}
	return j, nil
}

func textOrBytes(s string) (*string, []byte) {
	text, encoded := base64field.Split(s)
	return base64field.Unless(encoded, text), encoded
}

func mapOrBytes(m map[string]string) (map[string]string, map[string][]byte) {
	text, encoded := base64field.SplitMap(m)
	if encoded != nil {
		return nil, encoded
	}
	return text, nil
}

// fieldReader reads an item's fields, and keeps the first error.
type fieldReader struct{ base64field.Joiner }

func (r *fieldReader) text(name string, plain *string, encoded []byte) string {
	if plain == nil {
		return string(encoded)
	}
	return r.Text(name, *plain, encoded)
}

func (r *fieldReader) time(name, text string) time.Time {
	if text == "" {
		return time.Time{}
	}
	t, err := when.Time(text)
	r.fail(name, err)
	return t
}

func (r *fieldReader) fail(name string, err error) {
	if err != nil && r.Err == nil {
		r.Err = fmt.Errorf("%s: %w", name, err)
	}
}
