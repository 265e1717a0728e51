// Package smtpsink delivers a message as mail to its recipient.address.
package smtpsink

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"net/mail"
	"net/textproto"
	"slices"

	"github.com/parsec/parsec/internal/errcode"
	"github.com/parsec/parsec/internal/secret"
	"github.com/parsec/parsec/sink"
)

// Sink sends mail through one server, over a pool of connections. It is safe
// for concurrent use.
type Sink struct {
	name     string
	cfg      Config
	from     *mail.Address
	secrets  []string
	timedOut error
	pool     pool
}

// New checks cfg and returns a Sink. It makes no connection.
func New(name string, cfg Config) (*Sink, error) {
	from, err := parseAddress(cfg.From)
	if err != nil {
		return nil, errcode.ConfigInvalid.Errorf("smtp sink %q: field From: %w", name, err)
	}
	cfg = cfg.withDefaults(domain(from))
	if err := cfg.validate(); err != nil {
		return nil, errcode.ConfigInvalid.Errorf("smtp sink %q: %w", name, err)
	}
	s := &Sink{name: name, cfg: cfg, from: from}
	s.timedOut = fmt.Errorf("no answer within %s: %w", cfg.Timeout, context.DeadlineExceeded)
	if cfg.Password != "" {
		// A server may repeat the password as LOGIN or PLAIN sent it.
		encode := base64.StdEncoding.EncodeToString
		s.secrets = []string{cfg.Password, encode([]byte(cfg.Password)), encode([]byte("\x00" + cfg.Username + "\x00" + cfg.Password))}
	}
	return s, nil
}

// Name returns the name given to New.
func (s *Sink) Name() string { return s.name }

// SendsID tells a retrier that the receiver sees the message id, so a message
// that has none needs one before its first attempt.
func (s *Sink) SendsID() bool { return true }

// Send makes one attempt. Network errors and 4xx replies may be retried; a 5xx
// reply, a bad address and a bad header are marked terminal.
func (s *Sink) Send(ctx context.Context, m sink.Message) error {
	l, err := compose(s.from, m)
	if err != nil {
		return sink.Terminal(s.describe(err, m))
	}
	ctx, cancel := context.WithTimeoutCause(ctx, s.cfg.Timeout, s.timedOut)
	defer cancel()
	if err := s.deliver(ctx, l); err != nil {
		if ctx.Err() != nil && replyCode(err) == 0 {
			err = context.Cause(ctx) // not the "closed connection" that it led to
		}
		if replyCode(err) >= 500 {
			err = sink.Terminal(err)
		}
		return s.describe(err, m)
	}
	return nil
}

func (s *Sink) deliver(ctx context.Context, l letter) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if c := s.pool.take(); c != nil {
		if err := s.sendOn(ctx, c, l); !errors.Is(err, errStale) {
			return err
		}
	}
	c, err := dial(ctx, &s.cfg)
	if err != nil {
		return err
	}
	return s.sendOn(ctx, c, l)
}

// sendOn sends l, then pools or closes c.
func (s *Sink) sendOn(ctx context.Context, c *connection, l letter) error {
	stop := context.AfterFunc(ctx, c.close)
	reusable, err := c.send(l)
	if stop() && reusable {
		s.pool.put(c)
	} else {
		c.close()
	}
	return err
}

// describe words err without any secret that the attempt knew.
func (s *Sink) describe(err error, m sink.Message) error {
	text := err.Error()
	if reply, ok := errors.AsType[*textproto.Error](err); ok {
		text = fmt.Sprintf("%03d %s", reply.Code, reply.Msg)
	}
	return secret.Reword(err, "smtp send: "+secret.Excerpt(text, slices.Concat(s.secrets, secret.InHeaders(m.Headers))))
}

// Close ends the idle connections. A later Send still works, but keeps no connection open.
func (s *Sink) Close() error {
	s.pool.close()
	return nil
}
