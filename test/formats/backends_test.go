package formats_test

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/redis/go-redis/v9"

	"github.com/parsec/parsec/test/testserver"
)

// backend copies a store's raw contents out, and back into empty storage.
type backend struct {
	name, file string
	empty      func(*testing.T) (url string)
	dump       func(t *testing.T, url string) []byte
	restore    func(t *testing.T, url string, dump []byte)
}

var backends = []backend{
	{
		name: "bolt", file: "bolt.db.gz",
		empty: func(t *testing.T) string { return "bolt:" + filepath.Join(t.TempDir(), "dlq.db") },
		dump: func(t *testing.T, url string) []byte {
			var packed bytes.Buffer
			w := gzip.NewWriter(&packed)
			must(w.Write(must(os.ReadFile(url[len("bolt:"):]))))
			check(t, w.Close())
			return packed.Bytes()
		},
		restore: func(t *testing.T, url string, dump []byte) {
			check(t, os.WriteFile(url[len("bolt:"):], must(io.ReadAll(must(gzip.NewReader(bytes.NewReader(dump))))), 0o600))
		},
	},
	{
		name: "redis", file: "redis-dump.json",
		empty: func(t *testing.T) string { return testserver.OwnRedis(t).URL },
		dump: func(t *testing.T, url string) []byte {
			client, values := redis.NewClient(must(redis.ParseURL(url))), map[string][]byte{}
			defer client.Close()
			for _, key := range must(client.Keys(t.Context(), "*").Result()) {
				values[key] = []byte(must(client.Dump(t.Context(), key).Result()))
			}
			return must(json.MarshalIndent(values, "", " "))
		},
		restore: func(t *testing.T, url string, dump []byte) {
			client, values := redis.NewClient(must(redis.ParseURL(url))), map[string][]byte{}
			defer client.Close()
			check(t, json.Unmarshal(dump, &values))
			for key, value := range values {
				check(t, client.Restore(t.Context(), key, 0, string(value)).Err())
			}
		},
	},
	{
		name: "postgres", file: "postgres.dump",
		empty: func(t *testing.T) string { return testserver.OwnPostgres(t, "-c", "fsync=off").URL },
		dump: func(t *testing.T, url string) []byte {
			script := must(exec.CommandContext(t.Context(), "pg_dump", "--inserts", "--no-owner", "--no-privileges", url).Output())
			return regexp.MustCompile(`(?m)^(\\|-- Dumped ).*\n`).ReplaceAll(script, nil) // psql's own commands, and build details
		},
		restore: func(t *testing.T, url string, dump []byte) {
			conn := must(pgx.Connect(t.Context(), url))
			defer conn.Close(t.Context())
			must(conn.PgConn().Exec(t.Context(), string(dump)).ReadAll())
		},
	},
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
