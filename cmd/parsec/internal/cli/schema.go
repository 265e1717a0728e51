package cli

import (
	"io"

	"github.com/spf13/cobra"

	"github.com/parsec/parsec/dlq/pgdlq"
)

func (a *app) schemaCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "schema",
		Short:   "Print the SQL that creates or upgrades a Postgres store",
		Long:    "Print the SQL that creates or upgrades a Postgres store, for a database where Parsec\nmay not create tables itself. Grants on an older store carry over to the new tables.\nIt is safe to run again.",
		Example: "  parsec dlq schema | psql shop\n  parsec dlq schema --schema billing",
		Args:    arguments(0, 0, "no arguments"),
	}
	name := cmd.Flags().String("schema", "parsec", "`NAME` of the Postgres schema")
	cmd.RunE = func(*cobra.Command, []string) error {
		script, err := pgdlq.SQL(*name)
		if err == nil {
			_, err = io.WriteString(a.Stdout, script)
		}
		return err
	}
	return cmd
}
