// Package webhooksink delivers a message as an HTTP POST, signed as the
// Standard Webhooks specification describes.
package webhooksink

import (
	"cmp"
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
	"github.com/parsec/parsec/sink/internal/tlshint"
)

// Config says where and how a Sink posts. It needs URL, AllowedHosts or both,
// or else Resolve.
type Config struct {
	// URL takes each message that has no recipient.url. A user and password in
	// it are sent as basic authentication.
	URL string
	// Secret signs each request. It is "whsec_" and then base64.
	Secret string
	// Secrets each sign too, so that a receiver can change to a new one in its own time.
	Secrets []string
	// Headers are added to each request and win over the message's own, except
	// that Content-Type is only a default. If URL is set, those that carry
	// credentials go to its scheme, host and port alone.
	Headers map[string]string
	// Timeout limits a whole attempt, Resolve included. Default 30s.
	Timeout time.Duration
	// AllowedHosts are the hosts that a message's recipient.url may name:
	// "example.com" (any port), "example.com:8443" or "*.example.com".
	AllowedHosts []string
	// AllowedNetworks are the loopback, private and link-local addresses that a
	// host from Resolve, or one that only a wildcard allows, may have:
	// "10.0.0.0/8" or "127.0.0.1". Any other such address is a terminal failure.
	AllowedNetworks []string
	// TerminalStatuses are those that are not retried. Nil means 400, 410, 413,
	// 415 and 422, and an empty list means none.
	TerminalStatuses []int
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
	// Secret and Secrets, if either is set, sign in place of those in Config.
	Secret  string
	Secrets []string
}

// StatusError is an answer whose status is not 2xx. errors.As finds it in the error of Send.
type StatusError struct {
	Status int
	// Text is the start of the body: at most 256 bytes, with credentials masked.
	Text string
}

func (e *StatusError) Error() string { return httppost.Describe(e.Status, e.Text) }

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
	if s.home.keys, err = parseKeys(cfg.Secret, cfg.Secrets); err != nil {
		return err
	}
	if s.allowed, err = parseHosts(cfg.AllowedHosts); err != nil {
		return err
	}
	if err = s.configureHeaders(cfg.Headers); err != nil {
		return fmt.Errorf("field Headers: %w", err)
	}
	s.client, err = httppost.New(httppost.Config{
		Timeout: cfg.Timeout, TLSConfig: cfg.TLSConfig, TerminalStatuses: cfg.TerminalStatuses,
		AllowedNetworks: cfg.AllowedNetworks, ManyHosts: s.Routes(),
	})
	return err
}

// Name returns the name given to New.
func (s *Sink) Name() string { return s.name }

// SendsID tells a retrier that the receiver sees the message id, so a message
// that has none needs one before its first attempt.
func (s *Sink) SendsID() bool { return true }

// Traits says whether the sink has one receiver, and which messages it could never send.
func (s *Sink) Traits() sink.Traits { return sink.Traits{OneAddress: !s.Routes(), Check: s.check} }

// check does not ask Resolve, whose answer may change before the message is sent.
func (s *Sink) check(m sink.Message) (err error) {
	var to target
	if s.resolve == nil {
		if to, err = s.requested(m); err == nil {
			_, err = s.configuredFor(to)
		}
	}
	if err = cmp.Or(err, checkHeaders(m.Headers)); err != nil {
		return secret.Reword(err, secret.Excerpt(err.Error(), s.secretsOf(m, to)))
	}
	return nil
}

// Send makes one attempt. A status among TerminalStatuses, a bad header and a
// URL that is not allowed are marked terminal. A 429, and any other status with
// Retry-After, is marked with sink.RetryAfter.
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
	stamp(header, m, to.keys, time.Now())
	resp, err := s.client.Post(ctx, cancel, httppost.Request{URL: to.url, Header: header, Body: m.Body, Guarded: to.guarded})
	if err != nil {
		return s.describe(err, m, to)
	}
	answer := sink.Answer{Status: resp.Status}
	if resp.Body != "" {
		answer.Text = secret.Excerpt(resp.Body, s.secretsOf(m, to))
	}
	sink.RecordAnswer(ctx, answer)
	if resp.OK() {
		return nil
	}
	return resp.Mark(fmt.Errorf("webhook send: %w", &StatusError{Status: answer.Status, Text: answer.Text}))
}

// describe words err without any secret that the attempt knew.
func (s *Sink) describe(err error, m sink.Message, to target) error {
	return secret.Reword(err, "webhook send: "+secret.Excerpt(err.Error(), s.secretsOf(m, to))+tlshint.For(err))
}

func (s *Sink) secretsOf(m sink.Message, to target) []string {
	secrets := slices.Concat(s.secrets, secret.InMessage(m.Recipient, m.Headers))
	for _, key := range slices.Concat(s.home.keys, to.keys) {
		secrets = append(secrets, keyText(key))
	}
	if s.resolve != nil && to.url != nil {
		secrets = append(secrets, secret.InURL(to.url.String())...)
	}
	return secrets
}

// Close closes the idle connections.
func (s *Sink) Close() error {
	s.client.Close()
	return nil
}
