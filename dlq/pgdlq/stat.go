package pgdlq

import (
	"context"
	_ "embed"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/internal/errcode"
)

//go:embed sql/risks.sql
var risksSQL string

// Stat implements dlq.Store. Only a Stat of all sinks has warnings. It fails
// while the store cannot be written, unless that was opened with MustExist.
func (s *Store) Stat(ctx context.Context, sink string) (dlq.Stats, error) {
	stats := dlq.Stats{Backend: "postgres", Location: s.location, Identity: "postgres:" + s.identity, Retention: s.retention}
	sql := "SELECT * FROM " + s.schema.quoted() + ".stat_sinks($1)"
	err := s.query(ctx, "count records", sql, []arg{{pgtype.TextOID, sink}}, func(rows pgx.Rows, _ *pgtype.Map) (err error) {
		stats.Sinks, err = pgx.CollectRows(rows, readSinkStats)
		return err
	})
	if err != nil {
		return dlq.Stats{}, err
	}
	if sink == "" {
		if stats.Warnings, err = s.checkHealth(ctx); err != nil {
			return dlq.Stats{}, err
		}
	}
	return stats, nil
}

func readSinkStats(row pgx.CollectableRow) (dlq.SinkStats, error) {
	var (
		stats     = dlq.SinkStats{Hourly: map[int64]int64{}}
		oldest    pgtype.Timestamptz
		firstHour int64
		hourly    []int32
	)
	err := row.Scan(&stats.Name, &stats.Count, &stats.Trimmed, &oldest, &firstHour, &hourly)
	stats.Oldest = oldest.Time.UTC()
	for i, added := range hourly {
		if added > 0 {
			stats.Hourly[firstHour+int64(i)] = int64(added)
		}
	}
	return stats, err
}

// risks is what the server's settings and the role's rights mean for the store.
type risks struct {
	noFsync, asyncCommit, noAutovacuum, readOnly, lacksRights bool
}

func (s *client) risks(ctx context.Context) (r risks, err error) {
	err = s.queryRow(ctx, "check settings and rights", risksSQL, []arg{{pgtype.TextOID, string(s.schema)}, {pgtype.TextArrayOID, s.tables}},
		&r.noFsync, &r.asyncCommit, &r.noAutovacuum, &r.readOnly, &r.lacksRights)
	return r, err
}

// checkHealth returns the store's warnings, or an error if it ought to be writable and is not.
func (s *client) checkHealth(ctx context.Context) (warnings []string, err error) {
	r, err := s.risks(ctx)
	if err == nil && r.readOnly && !s.admitReadOnly {
		s.pool.Reset() // a new connection may reach a new primary
		r, err = s.risks(ctx)
	}
	if err != nil {
		return nil, err
	}
	if reasons := r.unwritable(); len(reasons) > 0 && !s.admitReadOnly {
		return nil, errcode.Unavailable.Errorf("%s: %s", s.location, strings.Join(reasons, "; "))
	}
	return r.warnings(), nil
}

// unwritable lists the reasons why writes would fail.
func (r risks) unwritable() (reasons []string) {
	if r.readOnly {
		reasons = append(reasons, "the connection is read-only, so nothing can be stored; connect to the primary")
	}
	if r.lacksRights {
		reasons = append(reasons, "the role cannot write the store; grant it SELECT, INSERT, UPDATE and DELETE on the schema's tables")
	}
	return reasons
}

func (r risks) warnings() []string {
	warnings := r.unwritable()
	if r.noFsync {
		warnings = append(warnings, "Postgres has fsync off: a power cut can lose or corrupt every item; turn it on")
	}
	if r.asyncCommit {
		warnings = append(warnings, "Postgres has synchronous_commit off: a crash can lose the newest items; turn it on for this role")
	}
	if r.noAutovacuum {
		warnings = append(warnings, "Postgres has autovacuum off: the space of removed items is not reused; turn it on")
	}
	return warnings
}
