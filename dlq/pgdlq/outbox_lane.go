package pgdlq

import (
	"bytes"
	"strings"

	"github.com/parsec/parsec/outbox"
)

// encodeLane returns a lane as the tables hold it: the sink, a zero byte, the
// tenant with a 1 after each zero byte, two zero bytes, and the part. These sort
// by sink, tenant and part, and none is the start of another.
func encodeLane(l outbox.Lane) []byte {
	b := make([]byte, 0, len(l.Sink)+len(l.Tenant)+4)
	b = append(append(b, l.Sink...), 0)
	return append(append(b, strings.ReplaceAll(l.Tenant, "\x00", "\x00\x01")...), 0, 0, l.Part)
}

// afterLanes is past every lane of the sink, and before those of any other.
func afterLanes(sink string) []byte { return append([]byte(sink), 1) }

func decodeLane(b []byte) outbox.Lane {
	sink, rest, _ := bytes.Cut(b, []byte{0})
	tenant, part, _ := bytes.Cut(rest, []byte{0, 0})
	l := outbox.Lane{Sink: string(sink), Tenant: strings.ReplaceAll(string(tenant), "\x00\x01", "\x00")}
	if len(part) > 0 {
		l.Part = part[0]
	}
	return l
}
