package rpc

import (
	"reflect"
	"testing"
	"time"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/internal/service"
	"github.com/parsec/parsec/retrier"
	"github.com/parsec/parsec/sink"
)

// A field that was lost on the way would widen a bulk discard.
func TestEveryFilterFieldTravels(t *testing.T) {
	for _, field := range service.FilterFields() {
		if field.Usage == "" {
			t.Errorf("%s has no usage text in service.FilterFields", field.Name)
		}
		var sent dlq.Filter
		if field.Set(&sent, "terminal") != nil && field.Set(&sent, "2027-01-02T03:04:05.678Z") != nil || sent.IsZero() {
			t.Fatalf("%s cannot be set", field.Name)
		}
		if got, err := filterFromWire(filterToWire(sent)); err != nil || got != sent {
			t.Errorf("%s: sent %+v, and got %+v, %v", field.Name, sent, got, err)
		}
	}
}

func TestEveryItemFieldTravels(t *testing.T) {
	at, pair := time.Date(2027, 1, 2, 3, 4, 5, 6000, time.UTC), map[string]string{"k": "v"}
	sent := dlq.Item{
		ID: "1-1", Sink: "orders", At: at, AcceptedAt: at.Add(-time.Hour), Attempts: 2, Reason: retrier.Terminal, LastError: "no",
		Message:  sink.Message{ID: "m", Recipient: pair, Subject: "s", Body: []byte("b"), Headers: pair, Tenant: "cus_1", OrderKey: "o"},
		History:  []retrier.Attempt{{At: at, Error: "no", Duration: 1500 * time.Microsecond, Status: 400, Answer: "a"}},
		ReplayOf: "1-0", Rounds: 1, LineageDiscarded: true, Traceparent: "t", FullBodyBytes: 9, Masked: true, Damaged: true,
		State: dlq.StateHeld, NextAttemptAt: at.Add(time.Hour), HeldBy: "2-0",
	}
	for field, value := range reflect.ValueOf(sent).Fields() {
		if value.IsZero() && field.Name != "Raw" { // only an export has it
			t.Errorf("the test does not set %s", field.Name)
		}
	}
	if got, err := itemFromWire(itemToWire(&sent)); err != nil || !reflect.DeepEqual(got, sent) {
		t.Errorf("sent %+v\n got %+v, %v", sent, got, err)
	}
}
