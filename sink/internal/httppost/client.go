// Package httppost makes one HTTP POST for a sink, and says what its outcome means.
package httppost

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"slices"
	"strings"
	"time"

	"golang.org/x/net/http/httpproxy"

	"github.com/parsec/parsec/internal/urlport"
)

const (
	defaultTimeout = 30 * time.Second
	maxHeaderBytes = 256 << 10
	idleTime       = time.Minute
	// maxIdle bounds the idle connections of a pool. With many hosts, each may
	// keep as many as the outbox sends to one tenant at once.
	maxIdle        = 4096
	maxIdlePerHost = 64
)

// Config holds the settings of a Client. The sinks' own Config types describe them.
type Config struct {
	Timeout          time.Duration
	TLSConfig        *tls.Config
	TerminalStatuses []int
	AllowedNetworks  []string
	// ManyHosts keeps one host from filling the pool of idle connections.
	ManyHosts bool
}

// Client posts messages over pools of connections. It is safe for concurrent use.
type Client struct {
	timeout  time.Duration
	timedOut error
	terminal []int
	guard    guard
	proxy    func(*url.URL) (*url.URL, error)
	pools    map[poolKind]*http.Transport
	broken   brokenHosts
}

// poolKind says which pool a request's connection is from.
type poolKind struct {
	// A guarded pool dials only what guard allows, and never a proxy.
	guarded bool
	// http1 is for a receiver that has refused the request over HTTP/2.
	http1 bool
}

// New checks cfg and returns a Client.
func New(cfg Config) (*Client, error) {
	if cfg.Timeout < 0 {
		return nil, fmt.Errorf("field Timeout is %s; it must be above zero", cfg.Timeout)
	}
	c := &Client{
		timeout:  cmp.Or(cfg.Timeout, defaultTimeout),
		terminal: slices.Clone(cfg.TerminalStatuses),
		proxy:    httpproxy.FromEnvironment().ProxyFunc(),
	}
	c.timedOut = fmt.Errorf("no answer within %s: %w", c.timeout, context.DeadlineExceeded)
	if c.terminal == nil {
		c.terminal = []int{400, 410, 413, 415, 422}
	}
	for _, status := range c.terminal {
		if status < 300 || status > 599 {
			return nil, fmt.Errorf("TerminalStatuses holds %d; a failing status is from 300 to 599", status)
		}
	}
	var err error
	if c.guard, err = newGuard(cfg.AllowedNetworks, c.timeout); err != nil {
		return nil, err
	}
	c.pools = map[poolKind]*http.Transport{}
	for _, kind := range [...]poolKind{{}, {guarded: true}, {http1: true}, {guarded: true, http1: true}} {
		c.pools[kind] = c.newTransport(cfg, kind)
	}
	return c, nil
}

func (c *Client) newTransport(cfg Config, kind poolKind) *http.Transport {
	tlsConfig := cmp.Or(cfg.TLSConfig.Clone(), &tls.Config{MinVersion: tls.VersionTLS12})
	// IIS and Apache may renegotiate once they have seen which path is asked for.
	tlsConfig.Renegotiation = cmp.Or(tlsConfig.Renegotiation, tls.RenegotiateFreelyAsClient)
	idle := min(maxIdle, openFileLimit()/8)
	perHost := idle
	if cfg.ManyHosts {
		perHost = min(maxIdlePerHost, idle/4)
	}
	transport := &http.Transport{
		// A dial outlives the request that began it, so it needs limits of its own.
		DialContext:            (&net.Dialer{Timeout: c.timeout}).DialContext,
		TLSHandshakeTimeout:    c.timeout,
		TLSClientConfig:        tlsConfig,
		ForceAttemptHTTP2:      true,
		HTTP2:                  &http.HTTP2Config{SendPingTimeout: 15 * time.Second}, // finds a dead shared connection
		MaxIdleConns:           idle,
		MaxIdleConnsPerHost:    perHost,
		IdleConnTimeout:        idleTime,
		MaxResponseHeaderBytes: maxHeaderBytes,
		DisableCompression:     true,
	}
	if kind.guarded {
		transport.DialContext = c.guard.dial
	} else {
		transport.Proxy = func(req *http.Request) (*url.URL, error) { return c.proxy(req.URL) }
	}
	if kind.http1 {
		transport.ForceAttemptHTTP2, tlsConfig.NextProtos = false, nil
	}
	return transport
}

