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
)

var (
	//go:embed sql/inspect.sql
	inspectSQL string
	//go:embed sql/format.sql
	formatSQL string
)

// prepare checks the server and the schema, and migrates the schema if it is behind.
func (s *Store) prepare(ctx context.Context, mustExist bool) error {
	exists, err := s.inspect(ctx)
	if err != nil {
		return err
	}
	version := 0
	switch {
	case exists:
		if version, err = s.readFormat(ctx); err != nil {
			return err
		}
	case mustExist:
		return errcode.ConfigInvalid.Errorf("%w at %s; check the database and the schema", errcode.NoStore, s.location)
	}
	if version < formatVersion {
		if err := s.migrate(ctx); err != nil {
			return err
		}
		if _, err := s.readFormat(ctx); err != nil {
			return err
		}
	}
	risks, err := s.risks(ctx)
	if err != nil {
		return err
	}
	if reasons := risks.unwritable(); len(reasons) > 0 && !mustExist {
		return errcode.ConfigInvalid.Errorf("%s: %s", s.location, strings.Join(reasons, "; "))
	}
	return nil
}

// inspect refuses a server that cannot hold a store, and reports whether the schema has one.
func (s *Store) inspect(ctx context.Context) (exists bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, firstContact)
	defer cancel()
	var server int
	var encoding string
	err = s.queryRow(ctx, "connect", inspectSQL, []arg{{pgtype.TextOID, string(s.schema)}}, &server, &encoding, &exists)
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

// readFormat learns the store's identity, and returns its version unless that is too new.
func (s *Store) readFormat(ctx context.Context) (version int, err error) {
	err = s.queryRow(ctx, "read the format version", s.schema.expand(formatSQL), nil, &version, &s.identity)
	_, unreadable := errors.AsType[pgx.ScanArgError](err)
	switch {
	case unreadable || errors.Is(err, pgx.ErrNoRows) || sqlState(err) == undefinedColumn:
		return 0, errcode.ConfigInvalid.Errorf("the table parsec_format at %s is not Parsec's; choose another schema", s.location)
	case err == nil && version > formatVersion:
		return 0, errcode.ConfigInvalid.Errorf("%s has format version %d, and this Parsec reads up to %d; upgrade Parsec", s.location, version, formatVersion)
	}
	return version, err
}

func (s *Store) migrate(ctx context.Context) error {
	migration, err := s.schema.migration()
	if err != nil {
		return err
	}
	// One message is one transaction, which must see what the last to migrate committed.
	err = s.withConn(ctx, "create the tables", func(ctx context.Context, conn *pgx.Conn) error {
		return conn.PgConn().Exec(ctx, "SET TRANSACTION ISOLATION LEVEL READ COMMITTED;\n"+migration).Close()
	})
	switch sqlState(err) {
	case insufficientPrivilege:
		return errcode.ConfigInvalid.Errorf("%w; have an administrator run the SQL that `parsec dlq schema` prints", err)
	case duplicateTable, duplicateObject, duplicateFunction:
		return errcode.ConfigInvalid.Errorf("%w; it is not Parsec's, so choose another schema", err)
	}
	return err
}
