package consumer

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"iter"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/parsec/parsec/sink"
)

// The reserved field names. docs/consumer-wire-format.md describes each.
const (
	payloadField     = "_payload"
	headerPrefix     = "h:"
	countField       = headerPrefix + RetryCountHeader
	idField          = "_parsec_id"
	subjectField     = "_parsec_subject"
	tenantField      = "_parsec_tenant"
	orderKeyField    = "_parsec_order_key"
	recipientPrefix  = "_parsec_to:"
	keyField         = "_parsec_key"
	readerField      = "_parsec_for"
	addedField       = "_parsec_added"
	firstFailedField = "_parsec_first_failed"
	foreignField     = "_parsec_fields"
	frameField       = "_parsec_frame"
)

const (
	// maxEntryFields is below the number of fields that a script can pass to XADD.
	maxEntryFields = 3000
	// maxCountBits leaves room to add to a count, even in a 32-bit int.
	maxCountBits = 30
)

// fields is names and values, alternating. Packed for a list or channel, it is a single value.
type fields []string

func (f fields) all() iter.Seq2[string, string] {
	return func(yield func(name, value string) bool) {
		for i := 0; i+1 < len(f) && yield(f[i], f[i+1]); {
			i += 2
		}
	}
}

// get returns the last value of name.
func (f fields) get(name string) (value string, ok bool) {
	for i := len(f) - 2; i >= 0; i -= 2 {
		if f[i] == name {
			return f[i+1], true
		}
	}
	return "", false
}

func (f fields) has(name string) bool {
	_, ok := f.get(name)
	return ok
}

func (f fields) size() (n int) {
	for _, s := range f {
		n += len(s)
	}
	return n
}

// appendTo adds f, behind its length, to a script's arguments.
func (f fields) appendTo(args []any) []any {
	args = append(args, len(f))
	for i := range f {
		args = append(args, &f[i]) // a pointer is boxed without allocating
	}
	return args
}

// pack turns fields into what is written to a source of this form.
func (form form) pack(f fields) fields {
	switch {
	case form != streamForm:
		return fields{frame(f)}
	case len(f) > 2*maxEntryFields:
		return fields{frameField, frame(f)}
	}
	return f
}

func encode(m sink.Message) fields {
	if m.ID == "" {
		m.ID = sink.NewID()
	}
	f := fields{payloadField, string(m.Body), idField, m.ID}
	if m.Subject != "" {
		f = append(f, subjectField, m.Subject)
	}
	if m.Tenant != "" {
		f = append(f, tenantField, m.Tenant)
	}
	if m.OrderKey != "" {
		f = append(f, orderKeyField, m.OrderKey)
	}
	for name, value := range m.Recipient {
		f = append(f, recipientPrefix+name, value)
	}
	for name, value := range m.Headers {
		f = append(f, headerPrefix+name, value)
	}
	return f
}

// envelope is a message as it was read. Retries and dead letters are made from
// it, so nothing a handler does to its Message can change them.
type envelope struct {
	// foreign are the fields of another program's stream entry, whatever their names.
	foreign fields
	// own are the fields that follow Parsec's format.
	own fields
	id  string
}

// footprint is about how much memory the fields take. Even an empty string has a header.
func (e *envelope) footprint() int {
	const stringHeader = 16
	return e.own.size() + e.foreign.size() + stringHeader*(len(e.own)+len(e.foreign))
}

// openEntry reads the fields of a stream entry.
func openEntry(f fields) envelope {
	if len(f) == 2 && f[0] == frameField {
		if inner := unframe(f[1]); inner != nil {
			f = inner
		}
	}
	if f.has(payloadField) {
		return envelope{own: f}
	}
	if last := len(f) - 2; last > 0 && f[last] == foreignField {
		if n, err := strconv.Atoi(f[last+1]); err == nil && n > 0 && n <= last/2 {
			return envelope{foreign: f[:2*n], own: f[2*n : last]}
		}
	}
	return envelope{foreign: f}
}

