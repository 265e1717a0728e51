//go:build linux

package main

import (
	"fmt"
	"math/rand/v2"
	"net/http/httptest"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/parsec/parsec"
	"github.com/parsec/parsec/internal/service"
	"github.com/parsec/parsec/test/system/faults/witness"
	"github.com/parsec/parsec/test/system/rig"
)

// The first sink has the defaults, and must park nothing. A message of the second
// has one attempt, so those that open the breaker go to the DLQ, and only
// automatic replay can deliver them.
const outageConfig = `
dlq: %q
lease: 2s
log_level: error
sinks:
  patient: {type: webhook, url: "%s/${SENDER}"}
  capped:
    type: webhook
    url: "%[2]s/${SENDER}"
    retry: {max_attempts: 1}
    concurrency: %d
    breaker: {probe_after: 100ms}
    auto_replay: {every: 500ms, rate: 0}
`

func rideOutOutage(t *testing.T, binary, store string, seed uint64) {
	const total, kills, inFlight = 20_000, 3, 16
	sinks := []string{"patient", "capped"}
	history := witness.NewHistory(seed, lease)
	history.Define("patient", witness.Rules{Route: witness.Outbox, InFlight: tenantWindow})
	history.Define("capped", witness.Rules{Route: witness.Outbox, InFlight: inFlight, Attempts: 1, Probed: true})
	receiver := witness.NewReceiver(history)
	receiver.SetMood(witness.HangingUp)
	endpoint := httptest.NewServer(receiver)
	t.Cleanup(endpoint.Close)
	server := rig.NewServer(t, binary, rig.Setup{
		Config: fmt.Sprintf(outageConfig, store, endpoint.URL, inFlight), Log: t.Output(), Runs: new(atomic.Int32),
	})
	status := func(name string) parsec.SinkStatus {
		s, err := server.SinkStatus(name)
		rig.Must(t, err)
		return s
	}

	// A message that got no answer stays the sender's, who offers a new one in its place.
	var sender sync.WaitGroup
	t.Cleanup(sender.Wait)
	sender.Go(func() {
		for left := total; left > 0 && t.Context().Err() == nil; left = total - history.Accepted() {
			name := sinks[left/maxBatch%len(sinks)]
			messages := history.Issue(name, make([]witness.Address, min(left, maxBatch)))
			results, err := server.PublishBatch(t.Context(), service.Target{Sink: name, Async: true}, messages)
			if err != nil {
				time.Sleep(20 * time.Millisecond)
			}
			for i, result := range results {
				if result.Err == nil {
					history.Accept(messages[i])
				}
			}
		}
	})
	random := rand.New(rand.NewPCG(seed, 0))
	for _, moment := range slices.Sorted(slices.Values(random.Perm(total)[:kills])) {
		rig.Await(t, "messages to be accepted", func() bool { return history.Accepted() > moment })
		start := time.Now()
		server.Stop(syscall.SIGKILL)
		history.Record(witness.Fault{Name: killName, Sender: server.Sender, Start: start, From: start.Add(-lease), To: start.Add(rig.Patience)})
		server.Start(binary)
	}
	rig.Await(t, "all the messages to be accepted, and one to be parked", func() bool { return history.Accepted() == total && status("capped").Count > 0 })
	if tried := receiver.Upset(); tried > total/10 {
		t.Errorf("the breaker let %d sends through to a receiver that was down", tried)
	}

	receiver.SetMood(witness.Healthy)
	t.Logf("the receiver is back at %s", time.Now().Format("15:04:05.000"))
	rig.Await(t, "the outbox and the DLQ to empty", func() bool {
		patient, capped := status("patient"), status("capped")
		if patient.Count > 0 {
			t.Fatalf("the sink with the defaults parked %d messages", patient.Count)
		}
		return patient.OutboxCount+capped.OutboxCount+capped.Count == 0
	})
	audit := history.Audit()
	for _, failure := range audit.Failures() {
		t.Error(failure)
	}
	if audit.Delivered != total || audit.Repeated > kills*inFlight {
		t.Errorf("%d delivered and %d repeats; want %d, and at most %d", audit.Delivered, audit.Repeated, total, kills*inFlight)
	}
	t.Logf("%d delivered, %d repeats, %d sends while the receiver was down", audit.Delivered, audit.Repeated, receiver.Upset())
}
