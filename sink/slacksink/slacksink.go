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
	"github.com/parsec/parsec/sink/internal/recipient"
	"github.com/parsec/parsec/sink/internal/tlshint"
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
	// TerminalStatuses are those that are not retried. Nil means 400, 410, 413,
	// 415 and 422. Slack's errors about the message itself are terminal with any status.
	TerminalStatuses []int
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
	client, err := httppost.New(httppost.Config{Timeout: cfg.Timeout, TLSConfig: cfg.TLSConfig, TerminalStatuses: cfg.TerminalStatuses})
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

// Traits gives Slack's limit of one message a second, and says which messages it could never take.
func (s *Sink) Traits() sink.Traits {
	return sink.Traits{OneAddress: true, Rate: 1, Check: func(m sink.Message) error {
		_, err := s.payload(m)
		return err
	}}
}

// Send makes one attempt. A status among TerminalStatuses and a fault of the
// message itself are marked terminal, and throttling with sink.RetryAfter.
func (s *Sink) Send(ctx context.Context, m sink.Message) error {
	payload, err := s.payload(m)
	if err != nil {
		return sink.Terminal(fmt.Errorf("slack send: %w", err))
	}
	ctx, cancel := s.client.Attempt(ctx)
	defer cancel()
	resp, err := s.client.Post(ctx, cancel, httppost.Request{
		URL: s.url, Header: http.Header{"Content-Type": {"application/json"}}, Body: payload, BodyDecides: true,
	})
	if resp.OK() && resp.BodyErr != nil {
		err = fmt.Errorf("the status is %d, but the body, which says whether it was posted, broke off: %w", resp.Status, resp.BodyErr)
	}
	if err != nil {
		return secret.Reword(err, "slack send: "+secret.Excerpt(err.Error(), s.secrets)+tlshint.For(err))
	}
	text := secret.Excerpt(resp.Body, s.secrets)
	sink.RecordAnswer(ctx, sink.Answer{Status: resp.Status, Text: text})
	code, refused := refusal(resp.Body)
	if resp.OK() && !refused {
		return nil
	}
	resp.Terminal = resp.Terminal || aboutMessage(code)
	resp.Throttled = resp.Throttled || code == "ratelimited" || code == "rate_limited"
	failure := httppost.Describe(resp.Status, text)
	if resp.OK() {
		failure = fmt.Sprintf("not posted, though the status is %d: %s", resp.Status, text)
	}
	return resp.Mark(errors.New("slack send: " + failure))
}

// checkRecipient refuses a recipient that names a place to post. Other keys are labels.
func (s *Sink) checkRecipient(to map[string]string) error {
	for key, value := range to {
		switch recipient.Key(key) {
		case "channel", "channelid", "channels", "thread", "threadts":
		default:
			if !recipient.NamesURL(key, value) || value == s.url.String() {
				continue
			}
		}
		if value != "" {
			return fmt.Errorf("recipient.%.64s would be ignored: an incoming webhook posts to its own channel alone; remove it, or use one sink for each channel", key)
		}
	}
	return nil
}

func (s *Sink) payload(m sink.Message) ([]byte, error) {
	if err := s.checkRecipient(m.Recipient); err != nil {
		return nil, err
	}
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
