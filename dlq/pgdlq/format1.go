package pgdlq

import (
	"context"
	_ "embed"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/internal/errcode"
	"github.com/parsec/parsec/internal/format1"
)

//go:embed sql/format1due.sql
var format1DueSQL string

var _ format1.Store = (*Store)(nil)

// Format1Outbox is for parsec.New, which moves the messages of a format 1 outbox.
// It opens the one in the schema "<schema>_outbox", if there is one. Its routines
// stay as they are, for the earlier release's processes that still send from it.
func (s *Store) Format1Outbox(ctx context.Context) (format1.Outbox, error) {
	name, err := s.outboxSchema()
	if err != nil {
		return nil, err
	}
	old := &Store{client: newClient(s.pool, dlqLayout(name), true)}
	found, err := old.findFormat(ctx)
	if err == nil && found.version == 0 {
		err = errcode.NoStore
	}
	if err != nil {
		old.close()
		return nil, err
	}
	old.identity = found.identity
	return old, nil
}

// Format1Due is for parsec.New. It reads the due times of a store that was a format 1 outbox.
func (s *Store) Format1Due(ctx context.Context, _ string, lineages []dlq.ID) (due []format1.Due, err error) {
	sinks, roots := idArgs(lineages)
	err = s.query(ctx, "read due times", s.expand(format1DueSQL), []arg{sinks, roots}, func(rows pgx.Rows, _ *pgtype.Map) (err error) {
		due, err = pgx.CollectRows(rows, func(row pgx.CollectableRow) (d format1.Due, err error) {
			var micros int64
			err = row.Scan(&d.Leased, &micros)
			d.In = time.Duration(micros) * time.Microsecond
			return d, err
		})
		return err
	})
	return due, err
}
