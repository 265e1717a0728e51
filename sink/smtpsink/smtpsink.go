// Package smtpsink delivers a message as mail to its recipient.address, cc and bcc.
package smtpsink

import (
	"context"
	"errors"
	"fmt"
	"net/mail"

	"github.com/parsec/parsec/internal/errcode"
	"github.com/parsec/parsec/internal/secret"
	"github.com/parsec/parsec/sink"
	"github.com/parsec/parsec/sink/internal/tlshint"
)

// Sink sends mail through one server, over a pool of connections. It is safe
// for concurrent use.
type Sink struct {
	name     string
	cfg      Config
	from     *mail.Address
	account  account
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
	s.account.cfg, s.pool.slots = &s.cfg, make(chan struct{}, cfg.Concurrency)
	return s, nil
}

// Name returns the name given to New.
func (s *Sink) Name() string { return s.name }

// SendsID tells a retrier that the receiver sees the message id, so a message
// that has none needs one before its first attempt.
func (s *Sink) SendsID() bool { return true }

// Traits gives the sink's limit on connections, and says which messages it could never send.
func (s *Sink) Traits() sink.Traits {
	return sink.Traits{OneAddress: true, Concurrency: s.cfg.Concurrency, Check: func(m sink.Message) error {
		if _, err := compose(s.from, m); err != nil {
			return secret.Reword(err, s.excerpt(err.Error(), m))
		}
		return nil
	}}
}

// Send makes one attempt. A bad address or header, and a 5xx reply to a recipient
// or to the content, are marked terminal, and 421 and 432 with sink.RetryAfter.
func (s *Sink) Send(ctx context.Context, m sink.Message) error {
	out, err := compose(s.from, m)
	if err != nil {
		return sink.Terminal(s.describe(err, m))
	}
	ctx, cancel := context.WithTimeoutCause(ctx, s.cfg.Timeout, s.timedOut)
	defer cancel()
	accepted, err := s.deliver(ctx, out)
	if err == nil {
		sink.RecordAnswer(ctx, sink.Answer{Status: 250, Text: s.excerpt(accepted, m)})
		return nil
	}
	if reply := replyOf(err); reply.Code != 0 {
		sink.RecordAnswer(ctx, sink.Answer{Status: reply.Code, Text: s.excerpt(reply.Msg, m)})
	} else if ctx.Err() != nil {
		err = context.Cause(ctx) // not the "closed connection" that it led to
	}
	return mark(s.describe(err, m))
}

func (s *Sink) deliver(ctx context.Context, out *outgoing) (accepted string, err error) {
	c, err := s.pool.acquire(ctx)
	if err != nil {
		return "", err
	}
	defer s.pool.release()
	if c != nil {
		if accepted, err = s.sendOn(ctx, c, out); !isStale(err) {
			return accepted, err
		}
	}
	if err := s.account.paused(); err != nil {
		return "", err
	}
	if c, err = dial(ctx, &s.cfg, &s.account); err == nil {
		accepted, err = s.sendOn(ctx, c, out)
	}
	if refusesSignIn(err) {
		s.account.refused(err)
	} else if err == nil {
		s.account.accepted()
	}
	return accepted, err
}

// sendOn sends out, then pools or closes c.
func (s *Sink) sendOn(ctx context.Context, c *connection, out *outgoing) (string, error) {
	stop := context.AfterFunc(ctx, c.close)
	accepted, failed := c.send(out)
	healthy := failed == nil || c.reset(failed)
	if stop() && healthy {
		s.pool.put(c)
	} else {
		c.close()
	}
	if failed == nil {
		return accepted, nil
	}
	if failed.healthy = healthy; !healthy && !errors.Is(ctx.Err(), context.Canceled) {
		s.pool.discardIdle()
	}
	return "", failed
}

// describe words err without any secret that the attempt knew.
func (s *Sink) describe(err error, m sink.Message) error {
	hint := tlshint.For(err)
	if errors.Is(err, s.timedOut) && s.cfg.Port == 465 && s.cfg.TLS != ImplicitTLS {
		hint = "; port 465 usually needs tls set to implicit"
	}
	return secret.Reword(err, "smtp send: "+s.excerpt(err.Error(), m)+hint)
}

func (s *Sink) excerpt(text string, m sink.Message) string {
	return secret.Excerpt(text, append(s.account.secrets(), secret.InHeaders(m.Headers)...))
}

// Close ends the idle connections. A later Send still works, but keeps no connection open.
func (s *Sink) Close() error {
	s.pool.close()
	return nil
}