// Attempt returns a context with the time limit of one attempt.
func (c *Client) Attempt(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeoutCause(ctx, c.timeout, c.timedOut)
}

// Request is one POST.
type Request struct {
	URL *url.URL
	// Header is changed by Post.
	Header http.Header
	Body   []byte
	// Guarded is set if the operator did not name the host, which then may not
	// have a private address.
	Guarded bool
	// BodyDecides is set if the body of a 2xx can make it a failure. That body is
	// then awaited until the attempt ends.
	BodyDecides bool
}

// Post sends r at most once and follows no redirect. It returns an error only if
// no status came back. ctx and cancel come from Attempt.
func (c *Client) Post(ctx context.Context, cancel context.CancelFunc, r Request) (Response, error) {
	kind, err := c.poolFor(ctx, r)
	if err != nil {
		return Response{}, err
	}
	return c.post(ctx, cancel, r, kind)
}

func (c *Client) post(ctx context.Context, cancel context.CancelFunc, r Request, kind poolKind) (Response, error) {
	w := &watcher{host: r.URL.Host, broken: &c.broken, cancel: cancel}
	resp, err := c.pools[kind].RoundTrip(r.build(httptrace.WithClientTrace(ctx, w.trace())))
	if err == nil {
		defer resp.Body.Close()
		return c.read(resp, cancel, r.BodyDecides), nil
	}
	switch cause := context.Cause(ctx); {
	case w.discarded && cause == nil:
		return c.post(ctx, cancel, r, kind) // nothing was sent
	case !kind.http1 && isHTTP2(w.conn) && strings.Contains(err.Error(), "HTTP_1_1_REQUIRED"): // net/http exports no type for it
		// This is how a receiver says that it did not take the request, as it must renegotiate TLS first.
		return c.post(ctx, cancel, r, poolKind{guarded: kind.guarded, http1: true})
	case w.stoppedRepeat:
		return Response{}, errors.New("the receiver reset the HTTP/2 stream without an answer")
	case errors.Is(cause, c.timedOut):
		err = cause
	case cause != nil:
		return Response{}, err
	}
	w.failed()
	return Response{}, err
}

func (c *Client) poolFor(ctx context.Context, r Request) (poolKind, error) {
	if !r.Guarded {
		return poolKind{}, nil
	}
	proxy, err := c.proxy(r.URL)
	if proxy == nil {
		return poolKind{guarded: true}, err
	}
	return poolKind{}, c.guard.checkName(ctx, r.URL.Hostname())
}

func (r Request) build(ctx context.Context) *http.Request {
	// net/http resends a POST on a dropped connection, unseen by the retrier,
	// if it finds one of these headers in its canonical spelling.
	for _, name := range [...]string{"Idempotency-Key", "X-Idempotency-Key"} {
		if values, ok := r.Header[name]; ok {
			delete(r.Header, name)
			r.Header[strings.ToLower(name)] = values
		}
	}
	if r.Header["User-Agent"] == nil {
		r.Header["User-Agent"] = []string{"Parsec"}
	}
	req := (&http.Request{Method: http.MethodPost, URL: r.URL, Header: r.Header, ContentLength: int64(len(r.Body))}).WithContext(ctx)
	if body := r.Body; len(body) > 0 {
		// GetBody lets net/http try again with a request that it never wrote.
		req.GetBody = func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(body)), nil }
		req.Body = io.NopCloser(bytes.NewReader(body))
	}
	if user := r.URL.User; user != nil && r.Header["Authorization"] == nil {
		password, _ := user.Password()
		req.SetBasicAuth(user.Username(), password)
	}
	return req
}

// Close closes the idle connections.
func (c *Client) Close() {
	for _, pool := range c.pools {
		pool.CloseIdleConnections()
	}
}

// ParseURL reads an http or https URL. Its errors never quote it, as it may be a secret.
func ParseURL(raw string) (*url.URL, error) {
	u, err := url.Parse(strings.TrimSpace(raw))
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "" {
		return nil, errors.New("is not an http:// or https:// URL with a host")
	}
	if !urlport.Valid(u) {
		return nil, errors.New("has a colon after its host, but no port from 1 to 65535; is a variable unset?")
	}
	// net/url escapes a space in the path, but would send one in the query as it is.
	u.RawQuery = strings.ReplaceAll(u.RawQuery, " ", "%20")
	return u, nil
}
