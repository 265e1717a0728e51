package witness

import (
	"bytes"
	"encoding/binary"
	"maps"
	"math/rand/v2"
	"strconv"

	"github.com/parsec/parsec/sink"
)

// Fate is how a healthy receiver treats a message. It is the message's subject.
type Fate string

// The fates.
const (
	Welcome  Fate = "welcome"  // taken at once
	Retried  Fate = "retried"  // the first send gets a 503
	Replayed Fate = "replayed" // the first send gets a 422, so only a replay delivers it
	Hopeless Fate = "hopeless" // every send gets a 422
	Unwanted Fate = "unwanted" // hopeless, and for an operator to discard
)

// Mix is the share of messages, in ten thousand, that has each fate but Welcome.
type Mix struct{ Retried, Replayed, Hopeless, Unwanted int }

func (m Mix) draw(random *rand.Rand) Fate {
	switch n := random.IntN(10_000); {
	case n < m.Retried:
		return Retried
	case n < m.Retried+m.Replayed:
		return Replayed
	case n < m.Retried+m.Replayed+m.Hopeless:
		return Hopeless
	case n < m.Retried+m.Replayed+m.Hopeless+m.Unwanted:
		return Unwanted
	}
	return Welcome
}

const checkHeader = "X-Check"

// message makes the n-th message from the seed, so the history need keep no copy.
func (l *History) message(n int) sink.Message {
	random := rand.New(rand.NewPCG(l.seed, uint64(n)))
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
	return sink.Message{
		ID:        "m" + strconv.Itoa(n),
		Subject:   string(l.mix.draw(random)),
		Body:      body[:size],
		Headers:   map[string]string{checkHeader: strconv.FormatUint(random.Uint64(), 36)},
		Recipient: map[string]string{"account": "\x00\xff" + strconv.Itoa(n)},
	}
}

func same(a, b sink.Message) bool {
	return a.ID == b.ID && a.Subject == b.Subject && bytes.Equal(a.Body, b.Body) &&
		maps.Equal(a.Headers, b.Headers) && maps.Equal(a.Recipient, b.Recipient)
}
