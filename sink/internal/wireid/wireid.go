// Package wireid fits a message id, which may hold any bytes, into a protocol's header.
package wireid

import (
	"crypto/sha256"
	"encoding/hex"
	"strings"
)

const maxLength = 200

// Of returns id if it is short, visible ASCII and holds none of the forbidden
// characters. Any other id becomes a hash of itself, the same each time.
func Of(id, forbidden string) string {
	invisible := func(r rune) bool { return r <= ' ' || r > '~' }
	if len(id) <= maxLength && !strings.ContainsFunc(id, invisible) && !strings.ContainsAny(id, forbidden) {
		return id
	}
	sum := sha256.Sum256([]byte(id))
	return "msg_" + hex.EncodeToString(sum[:16])
}
