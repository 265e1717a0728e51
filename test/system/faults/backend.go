//go:build linux

package main

import (
	"path/filepath"
	"strings"

	"github.com/parsec/parsec/test/system/rig"
	"github.com/parsec/parsec/test/testserver"
)

func siteNames() []string { return []string{"bolt", "redis", "sentinel", "cluster", "postgres"} }

// backend is the servers of a site: a store, and a Redis for the consumers'
// sources, which may be the same. Each has the settings that the promise needs.
type backend struct {
	// store returns the URL of a store with the given name, as parsec reaches it.
	store func(name string) string
	// sources is the Redis URL for parsec, and sourcesDirect for the harness.
	sources, sourcesDirect string
	// replicas is how many must confirm a write.
	replicas int

	// The rest are set where they apply.
	boltFile        string
	redis, postgres *testserver.Server
	group           *testserver.Group
	// links are in front of the store, if that is a single server, and then of the sources.
	links []*rig.Link
	// storeNodes are the Redis servers that hold the store.
	storeNodes []*testserver.Server
}

// liveStore names the store that a site's servers use.
const liveStore = "live"

func newBackend(tb rig.TB, kind string) *backend {
	b := &backend{}
	// The time limits are short, so that a dead connection is soon given up.
	const redisTimeouts = "?dial_timeout=2s&read_timeout=2s"
	redisStore := func(url string) func(string) string {
		return func(name string) string { return url + "&prefix=" + name }
	}
	switch kind {
	case "bolt":
		dir := tb.TempDir()
		b.boltFile = filepath.Join(dir, liveStore)
		b.store = func(name string) string { return "bolt:" + filepath.Join(dir, name) }
	case "postgres":
		b.postgres = testserver.OwnPostgres(tb)
		url := b.behindLink(tb, b.postgres)
		b.store = func(name string) string { return url + "&connect_timeout=2&schema=" + name }
	case "sentinel":
		b.group = testserver.RedisSentinel(tb)
	case "cluster":
		b.group = testserver.RedisCluster(tb, 1)
	}
	if b.group != nil {
		// With no append-only file, only the replica can keep a write.
		b.sources, b.sourcesDirect, b.replicas = b.group.URL+redisTimeouts, b.group.URL+redisTimeouts, 1
		b.store, b.storeNodes = redisStore(b.sources+"&wait_replicas=1&wait_timeout=1s"), b.group.Nodes
		return b
	}
	b.redis = testserver.OwnRedis(tb, "--appendonly", "yes", "--appendfsync", "always")
	b.sources, b.sourcesDirect = b.behindLink(tb, b.redis)+redisTimeouts, b.redis.URL+redisTimeouts
	if kind == "redis" {
		b.store, b.storeNodes = redisStore(b.sources), []*testserver.Server{b.redis}
	}
	return b
}

// behindLink returns a URL that reaches server through a new link.
func (b *backend) behindLink(tb rig.TB, server *testserver.Server) string {
	link := rig.NewLink(tb, server.Addr)
	b.links = append(b.links, link)
	return strings.Replace(server.URL, server.Addr, link.Addr, 1)
}
