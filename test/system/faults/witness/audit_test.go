package witness_test

import (
	"bytes"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/sink"
	"github.com/parsec/parsec/test/system/faults/witness"
)

// story is one accepted message, and the things that can happen to it. Each takes a second.
type story struct {
	*witness.History
	receiver *witness.Receiver
	m        sink.Message
}

func (s story) send(sender int) {
	defer time.Sleep(time.Second)
	defer func() { _ = recover() }() // the receiver hangs up by panicking
	req := httptest.NewRequest(http.MethodPost, fmt.Sprint("/", sender), bytes.NewReader(s.m.Body))
	req.Header.Set("Webhook-Id", s.m.ID)
	for name, value := range s.m.Headers {
		req.Header.Set(name, value)
	}
	s.receiver.ServeHTTP(httptest.NewRecorder(), req)
}

func (s story) sendInMood(m witness.Mood) {
	s.receiver.SetMood(m)
	s.send(1)
	s.receiver.SetMood(witness.Healthy)
}

// fault exposes the sends of the second before it.
func (s story) fault(sender int) { s.faultHoldingUp(sender, "") }

func (s story) faultHoldingUp(sender int, flow string) {
	now := time.Now()
	s.Record(witness.Fault{Name: "fault", Sender: sender, Start: now, From: now.Add(-time.Second), To: now, HeldUp: flow, HeldUntil: now.Add(5 * time.Second)})
	time.Sleep(time.Second)
}

// wait has the message refused just after a fault that holds up a workload's parking.
func (s story) wait(flow string) {
	s.faultHoldingUp(0, flow)
	s.sendInMood(witness.Failing)
	time.Sleep(5 * time.Second)
}

func (s story) sends(n int) {
	for range n {
		s.send(1)
	}
}

func (s story) item(id, replayOf string) dlq.Item {
	time.Sleep(time.Second)
	return dlq.Item{ID: id, ReplayOf: replayOf, Message: s.m}
}

func TestAudit(t *testing.T) {
	const lost, corrupted, back, untraced = "1 lost", "1 corrupted", "1 back after", "1 repeated with no fault"
	for name, c := range map[string]struct {
		events func(story)
		want   string
	}{
		"delivered":           {func(s story) { s.send(1) }, ""},
		"stored as a lineage": {func(s story) { s.Stored(s.item("1-0", "")); s.Stored(s.item("2-0", "1-0")) }, ""},
		"discarded":           {func(s story) { s.Discarded(s.item("1-0", ""), true) }, ""},
		"never seen":          {func(story) {}, lost},
		"only refused":        {func(s story) { s.sendInMood(witness.Failing); s.sendInMood(witness.HangingUp) }, lost},

		"sent with another body":  {func(s story) { s.m.Body = append(s.m.Body, 0); s.send(1) }, corrupted},
		"sent without its header": {func(s story) { s.m.Headers = nil; s.send(1) }, corrupted},
		"stored without a field":  {func(s story) { s.m.Recipient = nil; s.Stored(s.item("1-0", "")) }, corrupted},
		"an id never issued":      {func(s story) { s.send(1); s.m.ID = "m7"; s.send(1) }, corrupted},

		"an entry is back":  {func(s story) { s.Discarded(s.item("1-0", ""), false); s.Stored(s.item("1-0", "")) }, back},
		"a lineage is back": {func(s story) { s.Discarded(s.item("1-0", ""), true); s.Stored(s.item("2-0", "1-0")) }, back},
		"the rest stays":    {func(s story) { s.Discarded(s.item("1-0", ""), false); s.Stored(s.item("2-0", "1-0")) }, ""},

		"repeat after its sender's fault": {func(s story) { s.send(1); s.fault(1); s.send(2) }, ""},
		"repeat after the store's fault":  {func(s story) { s.send(1); s.fault(0); s.send(1) }, ""},
		"repeat after a lost answer":      {func(s story) { s.sendInMood(witness.Forgetting); s.send(1) }, ""},
		"repeat with no fault":            {func(s story) { s.send(1); s.send(1) }, untraced},
		"repeat after another's fault":    {func(s story) { s.send(1); s.fault(2); s.send(1) }, untraced},
		"repeat of a long settled send":   {func(s story) { s.send(1); time.Sleep(time.Minute); s.fault(0); s.send(1) }, untraced},
		"repeat before the fault":         {func(s story) { s.send(1); s.send(1); s.fault(0) }, untraced},
		"two repeats for one send":        {func(s story) { s.send(1); s.fault(0); s.send(1); s.send(1) }, untraced},
		"two repeats for one refusal":     {func(s story) { s.sendInMood(witness.Failing); s.fault(0); s.sends(3) }, untraced},
		"a fault while it waits":          {func(s story) { s.wait("test"); s.fault(2); s.sends(2) }, ""},
		"two repeats for that fault":      {func(s story) { s.wait("test"); s.fault(2); s.sends(3) }, untraced},
		"no fault while it waits":         {func(s story) { s.wait("test"); s.sends(2) }, untraced},
		"another workload waits":          {func(s story) { s.wait("other"); s.fault(2); s.sends(2) }, untraced},
		"a fault after its wait":          {func(s story) { s.wait("test"); s.send(1); time.Sleep(time.Minute); s.fault(0); s.send(1) }, untraced},
		"a fault long after it waited": {func(s story) {
			s.wait("test")
			time.Sleep(time.Minute)
			s.fault(0)
			s.Stored(s.item("1-0", ""))
			s.Stored(s.item("2-0", ""))
		}, untraced},
		"three faults while it waits": {func(s story) { s.wait("test"); s.fault(0); s.fault(0); s.fault(0); s.sends(4) }, untraced},
		"delivered and still stored":  {func(s story) { s.send(1); s.Stored(s.item("1-0", "")) }, untraced},
		"delivered after its discard": {func(s story) { s.Discarded(s.item("1-0", ""), true); s.send(1) }, untraced},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				history := witness.NewHistory(1, witness.Mix{})
				s := story{history, witness.NewReceiver(history), history.Issue("test", 1)[0]}
				s.Accept(s.m)
				c.events(s)
				got := history.Audit().Failures()
				if c.want == "" && len(got) > 0 || c.want != "" && (len(got) != 1 || !strings.HasPrefix(got[0], c.want)) {
					t.Errorf("the audit found %q; want %q", got, c.want)
				}
			})
		})
	}
}