// openValue reads a value from a list or channel.
func openValue(value string) envelope {
	if f := unframe(value); f.has(payloadField) {
		return envelope{own: f}
	}
	return envelope{own: fields{payloadField, value}}
}

// copyInfo is what a copy says of the deliveries before it.
type copyInfo struct {
	reader             string
	count              int
	added, firstFailed time.Time
}

// copyInfo is zero for a message that is not a copy made for key.
func (e *envelope) copyInfo(key string) copyInfo {
	get := func(name string) string {
		value, _ := e.own.get(name)
		return value
	}
	if get(keyField) != key {
		return copyInfo{}
	}
	n, _ := strconv.ParseUint(get(countField), 10, maxCountBits) // junk gives 0, and too large a number the maximum
	return copyInfo{get(readerField), int(n), parseTime(get(addedField)), parseTime(get(firstFailedField))}
}

func isCopyField(name string) bool {
	return name == keyField || name == readerField || name == addedField || name == firstFailedField
}

// formatTime writes Unix milliseconds, and nothing for the zero time.
func formatTime(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return strconv.FormatInt(t.UnixMilli(), 10)
}

// parseTime reads Unix milliseconds. A number that is not from this century,
// such as a stream id that a producer chose, gives the zero time.
func parseTime(text string) time.Time {
	if text == "" {
		return time.Time{}
	}
	ms, _ := strconv.ParseInt(text, 10, 64)
	if t := time.UnixMilli(ms); t.Year()/100 == 20 {
		return t
	}
	return time.Time{}
}

func (e *envelope) message() sink.Message {
	m := e.metadata()
	if e.foreign != nil {
		m.Body = foreignBody(e.foreign)
	} else {
		body, _ := e.own.get(payloadField)
		m.Body = []byte(body)
	}
	return m
}

// metadata is the message without its body.
func (e *envelope) metadata() sink.Message {
	m := sink.Message{ID: e.id}
	for name, value := range e.own.all() {
		switch {
		case name == subjectField:
			m.Subject = value
		case name == tenantField:
			m.Tenant = value
		case name == orderKeyField:
			m.OrderKey = value
		case strings.HasPrefix(name, headerPrefix):
			put(&m.Headers, name[len(headerPrefix):], value)
		case strings.HasPrefix(name, recipientPrefix):
			put(&m.Recipient, name[len(recipientPrefix):], value)
		}
	}
	return m
}

func put(m *map[string]string, name, value string) {
	if *m == nil {
		*m = map[string]string{}
	}
	(*m)[name] = value
}

func foreignBody(f fields) []byte {
	object := make(map[string]string, len(f)/2)
	for name, value := range f.all() {
		if !utf8.ValidString(value) {
			name, value = name+"_base64", base64.StdEncoding.EncodeToString([]byte(value))
		}
		object[name] = value
	}
	var body bytes.Buffer
	encoder := json.NewEncoder(&body)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(object) // strings always encode
	return bytes.TrimSuffix(body.Bytes(), []byte("\n"))
}

// with returns the message's fields with its id, without those that only a copy
// has, and with the given fields in place of any of the same names.
func (e *envelope) with(set ...string) fields {
	f := append(make(fields, 0, len(e.foreign)+len(e.own)+len(set)+4), e.foreign...)
	for name, value := range e.own.all() {
		if name != idField && !isCopyField(name) && !fields(set).has(name) {
			f = append(f, name, value)
		}
	}
	f = append(append(f, idField, e.id), set...)
	if e.foreign != nil {
		f = append(f, foreignField, strconv.Itoa(len(e.foreign)/2))
	}
	return f
}

// raw returns the body alone, packed: for another program's entry, its own fields.
func (e *envelope) raw(form form) fields {
	body, _ := e.own.get(payloadField)
	switch {
	case e.foreign != nil:
		return form.pack(slices.Clone(e.foreign))
	case form == streamForm:
		return fields{payloadField, body}
	}
	return fields{body}
}
