package pgdlq

import (
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/jackc/pgx/v5"

	"github.com/parsec/parsec/internal/errcode"
)

const (
	defaultSchema = "parsec"
	outboxSuffix  = "_outbox"
	// maxIdentifier is the length past which Postgres cuts a name without a word.
	maxIdentifier = 63
	maxSchema     = maxIdentifier - len(outboxSuffix)
)

// SQL returns the script that creates or migrates the store in the named schema,
// and its outbox, for a database where the application may not do so itself. An
// empty name is the default, "parsec". The script is safe to run again.
func SQL(schemaName string) (string, error) {
	s := schema(schemaName)
	if s == "" {
		s = defaultSchema
	}
	if err := s.validate(maxSchema); err != nil {
		return "", err
	}
	both := s.quoted() + ", " + s.outbox().quoted()
	script := "-- Parsec's dead-letter queue and outbox. Grants on an older store carry over. For\n" +
		"-- a new one, run the next two lines afterwards, with Parsec's role in place of app:\n" +
		"-- GRANT USAGE ON SCHEMA " + both + " TO app;\n" +
		"-- GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA " + both + " TO app;\n" +
		"-- A role that only enqueues needs USAGE on the second schema, and:\n" +
		"--   GRANT EXECUTE ON FUNCTION " + s.outbox().quoted() + ".enqueue, " + s.outbox().quoted() + ".enqueue_bytes TO app;\n"
	for _, each := range []layout{dlqLayout(s), outboxLayout(s.outbox())} {
		migration, err := each.migration()
		if err != nil {
			return "", err
		}
		script += "\n" + migration
	}
	return script, nil
}

// schema is the name of a Postgres schema, unquoted.
type schema string

func (s schema) outbox() schema { return s + outboxSuffix }

func (s schema) quoted() string { return pgx.Identifier{string(s)}.Sanitize() }

func (s schema) validate(maxBytes int) error {
	name := string(s)
	switch {
	case name == "" || len(name) > maxBytes:
		return errcode.ConfigInvalid.Errorf("schema name %.80q is %d bytes long; use 1 to %d", name, len(name), maxBytes)
	case !utf8.ValidString(name) || strings.ContainsFunc(name, unicode.IsControl):
		return errcode.ConfigInvalid.Errorf("schema name %q must be UTF-8 with no control characters", name)
	case strings.HasPrefix(name, "pg_"):
		return errcode.ConfigInvalid.Errorf("schema name %q starts with pg_, which Postgres keeps for itself; choose another", name)
	}
	return nil
}
