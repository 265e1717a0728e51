package pgdlq

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/parsec/parsec/internal/errcode"
	"github.com/parsec/parsec/internal/record"
	"github.com/parsec/parsec/outbox"
)

const (
	// maxMoveBytes ends a batch of arrivals.
	maxMoveBytes = 4 << 20
	// cursorLife is how long a cursor is trusted. Arrivals that are restored from
	// a dump keep their transaction ids, which a cursor would pass over.
	cursorLife = time.Minute
)

// TxOutbox is an outbox that takes messages in the caller's own transaction, as
// the one from Store.Outbox does. Most programs need only parsec.EnqueueTx.
//
// Each method is one statement, which locks nothing that another sender needs.
// It fails on a transaction of any other database. The transaction's role needs
// only the right to call the SQL function enqueue or enqueue_bytes.
type TxOutbox interface {
	AddTx(context.Context, pgx.Tx, outbox.Arrival) error
	AddSQLTx(context.Context, *sql.Tx, outbox.Arrival) error
}

var (
	_ TxOutbox     = (*outboxStore)(nil)
	_ outbox.Inbox = (*outboxStore)(nil)
)

// inboxState is what MoveArrivals keeps between calls.
type inboxState struct {
	cursor       atomic.Pointer[arrivalCursor]
	maxBodyBytes atomic.Int64 // the limit that was last stored
}

// arrivalCursor lets a search start past the arrivals that have gone. Those that
// the snapshot could see have all been moved, but for ids from "from" on.
type arrivalCursor struct {
	snapshot pgtype.Text
	from     pgtype.Int8
	began    time.Time
}

// lastCursor returns the cursor, or a new one if that is too old to trust.
func (s *inboxState) lastCursor() arrivalCursor {
	if last := s.cursor.Load(); last != nil && time.Since(last.began) < cursorLife {
		return *last
	}
	return arrivalCursor{began: time.Now()}
}

// AddTx implements TxOutbox.
func (o *outboxStore) AddTx(ctx context.Context, tx pgx.Tx, a outbox.Arrival) error {
	return o.addArrival(ctx, a, func(statement string, args ...any) error {
		// This mode prepares nothing, so it works behind any PgBouncer.
		_, err := tx.Exec(ctx, statement, append([]any{pgx.QueryExecModeExec}, args...)...)
		return err
	})
}

// AddSQLTx implements TxOutbox.
func (o *outboxStore) AddSQLTx(ctx context.Context, tx *sql.Tx, a outbox.Arrival) error {
	return o.addArrival(ctx, a, func(statement string, args ...any) error {
		_, err := tx.ExecContext(ctx, statement, args...)
		return err
	})
}

func (o *outboxStore) addArrival(ctx context.Context, a outbox.Arrival, exec func(statement string, args ...any) error) error {
	if o.closed.Load() {
		return o.errClosed()
	}
	identity, err := o.ready(ctx)
	if err != nil {
		return err
	}
	err = exec("SELECT "+o.schema.quoted()+".add_arrival($1::text,$2::text,$3::bytea,$4::bigint,$5::bigint)",
		identity, a.Sink, a.Data, int64(a.Accepted), int64(a.SendAt))
	switch state := sqlState(err); {
	case err == nil:
		return nil
	case state == unknownSchema || state == undefinedFunction:
		return errcode.ConfigInvalid.Errorf("the transaction is not on the database of the outbox, %s: %w", o.location, err)
	default:
		return o.failure("enqueue in the transaction", err)
	}
}

// MoveArrivals implements outbox.Inbox.
func (o *outboxStore) MoveArrivals(ctx context.Context, req outbox.MoveRequest) (more bool, err error) {
	defer func() {
		if err != nil {
			o.inbox.cursor.Store(nil)
		}
	}()
	if err := o.limitBodies(ctx, int64(req.MaxBodyBytes)); err != nil {
		return false, err
	}
	cursor := o.inbox.lastCursor()
	args := []arg{
		{pgtype.TextOID, cursor.snapshot},
		{pgtype.Int8OID, cursor.from},
		{pgtype.Int4OID, outbox.MaxBatch},
		{pgtype.Int8OID, maxMoveBytes},
	}
	var page arrivalPage
	if err := o.callFunction(ctx, "read arrivals", "read_arrivals($1,$2,$3,$4)", args, page.read); err != nil {
		return false, err
	}
	cursor.snapshot, cursor.from = page.snapshot, page.next
	if len(page.ids) > 0 {
		rows := req.Rows(page.arrivals)
		if !slices.EqualFunc(rows, page.arrivals, func(r outbox.NewRow, a outbox.Arrival) bool { return r.Accepted == a.Accepted }) {
			return false, errcode.InvalidArgument.Errorf("the %d rows made of %d arrivals do not have their times of acceptance", len(rows), len(page.ids))
		}
		results, err := o.put(ctx, outbox.PutRequest{Rows: rows, Now: req.Now}, page.ids)
		if err != nil {
			return false, err
		}
		if len(results) == 0 {
			cursor.from = page.first
		}
	}
	o.inbox.cursor.Store(&cursor)
	return cursor.from.Valid, nil
}

// limitBodies gives the SQL functions their limit. It does so once, so that
// processes with different limits do not keep overwriting each other's.
func (o *outboxStore) limitBodies(ctx context.Context, limit int64) error {
	if limit == 0 || limit == o.inbox.maxBodyBytes.Load() {
		return nil
	}
	_, err := o.callProcedure(ctx, "store the limit on bodies", "limit_bodies($1,NULL)", []arg{{pgtype.Int4OID, limit}}, nil)
	if err == nil {
		o.inbox.maxBodyBytes.Store(limit)
	}
	return err
}

// arrivalPage is the result of read_arrivals.
type arrivalPage struct {
	ids         []int64
	arrivals    []outbox.Arrival
	snapshot    pgtype.Text
	first, next pgtype.Int8
}

func (p *arrivalPage) read(rows pgx.Rows) error {
	*p = arrivalPage{}
	for rows.Next() {
		if rows.RawValues()[0] == nil {
			return rows.Scan(nil, nil, nil, nil, nil, nil, nil, nil, nil, nil, nil, &p.snapshot, &p.first, &p.next)
		}
		var (
			id, accepted, sendAt                       int64
			sink, messageID, tenant, orderKey, subject pgtype.Text
			data, recipient, headers                   []byte
		)
		err := rows.Scan(&id, &accepted, &sendAt, &sink, &data, &messageID, &tenant, &orderKey, &subject, &recipient, &headers, nil, nil, nil)
		if err != nil {
			return err
		}
		if messageID.Valid {
			var c record.Content
			c.ID, c.Tenant, c.OrderKey, c.Subject, c.Body = messageID.String, tenant.String, orderKey.String, subject.String, data
			if err := errors.Join(readPairs(recipient, &c.Recipient), readPairs(headers, &c.Headers)); err != nil {
				return fmt.Errorf("arrival %d: %w", id, err)
			}
			data = c.Encode("")
		}
		p.ids = append(p.ids, id)
		p.arrivals = append(p.arrivals, outbox.Arrival{Sink: sink.String, Data: data, Accepted: outbox.Time(accepted), SendAt: outbox.Time(sendAt)})
	}
	return nil
}

func readPairs(text []byte, into *map[string]string) error {
	if text == nil {
		return nil
	}
	return json.Unmarshal(text, into)
}
