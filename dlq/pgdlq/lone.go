package pgdlq

import (
	"context"
	"crypto/sha256"
	_ "embed"
	"fmt"
	"sync/atomic"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/parsec/parsec/dlq"
)

const (
	// maxLoneBytes keeps the request in one network packet. Unlike a procedure,
	// the statement holds its lock until the request's last byte has arrived.
	maxLoneBytes = 1000
	// loneRest is how many writes go straight to the procedure after a miss, so
	// that writers who take turns seldom pay for two round trips.
	loneRest = 16
)

//go:embed sql/add_lone.sql
var addLoneSQL string

// lonePath is a short cut for a writer who adds one small record at a time, and
// so shares the cost of the procedure with nobody: one prepared statement.
type lonePath struct {
	name, sql string
	rest      atomic.Int32
}

func newLonePath(s schema) *lonePath {
	sql := dlqLayout(s).expand(addLoneSQL)
	return &lonePath{name: fmt.Sprintf("parsec_%.12x", sha256.Sum256([]byte(sql))), sql: sql}
}

// suits reports whether req is worth a try.
func (p *lonePath) suits(req dlq.AddRequest) bool {
	if len(req.Records) != 1 || req.Key.Seq == 1 || req.Holder != "" {
		return false
	}
	r := &req.Records[0]
	if !r.Lineage.IsZero() || len(r.Data) == 0 || len(req.Sink)+len(req.Key.Writer)+len(r.Reason)+len(r.Error)+len(r.Data) > maxLoneBytes {
		return false
	}
	if p.rest.Load() > 0 {
		p.rest.Add(-1)
		return false
	}
	return true
}

// add returns the record's id, or the zero ID if the procedure must decide.
func (p *lonePath) add(ctx context.Context, conn *pgx.Conn, req dlq.AddRequest, retention dlq.Retention) (dlq.ID, error) {
	r := &req.Records[0]
	oids, values, err := encode(conn.TypeMap(), []arg{
		{pgtype.TextOID, req.Sink},
		{pgtype.TextOID, req.Key.Writer},
		{pgtype.Int8OID, req.Key.Seq},
		{pgtype.Int8OID, max(retention.Capacity, retention.MaxLen)},
		{pgtype.Int4OID, r.At.Unix() / 3600},
		{pgtype.TimestamptzOID, r.At},
		{pgtype.Int4OID, r.Attempts},
		{pgtype.TextOID, string(r.Reason)},
		{pgtype.TextOID, r.Error},
		{pgtype.ByteaOID, r.Data},
	})
	if err != nil {
		return dlq.ID{}, err
	}
	if ready, err := p.prepare(ctx, conn, oids); !ready {
		return dlq.ID{}, err
	}
	binary := []int16{pgtype.BinaryFormatCode}
	result := conn.PgConn().ExecPrepared(ctx, p.name, values, binary, binary).Read()
	switch {
	case sqlState(result.Err) == unknownStatement: // the pool's owner has reset the session
		delete(conn.PgConn().CustomData(), p.name)
	case result.Err != nil:
		return dlq.ID{}, result.Err
	case len(result.Rows) == 1:
		e := entry(result.Rows[0])
		return e.id(e.int64(fieldKey)), nil
	}
	p.rest.Store(loneRest)
	return dlq.ID{}, nil
}

// prepare reports whether the connection has the statement. A connection gets it
// once, unless it has a stricter isolation level or leads to a pooler, which
// gives its clients a process id of its own making.
func (p *lonePath) prepare(ctx context.Context, conn *pgx.Conn, oids []uint32) (bool, error) {
	pg := conn.PgConn()
	ready, known := pg.CustomData()[p.name].(bool)
	if known {
		return ready, nil
	}
	probe := fmt.Sprintf("SELECT WHERE pg_backend_pid() = %d AND current_setting('transaction_isolation') = 'read committed'", pg.PID())
	result := pg.ExecParams(ctx, probe, nil, nil, nil, nil).Read()
	if result.Err != nil {
		return false, result.Err
	}
	if ready = result.CommandTag.RowsAffected() == 1; ready {
		if _, err := pg.Prepare(ctx, p.name, p.sql, oids); err != nil {
			return false, err
		}
	}
	pg.CustomData()[p.name] = ready
	return ready, nil
}
