package redisdlq

import (
	"context"
	_ "embed"

	"github.com/redis/go-redis/v9"
)

var (
	//go:embed lua/keys.lua
	keysLua string
	//go:embed lua/common.lua
	commonLua string
	//go:embed lua/lineage.lua
	lineageLua string
	//go:embed lua/bookkeeping.lua
	bookkeepingLua string
	//go:embed lua/add.lua
	addLua string
	//go:embed lua/get.lua
	getLua string
	//go:embed lua/small.lua
	smallLua string
	//go:embed lua/plan.lua
	planLua string
	//go:embed lua/lease.lua
	leaseLua string
	//go:embed lua/next.lua
	nextLua string
	//go:embed lua/settle.lua
	settleLua string
	//go:embed lua/remove.lua
	removeLua string
	//go:embed lua/stat.lua
	statLua string
	//go:embed lua/register.lua
	registerLua string
	//go:embed lua/permit.lua
	permitLua string
)

// A script's first line tells Redis whether to run it when out of memory.
// A script with no such line runs anywhere, and only its writes are refused.
const (
	reads        = "#!lua flags=no-writes\n"
	writes       = "#!lua\n"
	writesAlways = "#!lua flags=allow-oom\n"
)

type script struct{ source, hash string }

func build(source string) *script { return &script{source, redis.NewScript(source).Hash()} }

type scripts struct {
	addPlain, add, addAlways, get, small, plan, lease, next, settle, remove, stat, register, permit, writable *script
}

func newScripts() scripts {
	common := keysLua + commonLua
	library := common + lineageLua
	return scripts{
		// Redis defines a script's functions anew on each call, which a lone writer would notice.
		addPlain:  build(writes + keysLua + addLua),
		add:       build(writes + library + bookkeepingLua + addLua),
		addAlways: build(writesAlways + library + bookkeepingLua + addLua),
		get:       build(reads + library + getLua),
		small:     build(reads + keysLua + smallLua),
		plan:      build(reads + common + smallLua + planLua),
		lease:     build(writesAlways + library + leaseLua),
		next:      build(writesAlways + library + nextLua),
		settle:    build(writesAlways + library + settleLua),
		remove:    build(writesAlways + library + removeLua),
		stat:      build(common + statLua),
		register:  build(writesAlways + registerLua),
		permit:    build(reads + permitLua),
		// Redis refuses this whenever it would refuse any write, but for want of memory.
		writable: build(writesAlways + "return 0"),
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
