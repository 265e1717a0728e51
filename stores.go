package parsec

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/dlq/boltdlq"
	"github.com/parsec/parsec/dlq/memdlq"
	"github.com/parsec/parsec/dlq/pgdlq"
	"github.com/parsec/parsec/dlq/redisdlq"
	"github.com/parsec/parsec/internal/errcode"
)

const storeChoices = `"bolt:PATH" (a file), "redis://HOST", "postgres://HOST/DATABASE" or "memory:" (which forgets on exit)`

// stores is the DLQ's store and the outbox's, and which of them Parsec opened.
type stores struct {
	dlq, outbox dlq.Store
	opened      []dlq.Store
}

func openStores(ctx context.Context, opts *Options) (_ *stores, err error) {
	s := &stores{dlq: opts.DLQ, outbox: opts.Outbox}
	defer func() {
		if err != nil {
			_ = s.close()
		}
	}()
	var beside opener
	if opts.DLQURL != "" {
		if s.dlq, beside, err = openURL(ctx, opts.DLQURL, opts.MustExist); err != nil {
			return nil, err
		}
		s.opened = append(s.opened, s.dlq)
	}
	switch {
	case s.outbox != nil:
		return s, s.checkOutbox(ctx)
	case opts.OutboxURL != "":
		s.outbox, _, err = openURL(ctx, opts.OutboxURL, false)
	case beside != nil:
		s.outbox, err = beside(ctx)
	default:
		return s, nil
	}
	if err != nil {
		return nil, fmt.Errorf("outbox: %w", err)
	}
	s.opened = append(s.opened, s.outbox)
	if opts.OutboxURL != "" {
		return s, s.checkOutbox(ctx)
	}
	return s, nil
}

// checkOutbox refuses an outbox that the user chose, if it could lose messages.
func (s *stores) checkOutbox(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	ours, errDLQ := s.dlq.Stat(ctx, "")
	theirs, errOutbox := s.outbox.Stat(ctx, "")
	switch {
	case errDLQ != nil || errOutbox != nil:
		return errcode.Unavailable.Errorf("checking the outbox: %w", cmp.Or(errDLQ, errOutbox))
	case ours.Identity == theirs.Identity:
		return errcode.ConfigInvalid.Errorf("the outbox is the DLQ's own location, %s; give it another file, prefix or schema", ours.Location)
	case theirs.Retention.MaxLen > 0:
		return errcode.ConfigInvalid.Errorf("the outbox has max_len set, and trimming would drop unsent messages; use capacity")
	}
	return nil
}

func (s *stores) close() error {
	var errs []error
	for _, store := range s.opened {
		errs = append(errs, store.Close())
	}
	return errors.Join(errs...)
}

type opener func(context.Context) (dlq.Store, error)

// openURL opens a store, and returns how to open the outbox beside it.
func openURL(ctx context.Context, url string, mustExist bool) (dlq.Store, opener, error) {
	url = strings.TrimSpace(url)
	scheme, _, _ := strings.Cut(url, ":")
	family, _, _ := strings.Cut(strings.ToLower(scheme), "+")
	url = strings.ToLower(scheme) + url[len(scheme):]
	switch family {
	case "memory":
		return withOutbox(memdlq.OpenURL(ctx, url))
	case "bolt":
		return withOutbox(boltdlq.OpenURL(ctx, url, only(mustExist, boltdlq.MustExist())...))
	case "redis", "rediss":
		return withOutbox(redisdlq.OpenURL(ctx, url, only(mustExist, redisdlq.MustExist())...))
	case "postgres", "postgresql":
		return withOutbox(pgdlq.OpenURL(ctx, url, only(mustExist, pgdlq.MustExist())...))
	}
	// The text is not repeated, since it may be a connection string with a password.
	return nil, nil, errcode.ConfigInvalid.Errorf("the store's URL has no known scheme; write it as %s", storeChoices)
}

type builtIn[S dlq.Store] interface {
	dlq.Store
	Format1Outbox(context.Context) (S, error)
}

func withOutbox[S builtIn[S]](store S, err error) (dlq.Store, opener, error) {
	if err != nil {
		return nil, nil, errcode.Unavailable.Default(err)
	}
	return store, func(ctx context.Context) (dlq.Store, error) { return store.Format1Outbox(ctx) }, nil
}

func only[T any](wanted bool, option T) []T {
	if wanted {
		return []T{option}
	}
	return nil
}
