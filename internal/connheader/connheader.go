// Package connheader knows the HTTP headers that are about one connection, and
// so are never passed on to another.
package connheader

// Is reports whether a canonical header name belongs to the connection.
func Is(name string) bool {
	switch name {
	case "Host", "Content-Length", "Transfer-Encoding", "Connection", "Keep-Alive", "Te", "Trailer", "Upgrade", "Expect",
		"Accept-Encoding", "Proxy-Authorization", "Proxy-Connection":
		return true
	}
	return false
}
