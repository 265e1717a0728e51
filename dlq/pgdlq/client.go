package pgdlq

import (
	"net"
	"net/url"
	"strconv"
	"sync/atomic"

	"github.com/parsec/parsec/internal/errcode"
)

// client makes the calls of one store, a DLQ or an outbox, on a shared pool.
type client struct {
	layout
	pool     *pool
	location string
	// admitReadOnly is set for a store that may be opened where it can only be read.
	admitReadOnly bool
	closed        atomic.Bool
}

func newClient(p *pool, l layout, admitReadOnly bool) *client {
	config := p.Config().ConnConfig
	location := url.URL{
		Scheme:   "postgres",
		Host:     net.JoinHostPort(config.Host, strconv.Itoa(int(config.Port))),
		Path:     "/" + config.Database,
		RawQuery: "schema=" + url.PathEscape(string(l.schema)),
	}
	p.retain()
	return &client{layout: l, pool: p, location: location.String(), admitReadOnly: admitReadOnly}
}

func (s *client) close() {
	if !s.closed.Swap(true) {
		s.pool.release()
	}
}

func (s *client) errClosed() error {
	return errcode.Unavailable.Errorf("the store %s is closed", s.location)
}
