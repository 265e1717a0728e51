//go:build linux

package main

import (
	"path/filepath"
	"slices"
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
	// replicas is how many must confirm the harness's own writes to a source.
	replicas int

	// The rest are set where they apply.
	boltFile string
	redis    *testserver.Server
	// group is Redis under Sentinel or as a Cluster.
	group, postgres *testserver.Group
	// links are in front of the store, unless that is a file or a Redis group, and then of the sources.
	links []*rig.Link
	// addrs are all those at which parsec reaches the store and the sources.
	addrs []string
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
		b.postgres = testserver.PostgresPair(tb)
		url := b.behindLink(tb, b.postgres.URL, b.postgres.Addrs...)
		b.store = func(name string) string { return url + "&connect_timeout=2&schema=" + name }
	case "sentinel":
		b.group = testserver.RedisSentinel(tb)
	case "cluster":
		b.group = testserver.RedisCluster(tb, 1)
	}
	if b.group != nil {
		// With no append-only file, only the replica can keep a write.
		b.sources, b.sourcesDirect, b.replicas = b.group.URL+redisTimeouts, b.group.URL+redisTimeouts, 1
		b.storeNodes, b.addrs = b.group.Nodes, slices.Clone(b.group.Addrs)
		for _, node := range b.storeNodes {
			b.addrs = append(b.addrs, node.Addr)
		}
		b.store = func(name string) string {
			if name == liveStore { // left to find the replicas by itself, as the consumers are
				return redisStore(b.sources)(name)
			}
			return redisStore(b.sources + "&wait_replicas=1&wait_timeout=1s")(name)
		}
		return b
	}
	b.redis = testserver.OwnRedis(tb, "--appendonly", "yes", "--appendfsync", "always")
	b.sources, b.sourcesDirect = b.behindLink(tb, b.redis.URL, b.redis.Addr)+redisTimeouts, b.redis.URL+redisTimeouts
	if kind == "redis" {
		b.store, b.storeNodes = redisStore(b.sources), []*testserver.Server{b.redis}
	}
	return b
}

// behindLink changes a URL so that it reaches its addresses through one new link.
func (b *backend) behindLink(tb rig.TB, url string, addrs ...string) string {
	link := rig.NewLink(tb, addrs[0])
	b.links, b.addrs = append(b.links, link), append(b.addrs, link.Addr)
	changes := []string{addrs[0], link.Addr}
	for _, addr := range addrs[1:] {
		front := link.Extend(tb, addr)
		changes, b.addrs = append(changes, addr, front), append(b.addrs, front)
	}
	return strings.NewReplacer(changes...).Replace(url)
}
