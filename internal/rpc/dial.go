package rpc

import (
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"
	"unicode"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"

	"github.com/parsec/parsec/internal/errcode"
	"github.com/parsec/parsec/internal/pemfile"
	"github.com/parsec/parsec/internal/urlport"
	"github.com/parsec/parsec/proto/parsec/v1/parsecv1connect"
)

// Dial returns a client of the server at address: a URL, with any path prefix,
// or host:port for plain HTTP. If caFile is not empty, it names the PEM
// certificates to trust. No connection is made until the first call.
func Dial(address, token, caFile string) (*Client, error) {
	invalid := errcode.ConfigInvalid.Errorf
	if address = strings.TrimSpace(address); !strings.Contains(address, "://") {
		address = "http://" + address
	}
	// The address is not repeated, since it may hold a password.
	u, err := url.Parse(address)
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Host == "" || !urlport.Valid(u) || u.User != nil || u.RawQuery != "" || u.Fragment != "" {
		return nil, invalid("the server's address must look like http://127.0.0.1:8000 or https://host/prefix, with no user or query")
	}
	if token = strings.TrimSpace(token); strings.ContainsFunc(token, unicode.IsControl) {
		return nil, errcode.AuthDenied.Errorf("the token holds a line break or another control character")
	}
	transport := &http.Transport{
		Proxy:               http.ProxyFromEnvironment,
		DialContext:         (&net.Dialer{Timeout: 5 * time.Second}).DialContext,
		TLSHandshakeTimeout: 10 * time.Second,
		ForceAttemptHTTP2:   true,
		MaxIdleConnsPerHost: 256,
		IdleConnTimeout:     30 * time.Second,
	}
	if caFile != "" {
		if u.Scheme != "https" {
			return nil, invalid("a CA file needs an address that starts with https://")
		}
		roots, err := pemfile.Roots(caFile)
		if err != nil {
			return nil, invalid("reading the CA file: %w", err)
		}
		transport.TLSClientConfig = &tls.Config{RootCAs: roots}
	}
	client := &http.Client{
		Transport:     transport,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	binary := connect.WithCodec(codec{"proto", proto.Marshal, proto.Unmarshal})
	return &Client{
		client:        parsecv1connect.NewParsecServiceClient(client, u.String(), binary),
		backups:       parsecv1connect.NewBackupServiceClient(client, u.String(), binary),
		transport:     transport,
		authorization: "Bearer " + token,
	}, nil
}

// Pin makes r connect straight to address, a host:port, with no proxy and
// whatever its URL's host resolves to. It must come before the first call.
func (r *Client) Pin(address string) {
	dial := r.transport.DialContext
	r.transport.Proxy = nil
	r.transport.DialContext = func(ctx context.Context, network, _ string) (net.Conn, error) { return dial(ctx, network, address) }
}

// Transport makes other requests than RPC's to the same server.
func (r *Client) Transport() http.RoundTripper { return r.transport }

// Close closes the idle connections.
func (r *Client) Close() error {
	r.transport.CloseIdleConnections()
	return nil
}
