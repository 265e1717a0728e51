package redisdlq

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/internal/errcode"
	"github.com/parsec/parsec/internal/format1"
)

var _ format1.Store = (*Store)(nil)

// Format1Outbox is for parsec.New, which moves the messages of a format 1 outbox.
// It opens the one under the prefix "<prefix>:outbox", if there is one.
func (s *Store) Format1Outbox(ctx context.Context) (format1.Outbox, error) {
	if err := s.ready(ctx); err != nil {
		return nil, err
	}
	c := s.config
	c.prefix, c.mustExist = c.prefix+":outbox", true
	old := newStore(s.conn, c)
	switch registered, err := old.loadRegistry(ctx); {
	case err != nil:
		return nil, errors.Join(old.failed(ctx, "opening the format 1 outbox", err), old.Close())
	case len(registered) == 0:
		return nil, errors.Join(errcode.NoStore, old.Close())
	}
	return old, nil
}

// Format1Due is for parsec.New. It reads the due times of a store that was a format 1 outbox.
func (s *Store) Format1Due(ctx context.Context, sink string, lineages []dlq.ID) ([]format1.Due, error) {
	if err := s.ready(ctx); err != nil {
		return nil, err
	}
	reply, err := s.conn.do(ctx, s.scripts.format1Due.call(ctx, s.keys(sink), appendIDs(nil, lineages)...))
	if err != nil {
		return nil, s.failed(ctx, fmt.Sprintf("reading the due times of sink %q", sink), err)
	}
	due := make([]format1.Due, len(lineages))
	for i, pair := range list(reply) {
		due[i] = format1.Due{Leased: integer(list(pair)[0]) == 1, In: time.Duration(integer(list(pair)[1])) * time.Microsecond}
	}
	return due, nil
}
