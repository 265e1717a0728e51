// Package urlport checks the port of a URL.
package urlport

import (
	"net/url"
	"strconv"
	"strings"
)

// Valid reports whether u has a usable port or none. After a bare colon, which
// an unset variable leaves, net/http would use the scheme's own port.
func Valid(u *url.URL) bool {
	if u.Port() == "" {
		return !strings.HasSuffix(u.Host, ":")
	}
	port, err := strconv.ParseUint(u.Port(), 10, 16)
	return err == nil && port > 0
}
