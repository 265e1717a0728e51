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

// Receiver is a webhook endpoint that writes each send in a history. The path of
// a request is the number of the process that sends it.
type Receiver struct {
	history *History
	mood    atomic.Int32
	upset   atomic.Int64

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
func NewReceiver(l *History) *Receiver { return &Receiver{history: l, senders: map[int]Sender{}} }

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

	mood, status := Mood(r.mood.Load()), http.StatusBadRequest
	l := r.history
	l.update(req.Header.Get("Webhook-Id"), func(n int, e *entry) {
		want := l.message(n)
		if !bytes.Equal(body, want.Body) || req.Header.Get(checkHeader) != want.Headers[checkHeader] {
			l.corrupted = append(l.corrupted, fmt.Sprintf("message %s arrived changed", want.ID))
		}
		status = answer(mood, Fate(want.Subject), len(e.sends) == 0)
		if len(e.sends) == 0 && e.accepted {
			e.flow.Unsent--
		}
		e.sends = append(e.sends, send{
			at: time.Since(l.began), sender: int32(sender), taken: status == http.StatusNoContent, unanswered: mood == Forgetting,
		})
	})
	if mood != Healthy {
		r.upset.Add(1)
	}
	if mood == HangingUp || mood == Forgetting {
		panic(http.ErrAbortHandler)
	}
	w.WriteHeader(status)
}

func answer(mood Mood, fate Fate, first bool) int {
	switch {
	case mood == Failing, mood == HangingUp, fate == Retried && first:
		return http.StatusServiceUnavailable
	case fate == Hopeless, fate == Unwanted, fate == Replayed && first:
		return http.StatusUnprocessableEntity
	}
	return http.StatusNoContent
}
