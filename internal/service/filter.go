package service

import (
	"fmt"
	"reflect"
	"strings"
	"time"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/internal/attempt"
	"github.com/parsec/parsec/internal/when"
)

// FilterField is a field of dlq.Filter, as text. The CLI's flags, the console's
// form and the RPC conversion are all made from FilterFields.
type FilterField struct {
	// Name is the field's name in JSON, in the proto and in a console URL.
	Name string
	// Usage describes the flag. A word in backquotes names its value.
	Usage string
	// Hint is a few words for an empty box in the console's form. A field with
	// none has a control of its own there, or is set only by links.
	Hint string

	index int
}

// FilterFields returns every field of dlq.Filter.
func FilterFields() []FilterField {
	words := map[string]FilterField{
		"since":      {Usage: "only items dated at or after `T`: a time, a date, or an age such as 2h"},
		"until":      {Usage: "only items dated before `T`"},
		"reason":     {Usage: "only items parked for `REASON`, such as exhausted or terminal"},
		"error":      {Usage: "only items with `TEXT` in the last error", Hint: "Contains…"},
		"search":     {Usage: "only items with `TEXT` in the message or the last error"},
		"recipient":  {Usage: "only items whose recipient has this whole `VALUE`; * stands for any text", Hint: "Whole, or with *"},
		"cause":      {Usage: "only items of the cause with this `KEY`, from dlq causes"},
		"tenant":     {Usage: "only items of exactly this `TENANT`", Hint: "Exactly…"},
		"message_id": {Usage: "only items with exactly this message `ID`", Hint: "Exactly…"},
		"state":      {Usage: "only messages in this `STATE`: in the outbox scheduled, waiting, sending, held or paused; in the history delivered or cancelled"},
	}
	filter := reflect.TypeFor[dlq.Filter]()
	fields := make([]FilterField, filter.NumField())
	for i := range fields {
		name, _, _ := strings.Cut(filter.Field(i).Tag.Get("json"), ",")
		fields[i] = words[name]
		fields[i].Name, fields[i].index = name, i
	}
	return fields
}

// Text returns the field's value in f, as Set reads it. It is empty if the field is not set.
func (field FilterField) Text(f dlq.Filter) string {
	value := reflect.ValueOf(f).Field(field.index)
	t, isTime := reflect.TypeAssert[time.Time](value)
	switch {
	case !isTime:
		return value.String()
	case t.IsZero():
		return ""
	}
	return t.UTC().Format(time.RFC3339Nano)
}

// Set reads text, which is not empty, into the field of f.
func (field FilterField) Set(f *dlq.Filter, text string) (err error) {
	value := reflect.ValueOf(f).Elem().Field(field.index)
	switch to := value.Addr().Interface().(type) {
	case *time.Time:
		*to, err = when.Bound(text)
	case *dlq.Reason:
		*to, err = attempt.ParseReason(text)
	default:
		value.SetString(text)
	}
	return err
}

// ParseFilter makes a filter from the text of each field, which is empty if it is not set.
func ParseFilter(textOf func(name string) string) (f dlq.Filter, _ error) {
	for _, field := range FilterFields() {
		if text := textOf(field.Name); text != "" {
			if err := field.Set(&f, text); err != nil {
				return dlq.Filter{}, fmt.Errorf("%s: %w", field.Name, err)
			}
		}
	}
	return f, nil
}
