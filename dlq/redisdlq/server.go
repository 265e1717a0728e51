package redisdlq

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/redis/go-redis/v9"

	"github.com/parsec/parsec/internal/errcode"
	"github.com/parsec/parsec/internal/redisreplica"
)

// server holds one master's INFO fields, or as many as it will tell.
type server redisreplica.Info

// inspect asks every master about itself.
func (c *conn) inspect(ctx context.Context) ([]server, error) {
	var mu sync.Mutex
	var servers []server
	ask := func(ctx context.Context, client redis.UniversalClient) error {
		found, err := inspect(ctx, client)
		mu.Lock()
		defer mu.Unlock()
		servers = append(servers, found)
		return err
	}
	err := c.await(ctx, func() error {
		if c.cluster == nil {
			return ask(ctx, c.client)
		}
		return c.cluster.ForEachMaster(ctx, func(ctx context.Context, master *redis.Client) error { return ask(ctx, master) })
	})
	if err != nil {
		return nil, err
	}
	return servers, nil
}

func inspect(ctx context.Context, client redis.UniversalClient) (server, error) {
	info, err := client.Info(ctx).Result()
	if err != nil && !redisreplica.InfoRefused(err) {
		return nil, err
	}
	found := server(redisreplica.ParseInfo(info))
	if found["maxmemory_policy"] == "" {
		// A server that refuses this too has an empty answer.
		found["maxmemory_policy"] = client.ConfigGet(ctx, "maxmemory-policy").Val()["maxmemory-policy"]
	}
	if found["aof_enabled"] == "" && client.ConfigGet(ctx, "appendonly").Val()["appendonly"] == "no" {
		found["aof_enabled"] = "0"
	}
	return found, nil
}

// evicts leaves out the volatile policies, since no key of a store has an expiry.
func (s server) evicts() bool {
	return strings.HasPrefix(s["maxmemory_policy"], "allkeys")
}

// check returns the reason, if any, not to keep a store on the server.
func (s server) check(clusterClient, allowEviction bool) error {
	first, _, _ := strings.Cut(s["redis_version"], ".")
	major, err := strconv.Atoi(first)
	switch {
	case redisreplica.Info(s).IsSentinel():
		return errcode.ConfigInvalid.Errorf("the server is a Sentinel; use redis+sentinel://host:port/master, or a failover client")
	case err == nil && major < 7:
		return errcode.ConfigInvalid.Errorf("the server is Redis %s; Parsec needs 7.0 or later", s["redis_version"])
	case s["cluster_enabled"] == "1" && !clusterClient:
		return errcode.ConfigInvalid.Errorf("the server is part of a Cluster; use redis+cluster://, or a cluster client")
	case s["role"] == "slave" && !clusterClient:
		return errcode.Unavailable.Errorf("the server is a replica; connect to its master")
	case s.evicts() && !allowEviction:
		return errcode.ConfigInvalid.Errorf("maxmemory-policy is %s, which may delete whole queues; set it to noeviction, or accept the risk with allow_eviction=true", s["maxmemory_policy"])
	}
	return nil
}

// warnings asks the masters for the risks to what is stored there. It fails, with
// the cause, if the one that has key takes no writes. With MustExist that is only
// a warning, so that an operator's tool can still save what is there.
func (h *handle) warnings(ctx context.Context, key string) (found []string, err error) {
	if _, err := h.conn.do(ctx, build(mayWrite).call(ctx, []string{key})); err != nil {
		if _, refused := errors.AsType[redis.Error](err); !refused {
			return nil, err
		}
		err = fmt.Errorf("the store cannot be written: %w", err)
		if !h.config.mustExist {
			return nil, err
		}
		found = append(found, err.Error())
	}
	servers, err := h.conn.inspect(ctx)
	return append(found, risks(servers, h.config.replicas.Fixed)...), err
}

func risks(servers []server, fixedReplicas bool) []string {
	var found []string
	for _, s := range servers {
		if s["aof_enabled"] == "0" {
			found = append(found, "Redis has no append-only file, so a restart loses the items added since its last snapshot; set appendonly yes")
		}
		if s["role"] == "" && s["maxmemory_policy"] != "" && !fixedReplicas {
			found = append(found, "Redis refuses INFO, so writes cannot wait for its replicas by themselves; allow INFO, or set wait_replicas")
		}
		if s.evicts() {
			found = append(found, fmt.Sprintf("Redis's maxmemory-policy is %s, which may delete whole queues; set it to noeviction", s["maxmemory_policy"]))
		}
		if s["maxmemory_policy"] == "" {
			found = append(found, "Redis hides its settings; make sure that it has an append-only file and does not evict keys, and set wait_replicas if it has replicas")
		}
	}
	slices.Sort(found)
	return slices.Compact(found)
}
