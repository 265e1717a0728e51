//go:build linux

package main

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"

	"github.com/jackc/pgx/v5"
	"github.com/redis/go-redis/v9"
	bolt "go.etcd.io/bbolt"

	"github.com/parsec/parsec/test/system/rig"
)

// bookkeeping is what Parsec keeps beside its dead letters, read without its help.
// A table or key that is not known here counts as rows, so that a new kind cannot hide.
type bookkeeping struct {
	// rows belong to a message, a lane or a lineage, and must go with it. They are in places.
	rows   int
	places []string
	// shared records belong to a writer, a process, a sink or the last moments'
	// writes. They may outlive the messages, but must not pile up.
	shared int
	// history counts the records that hold receipts, and uniques those of ids that unique_for remembers.
	history, uniques int
}

func (b *bookkeeping) addRows(place string, n int) {
	if n > 0 {
		b.rows, b.places = b.rows+n, append(b.places, place)
	}
}

func (s *site) bookkeeping() (b bookkeeping) {
	var mu sync.Mutex
	count := func(ctx context.Context, node *redis.Client) error {
		mu.Lock()
		defer mu.Unlock()
		return b.countRedis(ctx, node)
	}
	switch client := s.client.(type) {
	case *redis.ClusterClient:
		rig.Must(s, client.ForEachMaster(s.Context(), count))
	case *redis.Client:
		rig.Must(s, count(s.Context(), client))
	}
	if s.postgres != nil {
		s.countPostgres(&b)
	}
	if s.boltFile != "" {
		s.countBolt(&b)
	}
	return b
}

func (b *bookkeeping) countRedis(ctx context.Context, node *redis.Client) error {
	keys, err := node.Keys(ctx, "*").Result()
	for _, key := range keys {
		if err != nil || strings.HasPrefix(strings.TrimPrefix(key, "{"), "moved") {
			continue
		}
		var kind string
		size := int64(1)
		switch kind, err = node.Type(ctx, key).Result(); kind {
		case "hash":
			size, err = node.HLen(ctx, key).Result()
		case "zset":
			size, err = node.ZCard(ctx, key).Result()
		}
		_, outboxKey, _ := strings.Cut(key, ":@outbox}:")
		switch {
		case outboxKey == "history", outboxKey == "receipts":
			b.history += int(size)
		case outboxKey == "uniques":
			b.uniques += int(size)
		case slices.Contains([]string{"meta", "writers", "notices", "entries", "versions", "expiries"}, outboxKey):
			b.shared += int(size)
		case slices.Contains([]string{"headers", "ids", "index"}, outboxKey):
			b.addRows(key, int(size)-1) // each always has one value that is no row's
		case kind == "none", kind == "list" && key == "list":
		case kind == "stream":
			// A consumer group has a name for each worker.
			var groups []redis.XInfoGroup
			groups, err = node.XInfoGroups(ctx, key).Result()
			for _, group := range groups {
				b.shared += int(group.Consumers)
				b.addRows(key, int(group.Pending))
			}
		case strings.HasSuffix(key, "@meta"), strings.HasSuffix(key, "@store"), strings.Contains(key, ":turn:"):
			b.shared += int(size)
		default:
			b.addRows(key, int(size))
		}
	}
	return err
}

func (s *site) countPostgres(b *bookkeeping) {
	conn, err := pgx.Connect(s.Context(), s.postgres.URL)
	rig.Must(s, err)
	defer conn.Close(s.Context())
	rows, _ := conn.Query(s.Context(), "SELECT schemaname, tablename FROM pg_tables WHERE schemaname IN ($1, $2)", liveStore, liveStore+"_outbox")
	tables, err := pgx.CollectRows(rows, pgx.RowToStructByPos[struct{ Schema, Name string }])
	rig.Must(s, err)
	for _, table := range tables {
		var n int
		place := table.Schema + "." + table.Name
		rig.Must(s, conn.QueryRow(s.Context(), "SELECT count(*) FROM "+place).Scan(&n))
		switch table.Name {
		case "records":
		case "history":
			b.history += n
		case "unique_ids":
			b.uniques += n
		case "parsec_format", "sinks", "receipts", "outbox_format", "totals", "folds", "puts", "writers", "shared_entries", "marks":
			b.shared += n
		default:
			b.addRows(place, n)
		}
	}
}

// countBolt reads a copy of the file, made while its server stands still for a moment.
func (s *site) countBolt(b *bookkeeping) {
	s.servers[0].Freeze()
	content, err := os.ReadFile(s.boltFile)
	s.servers[0].Signal(syscall.SIGCONT)
	rig.Must(s, err)
	path := filepath.Join(filepath.Dir(s.boltFile), "copy")
	rig.Must(s, os.WriteFile(path, content, 0o600))
	db, err := bolt.Open(path, 0o600, &bolt.Options{ReadOnly: true})
	rig.Must(s, err)
	defer db.Close()
	rig.Must(s, db.View(func(tx *bolt.Tx) error {
		return tx.ForEach(func(name []byte, bucket *bolt.Bucket) error {
			switch string(name) {
			case "dlq.records":
			case "outbox2.batches", "outbox2.batch-data", "outbox2.batches-by-sink":
				b.history += bucket.Stats().KeyN
			case "outbox2.uniques", "outbox2.unique-ends":
				b.uniques += bucket.Stats().KeyN
			case "parsec", "dlq.sinks", "dlq.names", "dlq.writers", "outbox2.state", "outbox2.writers", "outbox2.entries",
				"outbox.sinks", "outbox.names", "outbox.writers": // of the format 1 outbox
				b.shared += bucket.Stats().KeyN
			default:
				b.addRows(string(name), bucket.Stats().KeyN)
			}
			return nil
		})
	}))
}
