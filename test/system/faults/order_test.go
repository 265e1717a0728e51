//go:build linux

package main

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/parsec/parsec"
	"github.com/parsec/parsec/retrier"
	"github.com/parsec/parsec/sink"
	"github.com/parsec/parsec/sink/webhooksink"
	"github.com/parsec/parsec/test/system/rig"
)

const orderConfig = `
dlq: %q
lease: 3s
log_level: error
outbox_retry: {base_backoff: 10ms, max_backoff: 50ms}
sinks:
  orders: {type: webhook, url: "%s/${SENDER}"}
`

const (
	orderKeys    = 1000
	orderTenants = 20
	// perRound is how many messages each key gets before each kill.
	perRound = 3
)

// keepOrder kills each of three processes in the middle of a send, and replaces
// it. So keys move both from a dead process and between live ones.
func keepOrder(t *testing.T, binary, store string, seed uint64) {
	receiver := &orderReceiver{seed: seed}
	endpoint := httptest.NewServer(receiver)
	t.Cleanup(endpoint.Close)
	setup := rig.Setup{Config: fmt.Sprintf(orderConfig, store, endpoint.URL), Log: t.Output(), Runs: new(atomic.Int32)}
	servers := []*rig.Server{rig.NewServer(t, binary, setup), rig.NewServer(t, binary, setup), rig.NewServer(t, binary, setup)}
	sender := openParsec(t, parsec.Options{
		DLQURL: store, NoWorkers: true, Sinks: []sink.Sink{sink.Func("orders", func(context.Context, sink.Message) error { return nil })},
	})

	random := rand.New(rand.NewPCG(seed, 0))
	for round, i := range random.Perm(len(servers)) {
		victim := servers[i]
		receiver.killAfter(20+random.IntN(200), victim)
		_, err := sender.EnqueueMany(t.Context(), "orders", orderedMessages(round))
		rig.Must(t, err)
		rig.Await(t, "the victim's last send", victim.Ended)
		victim.Start(binary)
		// Some keys are still waiting for the dead process when they get their next messages.
		rig.Await(t, "half of the round to arrive", func() bool { return receiver.result().delivered > (2*round+1)*orderKeys*perRound/2 })
	}
	rig.Await(t, "the outbox to empty", func() bool {
		status, err := servers[0].SinkStatus("orders")
		return err == nil && status.OutboxCount == 0
	})

	got := receiver.result()
	if got.early > 0 || got.overlaps > 0 {
		t.Errorf("%d sends were out of order, and %d began beside another of their key; the first: %s", got.early, got.overlaps, got.firstFault)
	}
	if want := len(servers) * perRound * orderKeys; got.delivered != want || got.repeated < len(servers) {
		t.Errorf("%d delivered and %d repeats; want %d, and a repeat for each kill", got.delivered, got.repeated, want)
	}
	t.Logf("%+v", got)
}

func TestOrderCheckFailsWithoutKeys(t *testing.T) {
	t.Parallel()
	receiver := &orderReceiver{}
	endpoint := httptest.NewServer(receiver)
	t.Cleanup(endpoint.Close)
	hook, err := webhooksink.New("orders", webhooksink.Config{URL: endpoint.URL})
	rig.Must(t, err)
	t.Cleanup(func() { _ = hook.Close() })
	p := openParsec(t, parsec.Options{DLQURL: "memory:", Sinks: []sink.Sink{hook}, OutboxRetry: retrier.Config{BaseBackoff: 10 * time.Millisecond}})
	messages := orderedMessages(0)
	for i := range messages {
		messages[i].OrderKey = ""
	}
	_, err = p.EnqueueMany(t.Context(), "orders", messages)
	rig.Must(t, err)
	rig.Await(t, "both rules to be broken", func() bool { got := receiver.result(); return got.early > 0 && got.overlaps > 0 })
}

func openParsec(t *testing.T, opts parsec.Options) *parsec.Parsec {
	opts.StoreTimeout, opts.Logger = rig.Patience, slog.New(slog.DiscardHandler)
	p, err := parsec.New(t.Context(), opts)
	rig.Must(t, err)
	t.Cleanup(func() { _ = p.Close() })
	return p
}

// orderedMessages returns a round's messages. An id is a key's number and a place in that key.
func orderedMessages(round int) (messages []sink.Message) {
	for key := range orderKeys {
		for place := round * perRound; place < (round+1)*perRound; place++ {
			messages = append(messages, sink.Message{
				ID: fmt.Sprintf("%d-%d", key, place), Tenant: fmt.Sprint("customer", key%orderTenants), OrderKey: fmt.Sprint("order", key),
			})
		}
	}
	return messages
}

// orderReceiver refuses 30% of sends, and checks each against the others of its key.
type orderReceiver struct {
	seed uint64

	mu   sync.Mutex
	keys [orderKeys]struct{ delivered, sends, inFlight int }
	seen orderResult
	// victim is killed when it has delivered untilKill more, before it gets the last answer.
	victim     *rig.Process
	victimPath string
	untilKill  int
}

type orderResult struct {
	delivered, refused, repeated int
	// early counts the sends that began before the message ahead of theirs was
	// delivered, and overlaps those that began while another of the key was in flight.
	early, overlaps int
	firstFault      string
}

func (r *orderReceiver) result() orderResult {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.seen
}

func (r *orderReceiver) killAfter(deliveries int, victim *rig.Server) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.victim, r.victimPath, r.untilKill = victim.Process, fmt.Sprint("/", victim.Sender), deliveries
}

func (r *orderReceiver) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	var number, place int
	if _, err := fmt.Sscanf(req.Header.Get("Webhook-Id"), "%d-%d", &number, &place); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	r.mu.Lock()
	key := &r.keys[number]
	if place > key.delivered {
		r.seen.early++
	}
	if key.inFlight > 0 {
		r.seen.overlaps++
	}
	if place > key.delivered || key.inFlight > 0 {
		r.seen.firstFault = cmp.Or(r.seen.firstFault, fmt.Sprintf("message %d of key %d, from process %s, with %+v", place, number, req.URL.Path, *key))
	}
	key.sends, key.inFlight = key.sends+1, key.inFlight+1
	random := rand.New(rand.NewPCG(r.seed<<32|uint64(number), uint64(key.sends)))
	r.mu.Unlock()

	// A few sends are slow, so that some are in flight whenever keys change hands.
	if random.IntN(50) == 0 {
		time.Sleep(500 * time.Millisecond)
	} else {
		time.Sleep(5 * time.Millisecond)
	}

	r.mu.Lock()
	defer r.mu.Unlock()
	key.inFlight--
	switch {
	case random.IntN(10) < 3:
		r.seen.refused++
		w.WriteHeader(http.StatusInternalServerError)
	case place < key.delivered:
		r.seen.repeated++
	case place == key.delivered:
		key.delivered++
		r.seen.delivered++
		if req.URL.Path == r.victimPath {
			if r.untilKill--; r.untilKill == 0 {
				r.victim.Signal(syscall.SIGKILL)
			}
		}
	}
}
