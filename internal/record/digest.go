package record

import (
	"fmt"

	"github.com/cespare/xxhash/v2"

	"github.com/parsec/parsec/sink"
)

// Digest is the same for equal messages, which their encodings are not. It covers
// the whole message, since one event may go to many receivers under one id.
func Digest(m *sink.Message) uint64 {
	digest := xxhash.New()
	fmt.Fprintf(digest, "%q%q%q%q%q%q", m.ID, m.Tenant, m.OrderKey, m.Subject, m.Recipient, m.Headers)
	_, _ = digest.Write(m.Body) // it cannot fail
	return digest.Sum64()
}
