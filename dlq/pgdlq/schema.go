package pgdlq

import (
	"embed"
	"fmt"
	"hash/crc32"
	"io/fs"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/jackc/pgx/v5"

	"github.com/parsec/parsec/internal/errcode"
)

// formatVersion is the newest migration. Migration n is the files of sql/vn, in
// order of name, and never changes once released.
const formatVersion = 1

const (
	defaultSchema = "parsec"
	outboxSuffix  = "_outbox"
	// maxIdentifier is the length past which Postgres cuts a name without a word.
	maxIdentifier = 63
	maxSchema     = maxIdentifier - len(outboxSuffix)
)

var (
	//go:embed sql/v*
	migrations embed.FS
	//go:embed sql/migrate.sql
	migrateSQL string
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
	script := "-- Parsec's dead-letter queue and outbox. After this script, run the next two\n" +
		"-- lines with the application's role in place of app:\n" +
		"-- GRANT USAGE ON SCHEMA " + both + " TO app;\n" +
		"-- GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA " + both + " TO app;\n"
	for _, each := range []schema{s, s.outbox()} {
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

// migration returns the statement that brings s up to formatVersion.
func (s schema) migration() (string, error) {
	var steps strings.Builder
	for version := 1; version <= formatVersion; version++ {
		dir := fmt.Sprintf("sql/v%d", version)
		files, err := fs.ReadDir(migrations, dir)
		if err != nil {
			return "", err
		}
		fmt.Fprintf(&steps, "IF _version < %d THEN\n", version)
		for _, file := range files {
			text, err := migrations.ReadFile(dir + "/" + file.Name())
			if err != nil {
				return "", err
			}
			fmt.Fprintf(&steps, "\n%s", text)
		}
		steps.WriteString("\nEND IF;\n")
	}
	return s.expand(strings.Replace(migrateSQL, "@migrations@", steps.String(), 1)), nil
}

// expand fills in the placeholders of an SQL file: @schema@ is the quoted
// identifier, @name@ the bare name for use between $$, @version@ the format
// version, and @salt@ a number that keeps one schema's locks from another's.
func (s schema) expand(sql string) string {
	// The name stands inside dollar quotes, so their tags must not occur in it.
	tag := "q"
	for strings.Contains(string(s), tag) {
		tag += "q"
	}
	return strings.NewReplacer(
		"$$", "$"+tag+"$",
		"$setup$", "$"+tag+"_setup$",
		"@schema@", s.quoted(),
		"@name@", string(s),
		"@version@", strconv.Itoa(formatVersion),
		"@salt@", strconv.FormatUint(uint64(crc32.ChecksumIEEE([]byte(s))), 10),
	).Replace(sql)
}
