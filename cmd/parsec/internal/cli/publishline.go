package cli

import (
	"cmp"
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/internal/errcode"
	"github.com/parsec/parsec/internal/service"
	"github.com/parsec/parsec/internal/when"
	"github.com/parsec/parsec/sink"
)

// decodeLine reads a line of publish --file: an item, which may also have send_at.
func decodeLine(line []byte, limits service.Limits) (m sink.Message, sendAt time.Time, err error) {
	var item dlq.Item
	if err = item.UnmarshalJSON(line); err != nil {
		if line, sendAt, err = asItem(line); err == nil {
			err = item.UnmarshalJSON(line)
		}
	}
	invalid := errcode.InvalidArgument.Errorf
	switch {
	case err != nil:
	case item.Damaged:
		err = invalid("the item is damaged, and holds no message")
	case item.Masked || item.FullBodyBytes > 0:
		err = invalid("the item is cut short or masked, as list and show print it; use the output of export")
	case len(item.Body) > limits.MaxBodyBytes:
		err = invalid("the body has %d bytes, over the limit of %d (max_body_bytes)", len(item.Body), limits.MaxBodyBytes)
	case sendAt.IsZero() && item.State == dlq.StateScheduled:
		sendAt = item.NextAttemptAt
	}
	// A line written by hand may call the message's id what --id does.
	item.Message.ID = cmp.Or(item.Message.ID, item.ID)
	return item.Message, sendAt, err
}

// asItem takes send_at out of a line, and explains a body that is not a string.
// Any other fault is left for the item's decoder to name.
func asItem(line []byte) (_ []byte, sendAt time.Time, err error) {
	var fields map[string]json.RawMessage
	if valid := json.Unmarshal(line, &fields) == nil && fields != nil; !valid {
		return line, sendAt, nil
	}
	for name, value := range fields {
		var text string
		switch strings.ToLower(name) {
		case "body":
			if json.Unmarshal(value, &text) != nil {
				return nil, sendAt, errcode.InvalidArgument.Errorf("body is not a JSON string; %s", service.BodyForm)
			}
		case "send_at":
			if json.Unmarshal(value, &text) != nil {
				return nil, sendAt, errcode.InvalidArgument.Errorf(`send_at is not a JSON string; write it as "2027-01-31T14:30:00Z"`)
			}
			if delete(fields, name); text == "" {
				continue
			}
			if sendAt, err = when.Time(text); err != nil {
				return nil, sendAt, fmt.Errorf("send_at: %w", err)
			}
		}
	}
	line, err = json.Marshal(fields)
	return line, sendAt, err
}

// complete fills in what a line leaves to the flags.
func (f *publishFlags) complete(line *fileLine) error {
	m := &line.message
	m.Tenant, m.OrderKey = cmp.Or(m.Tenant, f.tenant), cmp.Or(m.OrderKey, f.orderKey)
	if line.sendAt.IsZero() {
		line.sendAt = f.sendAt
	}
	if !f.Async && (m.OrderKey != "" || !line.sendAt.IsZero()) {
		return errcode.InvalidArgument.Errorf("order_key and send_at need the outbox; add --async")
	}
	return nil
}
