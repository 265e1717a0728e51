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
	"net/url"
	"strings"
	"time"

	"github.com/parsec/parsec/internal/urlport"
)

const (
	defaultTimeout = 30 * time.Second
	// idleConnections keeps a burst of sends from redialling: net/http keeps two.
	idleConnections = 1024
	maxHeaderBytes  = 256 << 10
)

// Client posts messages over a pool of connections. It is safe for concurrent use.
type Client struct {
	timeout   time.Duration
	timedOut  error
	transport *http.Transport
}

// New returns a Client whose attempts end after timeout, or 30s if that is zero.
func New(timeout time.Duration, tlsConfig *tls.Config) (*Client, error) {
	if timeout < 0 {
		return nil, fmt.Errorf("field Timeout is %s; it must be above zero", timeout)
	}
	timeout = cmp.Or(timeout, defaultTimeout)
	return &Client{
		timeout:  timeout,
		timedOut: fmt.Errorf("no answer within %s: %w", timeout, context.DeadlineExceeded),
		transport: &http.Transport{
			Proxy: http.ProxyFromEnvironment,
			// A dial outlives the request that began it, so it needs limits of its own.
			DialContext:            (&net.Dialer{Timeout: timeout}).DialContext,
			TLSHandshakeTimeout:    timeout,
			TLSClientConfig:        tlsConfig.Clone(),
			ForceAttemptHTTP2:      true,
			HTTP2:                  &http.HTTP2Config{SendPingTimeout: 15 * time.Second}, // finds a dead shared connection
			MaxIdleConns:           idleConnections,
			MaxIdleConnsPerHost:    idleConnections,
			IdleConnTimeout:        time.Minute,
			MaxResponseHeaderBytes: maxHeaderBytes,
			DisableCompression:     true,
		},
	}, nil
}

// Attempt returns a context with the time limit of one attempt.
func (c *Client) Attempt(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeoutCause(ctx, c.timeout, c.timedOut)
}

// Post sends body once and follows no redirect. It returns nil for a 2xx answer.
// ctx and cancel come from Attempt. Post takes over header.
func (c *Client) Post(ctx context.Context, cancel context.CancelFunc, to *url.URL, header http.Header, body []byte) *Failure {
	// net/http resends a POST on a dropped connection, unseen by the retrier,
	// if it finds one of these headers in its canonical spelling.
	for _, name := range [...]string{"Idempotency-Key", "X-Idempotency-Key"} {
		if values, ok := header[name]; ok {
			delete(header, name)
			header[strings.ToLower(name)] = values
		}
	}
	if header["User-Agent"] == nil {
		header["User-Agent"] = []string{"Parsec"}
	}
	req := (&http.Request{Method: http.MethodPost, URL: to, Header: header, ContentLength: int64(len(body))}).WithContext(ctx)
	if len(body) > 0 {
		// GetBody lets net/http try again with a request that the server never took.
		req.GetBody = func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(body)), nil }
		req.Body = io.NopCloser(bytes.NewReader(body))
	}
	if to.User != nil && header["Authorization"] == nil {
		password, _ := to.User.Password()
		req.SetBasicAuth(to.User.Username(), password)
	}
	resp, err := c.transport.RoundTrip(req)
	if err != nil {
		if cause := context.Cause(ctx); errors.Is(cause, c.timedOut) {
			err = cause
		}
		return &Failure{Err: err}
	}
	defer resp.Body.Close()
	return judge(resp, cancel)
}

// Close closes the idle connections.
func (c *Client) Close() { c.transport.CloseIdleConnections() }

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
