package httppost

import (
	"context"
	"crypto/tls"
	"maps"
	"net"
	"net/http/httptrace"
	"sync"
	"sync/atomic"
	"time"
)

// watcher follows one request through net/http, to stop two things that it
// would do: send the request again, and use a connection that is probably dead.
// All but written is used from the goroutine of RoundTrip alone.
type watcher struct {
	host   string
	broken *brokenHosts
	cancel context.CancelFunc

	conn          net.Conn
	reused        bool
	written       atomic.Bool
	stoppedRepeat bool
	// discarded is set if conn was closed before the request could be written to it.
	discarded bool
}

func (w *watcher) trace() *httptrace.ClientTrace {
	return &httptrace.ClientTrace{
		GetConn:      w.getConn,
		GotConn:      w.gotConn,
		WroteHeaders: func() { w.written.Store(true) },
	}
}

// stopRepeat ends a request that is about to go out a second time. Go's HTTP/2
// client repeats one without limit after some resets, though the receiver may
// have acted on it. Its HTTP/1 client repeats only one that never left.
func (w *watcher) stopRepeat() {
	if w.written.Load() && isHTTP2(w.conn) {
		w.stoppedRepeat = true
		w.cancel()
	}
}

func (w *watcher) getConn(string) {
	w.stopRepeat()
	w.discarded = false
}

func (w *watcher) gotConn(info httptrace.GotConnInfo) {
	w.stopRepeat()
	w.written.Store(false)
	w.conn, w.reused = info.Conn, info.Reused
	if w.discarded = info.WasIdle && w.broken.within(w.host, info.IdleTime) && !isHTTP2(info.Conn); w.discarded {
		_ = info.Conn.Close()
	}
}

// failed is called if the request got no answer.
func (w *watcher) failed() {
	if w.reused {
		w.broken.add(w.host)
	}
}

func isHTTP2(conn net.Conn) bool {
	encrypted, ok := conn.(*tls.Conn)
	return ok && encrypted.ConnectionState().NegotiatedProtocol == "h2"
}

// brokenHosts remembers when a kept connection to each host last failed. A
// firewall or a failover that killed it killed the idle ones beside it too, and
// each would cost an attempt. net/http can only close those of all hosts at once.
type brokenHosts struct {
	mu     sync.RWMutex
	failed map[string]time.Time
	pruned time.Time
}

func (b *brokenHosts) add(host string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	now := time.Now()
	if b.failed == nil {
		b.failed = map[string]time.Time{}
	}
	if now.Sub(b.pruned) > idleTime {
		maps.DeleteFunc(b.failed, func(_ string, at time.Time) bool { return now.Sub(at) > idleTime })
		b.pruned = now
	}
	b.failed[host] = now
}

// within reports whether a connection to host failed in the last d.
func (b *brokenHosts) within(host string, d time.Duration) bool {
	b.mu.RLock()
	defer b.mu.RUnlock()
	at, ok := b.failed[host]
	return ok && time.Since(at) < d
}
