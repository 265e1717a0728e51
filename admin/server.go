package admin

import (
	"container/list"
	"crypto/tls"
	"net"
	"net/http"
	"sync"
	"time"
)

const (
	// Past softConnections, each new connection closes the one that has been
	// idle longest. Past hardConnections, when none is idle, it is closed itself.
	softConnections = 2048
	hardConnections = 8192
)

// NewServer returns a server for handler, with time limits on silent clients,
// HTTP/2 with and without TLS (so gRPC works), and a cap on connections that
// sheds idle ones. Set its Addr or TLSConfig as needed, and leave its ConnState.
//
// It limits no request's whole time, since a bulk run may take hours. A Handler
// paces its own requests; other handlers beside it must do so too.
func NewServer(handler http.Handler) *http.Server {
	return newServer(handler, softConnections, hardConnections)
}

func newServer(handler http.Handler, soft, hard int) *http.Server {
	var protocols http.Protocols
	protocols.SetHTTP1(true)
	protocols.SetHTTP2(true)
	protocols.SetUnencryptedHTTP2(true)
	conns := &connections{soft: soft, hard: hard, all: map[net.Conn]*list.Element{}}
	return &http.Server{
		Handler:           handler,
		Protocols:         &protocols,
		ReadHeaderTimeout: 5 * time.Second,
		IdleTimeout:       2 * time.Minute,
		MaxHeaderBytes:    32 << 10,
		ConnState:         conns.change,
		HTTP2: &http.HTTP2Config{
			MaxReadFrameSize: 64 << 10,
			SendPingTimeout:  time.Minute,
			WriteByteTimeout: writeTimeout,
		},
	}
}

// connections keeps a server's connections within its cap.
type connections struct {
	soft, hard int

	mu   sync.Mutex
	all  map[net.Conn]*list.Element // its place in idle, or nil
	idle list.List                  // of net.Conn, longest idle first
}

func (c *connections) change(conn net.Conn, state http.ConnState) {
	if secure, ok := conn.(*tls.Conn); ok {
		conn = secure.NetConn() // closing it cannot block on the client
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if known := c.forget(conn); !known && (state != http.StateNew || !c.makeRoom()) {
		if state == http.StateNew {
			_ = conn.Close()
		}
		return
	}
	switch state {
	case http.StateNew, http.StateIdle:
		c.all[conn] = c.idle.PushBack(conn)
	case http.StateActive:
		c.all[conn] = nil
	}
}

func (c *connections) forget(conn net.Conn) (known bool) {
	place, known := c.all[conn]
	if place != nil {
		c.idle.Remove(place)
	}
	delete(c.all, conn)
	return known
}

func (c *connections) makeRoom() bool {
	if oldest := c.idle.Front(); oldest != nil && len(c.all) >= c.soft {
		conn := oldest.Value.(net.Conn)
		c.forget(conn)
		_ = conn.Close()
	}
	return len(c.all) < c.hard
}
