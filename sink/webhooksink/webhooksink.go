// Package webhooksink delivers a message as an HTTP POST, signed as the
// Standard Webhooks specification describes.
package webhooksink

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/parsec/parsec/internal/errcode"
	"github.com/parsec/parsec/internal/secret"
	"github.com/parsec/parsec/sink"
	"github.com/parsec/parsec/sink/internal/httppost"
)

// Config says where and how a Sink posts. It needs URL, AllowedHosts or both,
// or else Resolve.
type Config struct {
	// URL takes each message that has no recipient.url. A user and password in
	// it are sent as basic authentication.
	URL string
	// Secret signs each request. It is "whsec_" and then base64.
	Secret string
	// Headers are added to each request and win over the message's own, except
	// that Content-Type is only a default. If URL is set, those that carry
	// credentials go to its scheme, host and port alone.
	Headers map[string]string
	// Timeout limits a whole attempt, Resolve included. Default 30s.
	Timeout time.Duration
	// AllowedHosts are the hosts that a message's recipient.url may name:
	// "example.com" (any port), "example.com:8443" or "*.example.com".
	AllowedHosts []string
	// Resolve finds a message's endpoint, such as its customer's. It is asked
	// again for every attempt and replay, and is called concurrently. Its error
	// is retried unless marked with sink.Terminal.
	Resolve func(context.Context, sink.Message) (Endpoint, error)
	// TLSConfig replaces the default TLS settings, for a private CA or a client certificate.
	TLSConfig *tls.Config
}

// Endpoint is where Config.Resolve sends a message.
type Endpoint struct {
	URL string
	// Secret, if set, signs in place of Config.Secret.
	Secret string
}

// Sink posts a message's body, byte for byte. It is safe for concurrent use.
type Sink struct {
	name    string
	home    target // its url is nil unless Config.URL is set
	allowed []hostPattern
	resolve func(context.Context, sink.Message) (Endpoint, error)
	headers http.Header
	public  http.Header // headers without the credentials
	secrets []string
	client  *httppost.Client
}

var _ sink.Router = (*Sink)(nil)

// New checks cfg and returns a Sink. It makes no connection.
func New(name string, cfg Config) (*Sink, error) {
	s := &Sink{name: name, resolve: cfg.Resolve}
	if err := s.configure(cfg); err != nil {
		return nil, errcode.ConfigInvalid.Errorf("webhook sink %q: %w", name, err)
	}
	return s, nil
}

func (s *Sink) configure(cfg Config) (err error) {
	switch fixed := cfg.URL != "" || len(cfg.AllowedHosts) > 0; {
	case !fixed && cfg.Resolve == nil:
		return errors.New("URL is empty; set it, AllowedHosts or Resolve")
	case fixed && cfg.Resolve != nil:
		return errors.New("field Resolve chooses every endpoint; leave URL and AllowedHosts empty")
	}
	if cfg.URL != "" {
		if s.home.url, err = httppost.ParseURL(cfg.URL); err != nil {
			return fmt.Errorf("URL %w", err)
		}
		s.secrets = secret.InURL(s.home.url.String())
	}
	if s.home.key, err = parseKey(cfg.Secret); err != nil {
		return fmt.Errorf("field Secret %w", err)
	}
	if s.allowed, err = parseHosts(cfg.AllowedHosts); err != nil {
		return err
	}
	if err = s.configureHeaders(cfg.Headers); err != nil {
		return fmt.Errorf("field Headers: %w", err)
	}
	s.client, err = httppost.New(cfg.Timeout, cfg.TLSConfig)
	return err
}

// Name returns the name given to New.
func (s *Sink) Name() string { return s.name }

// SendsID tells a retrier that the receiver sees the message id, so a message
// that has none needs one before its first attempt.
func (s *Sink) SendsID() bool { return true }

// Send makes one attempt. Network errors, 408, 425, 429 and 5xx may be retried;
// any other failure is marked terminal.
func (s *Sink) Send(ctx context.Context, m sink.Message) error {
	ctx, cancel := s.client.Attempt(ctx)
	defer cancel()
	to, err := s.route(ctx, m)
	if err != nil {
		return s.describe(err, m, to)
	}
	header, err := s.header(m, to)
	if err != nil {
		return sink.Terminal(s.describe(err, m, to))
	}
	if m.ID == "" {
		m.ID = sink.NewID()
	}
	stamp(header, m, to.key, time.Now())
	if failure := s.client.Post(ctx, cancel, to.url, header, m.Body); failure != nil {
		return failure.Mark(s.describe(failure.Err, m, to), sink.Terminal, sink.RetryAfter)
	}
	return nil
}

// describe words err without any secret that the attempt knew.
func (s *Sink) describe(err error, m sink.Message, to target) error {
	secrets := slices.Concat(s.secrets, secret.InHeaders(m.Headers), secret.InURL(m.Recipient[recipientURL]),
		[]string{keyText(s.home.key), keyText(to.key)})
	if to.url != nil && to.url != s.home.url {
		secrets = append(secrets, secret.InURL(to.url.String())...)
	}
	return secret.Reword(err, "webhook send: "+secret.Excerpt(err.Error(), secrets))
}

// Close closes the idle connections.
func (s *Sink) Close() error {
	s.client.Close()
	return nil
}
