//go:build linux

package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"

	"github.com/jackc/pgx/v5"
	"github.com/redis/go-redis/v9"
	bolt "go.etcd.io/bbolt"

	"github.com/parsec/parsec/test/system/rig"
)

// books is what Parsec keeps beside the messages, read without its help.
type books struct {
	// rows belong to a message or a lineage, and must go with it. They are in places.
	rows   int
	places []string
	// receipts belong to a writer, a worker or a sink. They outlive the last
	// write by ten minutes, but their number must not follow that of the writes.
	receipts int
}

func (b *books) addRows(place string, n int) {
	if n > 0 {
		b.rows, b.places = b.rows+n, append(b.places, place)
	}
}

func (s *site) bookkeeping() (b books) {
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

// countRedis takes every key that it does not know for bookkeeping, so that a new kind cannot hide.
func (b *books) countRedis(ctx context.Context, node *redis.Client) error {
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
		switch {
		case kind == "none", kind == "list" && key == "list":
		case kind == "stream":
			// A consumer group has a name for each worker.
			var groups []redis.XInfoGroup
			groups, err = node.XInfoGroups(ctx, key).Result()
			for _, group := range groups {
				b.receipts += int(group.Consumers)
				b.addRows(key, int(group.Pending))
			}
		case strings.HasSuffix(key, "@meta"), strings.HasSuffix(key, "@store"), strings.Contains(key, ":turn:"):
			b.receipts += int(size)
		default:
			b.addRows(key, int(size))
		}
	}
	return err
}

func (s *site) countPostgres(b *books) {
	conn, err := pgx.Connect(s.Context(), s.postgres.URL)
	rig.Must(s, err)
	defer conn.Close(s.Context())
	for _, schema := range []string{liveStore, liveStore + "_outbox"} {
		var lineages, receipts int
		query := fmt.Sprintf("SELECT (SELECT count(*) FROM %[1]s.lineages), (SELECT count(*) FROM %[1]s.receipts)", schema)
		rig.Must(s, conn.QueryRow(s.Context(), query).Scan(&lineages, &receipts))
		b.addRows(schema+".lineages", lineages)
		b.receipts += receipts
	}
}

// countBolt reads a copy of the file, made while its server stands still for a moment.
func (s *site) countBolt(b *books) {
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
			switch _, table, _ := strings.Cut(string(name), "."); table {
			case "records":
			case "", "sinks", "names", "writers":
				b.receipts += bucket.Stats().KeyN
			default:
				b.addRows(string(name), bucket.Stats().KeyN)
			}
			return nil
		})
	}))
}
