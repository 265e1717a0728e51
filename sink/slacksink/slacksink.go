// Package slacksink posts messages to a Slack incoming webhook.
package slacksink

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/parsec/parsec/internal/errcode"
	"github.com/parsec/parsec/internal/secret"
	"github.com/parsec/parsec/sink"
	"github.com/parsec/parsec/sink/internal/httppost"
)

// maxText is the number of characters after which Slack cuts a message.
const maxText = 40_000

// Config says where and how a Sink posts.
type Config struct {
	// URL is the incoming webhook. It is a secret: no error shows more than its host.
	URL string
	// Markdown lets Slack format *bold*, _italic_ and `code`. Mentions and
	// disguised links stay escaped.
	Markdown bool
	// Timeout limits a whole attempt. Default 30s.
	Timeout time.Duration
	// TLSConfig replaces the default TLS settings.
	TLSConfig *tls.Config
}

// Sink posts a message's subject and body as text. It is safe for concurrent use.
type Sink struct {
	name     string
	url      *url.URL
	markdown bool
	secrets  []string
	escaper  *strings.Replacer
	client   *httppost.Client
}

// New checks cfg and returns a Sink. It makes no connection.
func New(name string, cfg Config) (*Sink, error) {
	u, err := httppost.ParseURL(cfg.URL)
	if err != nil {
		return nil, errcode.ConfigInvalid.Errorf("slack sink %q: URL %w", name, err)
	}
	client, err := httppost.New(cfg.Timeout, cfg.TLSConfig)
	if err != nil {
		return nil, errcode.ConfigInvalid.Errorf("slack sink %q: %w", name, err)
	}
	return &Sink{
		name:     name,
		url:      u,
		markdown: cfg.Markdown,
		secrets:  secret.InURL(u.String()),
		escaper:  strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;"),
		client:   client,
	}, nil
}

// Name returns the name given to New.
func (s *Sink) Name() string { return s.name }

// Send makes one attempt. Network errors, 408, 425, 429 and 5xx may be retried;
// any other failure is marked terminal.
func (s *Sink) Send(ctx context.Context, m sink.Message) error {
	payload, err := s.payload(m)
	if err != nil {
		return sink.Terminal(fmt.Errorf("slack send: %w", err))
	}
	ctx, cancel := s.client.Attempt(ctx)
	defer cancel()
	failure := s.client.Post(ctx, cancel, s.url, http.Header{"Content-Type": {"application/json"}}, payload)
	if failure == nil {
		return nil
	}
	err = secret.Reword(failure.Err, "slack send: "+secret.Excerpt(failure.Err.Error(), s.secrets))
	return failure.Mark(err, sink.Terminal, sink.RetryAfter)
}

func (s *Sink) payload(m sink.Message) ([]byte, error) {
	text := m.Subject
	if text != "" && len(m.Body) > 0 {
		text += "\n"
	}
	text += string(m.Body)
	if strings.TrimSpace(text) == "" {
		return nil, errors.New("the message is empty; give it a subject or a body")
	}
	if n := utf8.RuneCountInString(text); n > maxText {
		return nil, fmt.Errorf("the text has %d characters; Slack keeps at most %d", n, maxText)
	}
	return json.Marshal(struct {
		Text     string `json:"text"`
		Markdown bool   `json:"mrkdwn"`
	}{s.escaper.Replace(text), s.markdown})
}

// Close closes the idle connections.
func (s *Sink) Close() error {
	s.client.Close()
	return nil
}
