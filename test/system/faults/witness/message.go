package witness

import (
	"bytes"
	"encoding/binary"
	"maps"
	"math/rand/v2"
	"strconv"
	"time"

	"github.com/parsec/parsec/sink"
)

// Fate is how a healthy receiver treats a message. It is the message's subject.
type Fate string

// The fates.
const (
	Welcome  Fate = "welcome"  // taken at once
	Retried  Fate = "retried"  // the first send gets a 503
	Spent    Fate = "spent"    // a whole round of attempts gets a 503
	Replayed Fate = "replayed" // the first send gets a 422, so only a replay delivers it
	Hopeless Fate = "hopeless" // every send gets a 422
	Unwanted Fate = "unwanted" // hopeless, and for an operator to discard
)

// Deliverable reports whether the receiver takes the message in the end.
func (f Fate) Deliverable() bool { return f != Hopeless && f != Unwanted }

// Mix is the share of messages, in ten thousand, that has each fate but Welcome.
type Mix struct{ Retried, Spent, Replayed, Hopeless, Unwanted int }

func (m Mix) draw(random *rand.Rand) Fate {
	n := random.IntN(10_000)
	for _, share := range []struct {
		fate Fate
		of   int
	}{{Retried, m.Retried}, {Spent, m.Spent}, {Replayed, m.Replayed}, {Hopeless, m.Hopeless}, {Unwanted, m.Unwanted}} {
		if n -= share.of; n < 0 {
			return share.fate
		}
	}
	return Welcome
}

// Address is what a workload chooses of a message. Any of it may be empty.
type Address struct {
	Tenant, OrderKey string
	SendAt           time.Time
}

const checkHeader = "X-Check"

func (l *History) message(n int) sink.Message {
	return makeMessage(l.seed, n, &l.entries[n].flow.rules, l.entries[n].to)
}

// makeMessage makes the n-th message from the seed, so the history need keep no copy.
func makeMessage(seed uint64, n int, rules *Rules, to *Address) sink.Message {
	random := rand.New(rand.NewPCG(seed, uint64(n)))
	size := random.IntN(200)
	switch rarity := random.IntN(10_000); {
	case rarity < 2:
		size = random.IntN(512 << 10)
	case rarity < 100:
		size = random.IntN(8 << 10)
	}
	body := make([]byte, 0, size+8)
	for len(body) < size {
		body = binary.LittleEndian.AppendUint64(body, random.Uint64())
	}
	account := strconv.Itoa(n)
	if !rules.TextOnly {
		account = "\x00\xff" + account
	}
	return sink.Message{
		Tenant:    to.Tenant,
		OrderKey:  to.OrderKey,
		ID:        "m" + strconv.Itoa(n),
		Subject:   string(rules.Mix.draw(random)),
		Body:      body[:size],
		Headers:   map[string]string{checkHeader: strconv.FormatUint(random.Uint64(), 36)},
		Recipient: map[string]string{"account": account},
	}
}

func same(a, b sink.Message) bool {
	return a.ID == b.ID && a.Tenant == b.Tenant && a.OrderKey == b.OrderKey && a.Subject == b.Subject && bytes.Equal(a.Body, b.Body) &&
		maps.Equal(a.Headers, b.Headers) && maps.Equal(a.Recipient, b.Recipient)
}
