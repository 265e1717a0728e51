package consumer

import (
	"context"
	"fmt"

	"github.com/parsec/parsec/internal/errcode"
)

// Check reports the first thing that would stop start-up, and writes nothing:
// an invalid setting, a name used as two Redis types, an existing key of the
// wrong type (all [dlq.ErrConfigInvalid]), or a Redis that does not answer
// ([dlq.ErrUnavailable]).
func (c *Consumer) Check(ctx context.Context) error {
	subs := c.subscriptions()
	if len(subs) == 0 {
		return errcode.ConfigInvalid.Errorf("consumer: it has no subscriptions; call Handle first")
	}
	first := map[string]use{}
	for _, s := range subs {
		if err := s.checkSettings(); err != nil {
			return s.withName(err)
		}
		for _, u := range s.uses() {
			other, seen := first[u.key]
			if !seen {
				first[u.key] = u
			} else if other.form != u.form {
				return errcode.ConfigInvalid.Errorf("consumer: %s, but %s; rename one", other, u)
			}
		}
	}
	for _, s := range subs {
		if err := s.checkKeys(ctx); err != nil {
			return s.withName(errcode.Unavailable.Default(err))
		}
	}
	return nil
}

// use is a name that a subscription reads or writes.
type use struct {
	Source
	by   Source
	verb string
}

func (u use) String() string { return fmt.Sprintf("%s %s %q as a %s", u.by, u.verb, u.key, u.form) }

func (s *Subscription) uses() []use {
	uses := []use{{s.source, s.source, "reads"}}
	if s.deadLetter != "" {
		uses = append(uses, use{s.deadLetters(), s.source, "writes dead letters to"})
	}
	return uses
}

// require records a mistake in the settings, for Check to report.
func (s *Subscription) require(ok bool, format string, args ...any) {
	if !ok {
		s.mistakes = append(s.mistakes, errcode.ConfigInvalid.Errorf(format, args...))
	}
}

func (s *Subscription) checkSettings() error {
	for _, u := range s.uses() {
		if err := s.consumer.publisher.check(u.Source); err != nil {
			return err
		}
	}
	invalid := errcode.ConfigInvalid.Errorf
	switch {
	case len(s.mistakes) > 0:
		return s.mistakes[0]
	case s.handler == nil:
		return invalid("the handler is nil")
	case s.deadLetter == s.source.key:
		return invalid("the dead-letter name %q is the source itself; choose another name", s.deadLetter)
	case s.deadLetter != "" && s.queue != nil:
		return invalid("both the dead-letter name %q and the DLQ sink %q are set; choose one", s.deadLetter, s.sinkName)
	case s.raw && s.deadLetter == "":
		return invalid("a raw dead letter needs a dead-letter name")
	}
	return s.source.checkGroup()
}

func (s *Subscription) checkKeys(ctx context.Context) error {
	client := s.consumer.client
	if s.source.form == channelForm {
		return client.Ping(ctx).Err()
	}
	for _, u := range s.uses() {
		found, err := client.Type(ctx, u.key).Result()
		if err != nil {
			return fmt.Errorf("ask Redis for the type of %q: %w", u.key, err)
		}
		if found != "none" && found != string(u.form) {
			return errcode.ConfigInvalid.Errorf("it %s %q as a %s, but that key is a %s; rename one", u.verb, u.key, u.form, found)
		}
	}
	if !s.relay || s.source.form != streamForm || s.start != "" {
		return nil
	}
	length, group, err := describeStream(ctx, client, s.source)
	if err == nil && length > 0 && group == nil {
		return errcode.ConfigInvalid.Errorf("the group is new and the stream already has %d entries; set start to beginning to relay them, or to new to skip them", length)
	}
	return err
}
