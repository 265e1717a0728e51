package pgdlq

import (
	"context"
	_ "embed"
	"errors"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/parsec/parsec/internal/errcode"
)

const (
	// oldestServer is the first version whose procedures have OUT parameters.
	oldestServer = 14
	// firstContact bounds the first query, also on a pool with no connect timeout.
	firstContact = 15 * time.Second

	runTheScript = "have an administrator run the SQL that `parsec dlq schema` prints"
)

var (
	//go:embed sql/inspect.sql
	inspectSQL string
	//go:embed sql/format.sql
	formatSQL string
	//go:embed sql/setversion.sql
	setVersionSQL string
)

// format is what a schema records of the store in it. It is zero if there is none.
type format struct {
	version, revision int
	identity          string
}

func (f format) isCurrent(l layout) bool { return f.version == l.version && f.revision >= l.revision }

// prepare checks the server and the schema, and migrates the schema if it is behind.
func (s *Store) prepare(ctx context.Context, mustExist bool) error {
	found, err := s.findFormat(ctx)
	if err != nil {
		return err
	}
	if found.version == 0 && mustExist {
		return errcode.ConfigInvalid.Errorf("%w at %s; check the database and the schema", errcode.NoStore, s.location)
	}
	if !found.isCurrent(s.layout) {
		if found, err = s.upgrade(ctx, found); err != nil {
			return err
		}
	}
	risks, err := s.risks(ctx)
	if err != nil {
		return err
	}
	s.identity = found.identity
	if reasons := risks.unwritable(); len(reasons) > 0 && !s.admitReadOnly {
		return errcode.ConfigInvalid.Errorf("%s: %s", s.location, strings.Join(reasons, "; "))
	}
	return nil
}

// upgrade creates or migrates the DLQ. Every format so far has the same tables, and
// routines that take the same calls, so a role that may not migrate uses what is there.
func (s *Store) upgrade(ctx context.Context, found format) (format, error) {
	migrated, err := s.migrate(ctx)
	if found.version == 0 || !mayNotMigrate(err) {
		return migrated, err
	}
	if found.version == s.version {
		return found, nil
	}
	// It may still be able to record the version, so that the earlier release refuses the store.
	err = s.query(ctx, "record the format version", s.expand(setVersionSQL), nil, func(pgx.Rows, *pgtype.Map) error { return nil })
	if mayNotMigrate(err) {
		err = nil
	}
	return found, err
}

func (s *client) findFormat(ctx context.Context) (format, error) {
	exists, err := s.inspect(ctx)
	if !exists {
		return format{}, err
	}
	return s.readFormat(ctx)
}

// inspect refuses a server that cannot hold a store, and reports whether the schema has one.
func (s *client) inspect(ctx context.Context) (exists bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, firstContact)
	defer cancel()
	var server int
	var encoding string
	err = s.queryRow(ctx, "connect", inspectSQL, []arg{{pgtype.TextOID, string(s.schema)}, {pgtype.TextOID, s.formatTable}}, &server, &encoding, &exists)
	switch {
	case err != nil:
		return false, err
	case server/10000 < oldestServer:
		return false, errcode.ConfigInvalid.Errorf("%s runs Postgres %d; upgrade it to %d or later", s.location, server/10000, oldestServer)
	case encoding != "UTF8" && encoding != "SQL_ASCII":
		return false, errcode.ConfigInvalid.Errorf("%s has the encoding %s, which cannot hold every error text; use a UTF8 database", s.location, encoding)
	}
	return exists, nil
}

// readFormat refuses a format that is too new.
func (s *client) readFormat(ctx context.Context) (f format, err error) {
	err = s.queryRow(ctx, "read the format version", s.expand(formatSQL), nil, &f.version, &f.revision, &f.identity)
	_, unreadable := errors.AsType[pgx.ScanArgError](err)
	switch {
	case unreadable || errors.Is(err, pgx.ErrNoRows) || sqlState(err) == undefinedColumn:
		return f, errcode.ConfigInvalid.Errorf("the table %s at %s is not Parsec's; choose another schema", s.formatTable, s.location)
	case err == nil && f.version > s.version:
		return f, errcode.ConfigInvalid.Errorf("%s has format version %d, and this Parsec reads up to %d; upgrade Parsec", s.location, f.version, s.version)
	}
	return f, err
}

func (s *client) migrate(ctx context.Context) (format, error) {
	migration, err := s.migration()
	if err != nil {
		return format{}, err
	}
	// One message is one transaction, which must see what the last to migrate committed.
	err = s.withConn(ctx, "create the tables", func(ctx context.Context, conn *pgx.Conn) error {
		return conn.PgConn().Exec(ctx, "SET TRANSACTION ISOLATION LEVEL READ COMMITTED;\n"+migration).Close()
	})
	switch sqlState(err) {
	case insufficientPrivilege:
		return format{}, errcode.ConfigInvalid.Errorf("%w; %s", err, runTheScript)
	case duplicateTable, duplicateObject, duplicateFunction:
		return format{}, errcode.ConfigInvalid.Errorf("%w; it is not Parsec's, so choose another schema", err)
	}
	if err != nil {
		return format{}, err
	}
	return s.readFormat(ctx)
}

// mayNotMigrate reports whether migrate failed for want of a right, or on a standby.
func mayNotMigrate(err error) bool {
	return sqlState(err) == insufficientPrivilege || sqlState(err) == readOnlyTransaction
}
