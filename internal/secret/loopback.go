package secret

import (
	"net"
	"strings"
)

// IsLoopback reports whether host is this machine, the only place to which a
// credential may travel unencrypted.
func IsLoopback(host string) bool {
	return strings.EqualFold(host, "localhost") || net.ParseIP(host).IsLoopback()
}
