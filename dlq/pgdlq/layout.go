package pgdlq

import (
	"embed"
	"fmt"
	"hash/crc32"
	"io/fs"
	"regexp"
	"strconv"
	"strings"
)

var (
	//go:embed sql/dlq sql/outbox
	layoutFiles embed.FS
	//go:embed sql/migrate.sql
	migrateSQL string
)

// layout is the tables and routines of a DLQ or an outbox, in one schema.
type layout struct {
	schema schema
	// dir has a folder vn with the change to the tables in each format version n
	// that has one, which never changes once released, and a folder with the present routines.
	dir         string
	formatTable string
	version     int
	// revision must go up with each change to the routines, or it will not reach
	// existing schemas. Older processes call the new routines, so a change keeps
	// their arguments and results.
	revision int
	// tables are those that the store writes.
	tables []string
}

func dlqLayout(s schema) layout {
	return layout{
		schema: s, dir: "sql/dlq", formatTable: "parsec_format", version: 2, revision: 2,
		tables: []string{"sinks", "records", "lineages", "receipts"},
	}
}

func outboxLayout(s schema) layout {
	return layout{
		schema: s, dir: "sql/outbox", formatTable: "outbox_format", version: 2, revision: 6,
		tables: []string{
			"messages", "states", "totals", "folds", "lanes", "puts", "writers",
			"unique_ids", "shared_entries", "history", "marks", "arrivals",
		},
	}
}

// migration returns the statement that brings the schema up to date.
func (l layout) migration() (string, error) {
	var tables strings.Builder
	for version := 1; version <= l.version; version++ {
		step, err := readAll(fmt.Sprintf("%s/v%d", l.dir, version))
		if err != nil {
			return "", err
		}
		if step != "" {
			fmt.Fprintf(&tables, "IF _version < %d THEN\n%s\nEND IF;\n", version, step)
		}
	}
	routines, err := readAll(l.dir + "/routines")
	if err != nil {
		return "", err
	}
	var names []string
	for _, match := range regexp.MustCompile(`CREATE OR REPLACE \w+ @schema@\.(\w+)`).FindAllStringSubmatch(routines, -1) {
		names = append(names, match[1])
	}
	sql := strings.NewReplacer("@tables@", tables.String(), "@routines@", routines).Replace(migrateSQL)
	return l.expand(strings.ReplaceAll(sql, "@routine_names@", strings.Join(names, ","))), nil
}

// readAll joins the files of a folder, in order of name.
func readAll(dir string) (string, error) {
	names, err := fs.Glob(layoutFiles, dir+"/*.sql")
	if err != nil {
		return "", err
	}
	var all strings.Builder
	for _, name := range names {
		text, err := layoutFiles.ReadFile(name)
		if err != nil {
			return "", err
		}
		fmt.Fprintf(&all, "\n%s", text)
	}
	return all.String(), nil
}

// expand fills in the placeholders of an SQL file: @schema@ is the quoted
// identifier, @name@ the bare name for use between $$, and @salt@ a number that
// keeps one schema's locks from another's. The others are the layout's fields.
func (l layout) expand(sql string) string {
	// The name stands inside dollar quotes, so their tags must not occur in it.
	tag := "q"
	for strings.Contains(string(l.schema), tag) {
		tag += "q"
	}
	return strings.NewReplacer(
		"$$", "$"+tag+"$",
		"$setup$", "$"+tag+"_setup$",
		"$text$", "$"+tag+"_text$",
		"@schema@", l.schema.quoted(),
		"@name@", string(l.schema),
		"@salt@", strconv.FormatUint(uint64(crc32.ChecksumIEEE([]byte(l.schema))), 10),
		"@format@", l.formatTable,
		"@version@", strconv.Itoa(l.version),
		"@revision@", strconv.Itoa(l.revision),
		"@table_names@", strings.Join(l.tables, ","),
	).Replace(sql)
}
