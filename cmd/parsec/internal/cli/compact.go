package cli

import (
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/parsec/parsec/dlq/boltdlq"
	"github.com/parsec/parsec/internal/errcode"
)

func (a *app) compactCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "compact",
		Short: "Shrink a bolt file, and clear it of what was removed",
		Long: `Rewrite the store's bolt file, so that it shrinks and what was removed is no longer in
it. An outbox in a file of its own is rewritten too. Stop the server first. The directory
needs room for a copy of the data. If the command is killed, the store is still whole.`,
		Example: "  parsec compact\n  parsec compact --dlq bolt:/var/lib/parsec/dlq.db",
		Args:    arguments(0, 0, "no arguments"),
		RunE: func(cmd *cobra.Command, _ []string) error {
			if a.server != "" {
				return usagef("compact opens the file itself: stop the server, and give neither --server nor PARSEC_SERVER")
			}
			if err := a.loadConfig(); err != nil {
				return err
			}
			urls := boltURLs(a.storeURL(), a.config.Outbox)
			if len(urls) == 0 {
				return errcode.InvalidArgument.Errorf("compact is for a bolt file, and the store is not one; Redis and Postgres reuse their space by themselves")
			}
			if running, _ := findServer(a.config.DataDir, a.config.DLQ); running != nil {
				return errcode.Busy.Errorf("the server at %s is using the store; stop it first", running.URL)
			}
			var done compacted
			for _, url := range urls {
				a.note("Compacting %s", url)
				sizes, err := boltdlq.CompactURL(cmd.Context(), url)
				if err != nil {
					return err
				}
				done.BytesBefore, done.BytesAfter = done.BytesBefore+sizes.Before, done.BytesAfter+sizes.After
			}
			return a.print(done)
		},
	}
}

// boltURLs returns those of urls that name a bolt file, each file once.
func boltURLs(urls ...string) (found []string) {
	for _, url := range urls {
		if scheme, rest, _ := strings.Cut(strings.TrimSpace(url), ":"); strings.EqualFold(scheme, "bolt") {
			found = append(found, "bolt:"+rest)
		}
	}
	return slices.CompactFunc(found, func(a, b string) bool { return storeKey(a) == storeKey(b) })
}

type compacted struct {
	BytesBefore int64 `json:"bytes_before"`
	BytesAfter  int64 `json:"bytes_after"`
}

func (compacted) kind() string { return "parsec.compacted" }

func (c compacted) table(t *table) {
	t.row("BYTES BEFORE", "BYTES AFTER")
	t.row(c.BytesBefore, c.BytesAfter)
}
