package parsec

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/dlq/boltdlq"
	"github.com/parsec/parsec/dlq/memdlq"
	"github.com/parsec/parsec/dlq/pgdlq"
	"github.com/parsec/parsec/dlq/redisdlq"
	"github.com/parsec/parsec/internal/errcode"
	"github.com/parsec/parsec/internal/format1"
	"github.com/parsec/parsec/outbox"
)

const storeChoices = `"bolt:PATH" (a file), "redis://HOST", "postgres://HOST/DATABASE" or "memory:" (which forgets on exit)`

// stores is the DLQ's store and the outbox's, and which of them Parsec opened.
type stores struct {
	dlq    dlq.Store
	outbox outbox.Store // nil if there is none
	// together is set if the outbox is beside the DLQ.
	together bool
	// earlier is the store that opened the outbox, if a format 1 process can have used it.
	earlier format1.Store
	opened  []io.Closer
}

func openStores(ctx context.Context, opts *Options) (_ *stores, err error) {
	s := &stores{dlq: opts.DLQ}
	defer func() {
		if err != nil {
			_ = s.close()
		}
	}()
	if opts.DLQURL != "" {
		if s.dlq, err = s.openURL(ctx, opts.DLQURL, opts.MustExist); err != nil {
			return nil, err
		}
	}
	opener := opts.Outbox
	switch {
	case opts.OutboxURL != "" && opts.OutboxURL != opts.DLQURL:
		if opener, err = s.openURL(ctx, opts.OutboxURL, false); err != nil {
			return nil, fmt.Errorf("outbox: %w", err)
		}
	case opener == nil:
		if opener, s.together = s.dlq.(outbox.Opener); !s.together {
			return s, nil
		}
	}
	if s.outbox, err = opener.Outbox(ctx); err != nil {
		return nil, fmt.Errorf("outbox: %w", errcode.Unavailable.Default(err))
	}
	s.opened = append(s.opened, s.outbox)
	s.earlier, _ = opener.(format1.Store)
	return s, nil
}

func (s *stores) close() error {
	var errs []error
	for _, store := range slices.Backward(s.opened) {
		errs = append(errs, store.Close())
	}
	return errors.Join(errs...)
}

// builtIn is a store that a URL can name.
type builtIn interface {
	dlq.Store
	outbox.Opener
}

func (s *stores) openURL(ctx context.Context, url string, mustExist bool) (builtIn, error) {
	store, err := openURL(ctx, url, mustExist)
	if err != nil {
		return nil, errcode.Unavailable.Default(err)
	}
	s.opened = append(s.opened, store)
	return store, nil
}

func openURL(ctx context.Context, url string, mustExist bool) (builtIn, error) {
	url = strings.TrimSpace(url)
	scheme, _, _ := strings.Cut(url, ":")
	family, _, _ := strings.Cut(strings.ToLower(scheme), "+")
	url = strings.ToLower(scheme) + url[len(scheme):]
	switch family {
	case "memory":
		return memdlq.OpenURL(ctx, url)
	case "bolt":
		return boltdlq.OpenURL(ctx, url, only(mustExist, boltdlq.MustExist())...)
	case "redis", "rediss":
		return redisdlq.OpenURL(ctx, url, only(mustExist, redisdlq.MustExist())...)
	case "postgres", "postgresql":
		return pgdlq.OpenURL(ctx, url, only(mustExist, pgdlq.MustExist())...)
	}
	// The text is not repeated, since it may be a connection string with a password.
	return nil, errcode.ConfigInvalid.Errorf("the store's URL has no known scheme; write it as %s", storeChoices)
}

func only[T any](wanted bool, option T) []T {
	if wanted {
		return []T{option}
	}
	return nil
}
