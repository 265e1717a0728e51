package main

import (
	"context"
	"fmt"

	"github.com/redis/go-redis/v9"

	"github.com/parsec/parsec/dlq/redisdlq"
	"github.com/parsec/parsec/test/testserver"
)

const redisDatabases = 16

func startRedis(s *scope) backend { return redisAt(testserver.OwnRedis(s).URL) }

// redisAt makes each place one of the server's numbered databases.
func redisAt(server string) backend {
	inUse := 0
	return func(s *scope) place {
		if inUse == redisDatabases {
			failf("all %d Redis databases are in use", redisDatabases)
		}
		url := fmt.Sprintf("%s/%d", server, inUse)
		inUse++
		p := redisPlace{s.ctx, url, dialRedis(s, url, 1)}
		s.Cleanup(func() {
			inUse--
			p.client.FlushDB(context.WithoutCancel(s.ctx))
		})
		expect("keys left by an earlier run", must(p.client.DBSize(s.ctx).Result()), 0)
		return p
	}
}

// dialRedis returns a client whose connections are already open.
func dialRedis(s *scope, url string, connections int) *redis.Client {
	opts := must(redis.ParseURL(url))
	opts.PoolSize, opts.ReadTimeout = connections, patience
	client := own(s, redis.NewClient(opts))
	held := make([]*redis.Conn, connections)
	for i := range held {
		held[i] = client.Conn()
		check(held[i].Ping(s.ctx).Err())
	}
	for _, conn := range held {
		check(conn.Close())
	}
	return client
}

type redisPlace struct {
	ctx     context.Context
	address string
	client  *redis.Client
}

func (p redisPlace) url() string { return p.address }
func (p redisPlace) analyze()    {}

func (p redisPlace) open(s *scope) stores {
	return withOutbox(s, must(redisdlq.OpenURL(s.ctx, p.address)))
}

func (p redisPlace) bytes() (n int64) {
	for _, key := range must(p.client.Keys(p.ctx, "*").Result()) {
		n += must(p.client.MemoryUsage(p.ctx, key, 0).Result())
	}
	return n
}

func (p redisPlace) plain(s *scope, goroutines int) plain {
	return plainStream{s.ctx, dialRedis(s, p.address, goroutines)}
}

// plainStream keeps each body in the one field of a stream entry.
type plainStream struct {
	ctx    context.Context
	client *redis.Client
}

func (p plainStream) write(bodies [][]byte) {
	if len(bodies) == 1 {
		check(p.client.Do(p.ctx, "XADD", topic, "*", "body", bodies[0]).Err())
		return
	}
	pipe := p.client.Pipeline()
	for _, body := range bodies {
		pipe.Do(p.ctx, "XADD", topic, "*", "body", body)
	}
	must(pipe.Exec(p.ctx))
}

func (p plainStream) count() int { return int(must(p.client.XLen(p.ctx, topic).Result())) }

func (p plainStream) newest(n int, each func([]byte)) {
	visit(must(p.client.XRevRangeN(p.ctx, topic, "+", "-", int64(n)).Result()), each)
}

func (p plainStream) take(n int, each func([]byte)) int {
	ids := visit(must(p.client.XRangeN(p.ctx, topic, "-", "+", int64(n)).Result()), each)
	if len(ids) > 0 {
		check(p.client.XDel(p.ctx, topic, ids...).Err())
	}
	return len(ids)
}

// visit hands over the entries' bodies, and returns their ids.
func visit(entries []redis.XMessage, each func([]byte)) []string {
	ids := make([]string, len(entries))
	for i, entry := range entries {
		ids[i] = entry.ID
		each([]byte(entry.Values["body"].(string)))
	}
	return ids
}

// unacknowledged counts the entries that the group has read and not settled.
func unacknowledged(s *scope, client *redis.Client) int64 {
	return must(client.XPending(s.ctx, topic, group).Result()).Count
}
