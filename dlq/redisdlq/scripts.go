package redisdlq

import (
	"context"
	"embed"
	"strings"

	"github.com/redis/go-redis/v9"
)

//go:embed lua
var luaFiles embed.FS

// join returns the text of some files in lua, named without ".lua" and apart by spaces.
func join(names string) string {
	var source []byte
	for name := range strings.FieldsSeq(names) {
		part, err := luaFiles.ReadFile("lua/" + name + ".lua")
		if err != nil {
			panic(err) // the names are constants
		}
		source = append(source, part...)
	}
	return string(source)
}

// The commands that the scripts run, for checkPermissions.
const (
	sharedCommands = "EXISTS k,HDEL k f,HGET k f,HINCRBY k f 1,HMGET k f,HSET k f v,TIME,UNLINK k,ZADD k 0 m," +
		"ZRANGEBYLEX k - +,ZRANGEBYSCORE k 0 0,ZREM k m,ZREVRANGEBYLEX k + -,ZSCORE k m,"
	storeCommands = sharedCommands + "HGETALL k,HSETNX k f v,TYPE k,XADD k * f v,XDEL k 1,XINFO STREAM k,XLEN k," +
		"XRANGE k - +,XREVRANGE k + -,ZMSCORE k m,ZREMRANGEBYLEX k - +"
	outboxCommands = sharedCommands + "HLEN k,HSCAN k 0,ZCARD k,ZLEXCOUNT k - +,ZSCAN k 0"
)

// A script's first line tells Redis whether to run it when out of memory.
// A script with no such line runs anywhere, and only its writes are refused.
const (
	reads        = "#!lua flags=no-writes\n"
	writes       = "#!lua\n"
	writesAlways = "#!lua flags=allow-oom\n"
)

// mayWrite writes nothing, but Redis refuses it whenever it would refuse a write
// for another reason than memory.
const mayWrite = writesAlways + "return 0"

type script struct{ source, hash string }

func build(source string) *script { return &script{source, redis.NewScript(source).Hash()} }

type scripts struct {
	addPlain, add, addAlways, get, small, plan, lease, settle, remove, stat, register, format1Due *script
}

func newScripts() scripts {
	common := join("keys bulk common")
	library := common + join("lineage")
	return scripts{
		// Redis defines a script's functions anew on each call, which a lone writer would notice.
		addPlain:   build(writes + join("plain add")),
		add:        build(writes + library + join("bookkeeping add")),
		addAlways:  build(writesAlways + library + join("bookkeeping add")),
		get:        build(reads + library + join("get")),
		small:      build(reads + join("keys small")),
		plan:       build(reads + common + join("small plan")),
		lease:      build(writesAlways + library + join("lease")),
		settle:     build(writesAlways + library + join("settle")),
		remove:     build(writesAlways + library + join("remove")),
		stat:       build(common + join("stat")),
		register:   build(writesAlways + join("register")),
		format1Due: build(reads + common + join("format1due")),
	}
}

type outboxScripts struct {
	check, rebuild, put, putAlways, settle, settleAlways, sync, read, readAndWait, scan, lanes, history, addUniques, readUniques, stat *script
}

func newOutboxScripts() outboxScripts {
	common := join("bulk outbox/common")
	checked := common + join("outbox/check")
	rows := checked + join("outbox/header")
	put := rows + join("outbox/index outbox/sweep outbox/put")
	settle := rows + join("outbox/index outbox/receipts outbox/settle")
	return outboxScripts{
		check:        build(reads + checked + "return 0"),
		rebuild:      build(writesAlways + common + join("outbox/header outbox/index outbox/sweep outbox/rebuild")),
		put:          build(writes + put),
		putAlways:    build(writesAlways + put),
		settle:       build(writes + settle),
		settleAlways: build(writesAlways + settle),
		sync:         build(writesAlways + checked + join("outbox/sweep outbox/sync")),
		read:         build(reads + rows + join("outbox/read")),
		readAndWait:  build(writesAlways + rows + join("outbox/touch outbox/read")),
		scan:         build(reads + rows + join("outbox/scan")),
		lanes:        build(reads + rows + join("outbox/lanes")),
		addUniques:   build(writes + checked + join("outbox/uniques_add")),
		readUniques:  build(reads + checked + join("outbox/uniques_read")),
		history:      build(reads + checked + join("outbox/history")),
		stat:         build(reads + rows + join("outbox/stat")),
	}
}

// call is a command and, once it has been sent, its reply.
type call struct {
	*redis.Cmd
	script *script // nil for a plain command
	// once is set on a write whose reply would be wrong if it ran a second time.
	once bool
}

// NoRetry keeps go-redis from sending the call again after a lost reply.
func (c *call) NoRetry() bool { return c.once }

func command(ctx context.Context, args ...any) *call {
	return &call{Cmd: redis.NewCmd(ctx, args...)}
}

func (s *script) call(ctx context.Context, keys []string, args ...any) *call {
	return s.callWith(ctx, append(s.head(keys, len(args)), args...))
}

// head starts a command line for callWith, with room for the script's arguments.
func (s *script) head(keys []string, room int) []any {
	line := append(make([]any, 0, 3+len(keys)+room), "evalsha", &s.hash, len(keys))
	for _, key := range keys {
		line = append(line, key)
	}
	return line
}

func (s *script) callWith(ctx context.Context, line []any) *call {
	return &call{Cmd: redis.NewCmd(ctx, line...), script: s}
}

// spellOut replaces a call of a script that the server does not know with one
// that carries its source. It reports whether it did.
func (c *call) spellOut(ctx context.Context) bool {
	if c.Err() == nil || !redis.HasErrorPrefix(c.Err(), "NOSCRIPT") {
		return false
	}
	c.Cmd = redis.NewCmd(ctx, append([]any{"eval", c.script.source}, c.Args()[2:]...)...)
	return true
}
