package witness

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// Mood is how the receiver treats every send for the time being.
type Mood int32

// The moods.
const (
	Healthy    Mood = iota // answers as the message's fate says
	Failing                // answers 503
	HangingUp              // closes the connection, and keeps nothing
	Forgetting             // keeps the message, and closes the connection in place of an answer
)

// The sick tenants, whose sends fail whatever the mood.
const (
	Down      = "down"      // answers 503, until Heal
	Hanging   = "hanging"   // never answers, until Heal
	Throttled = "throttled" // answers 429
)

func isSick(tenant string) bool { return tenant == Down || tenant == Hanging || tenant == Throttled }

// Receiver is a webhook endpoint that writes each send in a history. The path of
// a request is the number of the process that sends it.
type Receiver struct {
	history *History
	mood    atomic.Int32
	upset   atomic.Int64
	healed  chan struct{}

	mu      sync.Mutex
	senders map[int]Sender
}

// Sender is what the receiver has seen of one process.
type Sender struct {
	Sends int
	// Lag is how far the process's clock was behind the receiver's at its latest send.
	Lag time.Duration
}

// NewReceiver returns a healthy receiver.
func NewReceiver(l *History) *Receiver {
	return &Receiver{history: l, healed: make(chan struct{}), senders: map[int]Sender{}}
}

// Heal brings back the tenants that are down or hanging. It may be called once.
func (r *Receiver) Heal() { close(r.healed) }

// sickness returns the name of a tenant that is sick now, and otherwise nothing.
func (r *Receiver) sickness(tenant string) string {
	select {
	case <-r.healed:
		if tenant != Throttled {
			return ""
		}
	default:
	}
	if !isSick(tenant) {
		return ""
	}
	return tenant
}

// SetMood changes the receiver's mood.
func (r *Receiver) SetMood(m Mood) { r.mood.Store(int32(m)) }

// Upset counts the sends that met a mood other than Healthy.
func (r *Receiver) Upset() int64 { return r.upset.Load() }

// Sender describes the process with the given number.
func (r *Receiver) Sender(number int) Sender {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.senders[number]
}

func (r *Receiver) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	body, err := io.ReadAll(req.Body)
	if err != nil {
		return // the sender died partway
	}
	sender, _ := strconv.Atoi(strings.TrimPrefix(req.URL.Path, "/"))
	stamp, _ := strconv.ParseInt(req.Header.Get("Webhook-Timestamp"), 10, 64)
	r.mu.Lock()
	r.senders[sender] = Sender{Sends: r.senders[sender].Sends + 1, Lag: time.Since(time.Unix(stamp, 0))}
	r.mu.Unlock()

	mood, l := Mood(r.mood.Load()), r.history
	did, sickness, slow := rejected, "", time.Duration(0)
	l.update(req.Header.Get("Webhook-Id"), func(n int, e *entry) {
		want := l.message(n)
		if !bytes.Equal(body, want.Body) || req.Header.Get(checkHeader) != want.Headers[checkHeader] {
			l.found.add(Corrupted, fmt.Sprintf("message %s arrived changed", want.ID))
		}
		did, slow = treat(mood, Fate(want.Subject), e), e.flow.rules.Slow
		if sickness = r.sickness(want.Tenant); sickness != "" {
			did, mood = refused, Healthy
		}
		e.stopAwaiting()
		e.sends = append(e.sends, send{at: l.now(), sender: int32(sender), result: did})
	})
	if mood != Healthy {
		r.upset.Add(1)
	}
	time.Sleep(slow)
	switch {
	case mood == HangingUp, mood == Forgetting:
		panic(http.ErrAbortHandler)
	case sickness == Throttled:
		w.Header().Set("Retry-After", "1")
		w.WriteHeader(http.StatusTooManyRequests)
	case sickness == Hanging:
		select {
		case <-r.healed:
		case <-req.Context().Done():
		}
		w.WriteHeader(http.StatusServiceUnavailable)
	case did == refused:
		w.WriteHeader(http.StatusServiceUnavailable)
	case did == rejected:
		w.WriteHeader(http.StatusUnprocessableEntity)
	default:
		w.WriteHeader(http.StatusNoContent)
	}
}

// treat decides on a message's next send, as its sender will see it.
func treat(mood Mood, fate Fate, e *entry) result {
	sends := len(e.sends)
	forGood := !fate.Deliverable() || fate == Replayed && sends == 0
	switch {
	case mood == Failing, mood == HangingUp, fate == Retried && sends == 0, fate == Spent && sends < e.flow.rules.Attempts, forGood && mood == Forgetting:
		return refused
	case forGood:
		return rejected
	case mood == Forgetting:
		return unanswered
	}
	return taken
}
