package service

import "github.com/parsec/parsec/internal/errcode"

// Remote is a Service on a server.
type Remote struct{ Service }

// Dial returns a client of the server at address: a URL, with any path prefix,
// or host:port for plain HTTP. If caFile is not empty, it names the PEM
// certificates to trust. No connection is made until the first call.
func Dial(address, token, caFile string) (*Remote, error) {
	return nil, errcode.Unavailable.Errorf("the RPC client is not built yet")
}

// Close closes the idle connections.
func (r *Remote) Close() error { return nil }
