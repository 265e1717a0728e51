package redisdlq

import (
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/internal/errcode"
	"github.com/parsec/parsec/internal/redisreplica"
)

const (
	defaultPrefix      = "parsec:dlq"
	defaultWaitTimeout = 2 * time.Second
)

// Option configures a Store.
type Option func(*config)

type config struct {
	retention        dlq.Retention
	explicitCapacity bool
	prefix           string
	replicas         redisreplica.Policy
	allowEviction    bool
	mustExist        bool
}

// WithCapacity makes a sink's queue that holds n items refuse the next. The
// default is dlq.DefaultCapacity, and 0 lifts it. In a URL it is capacity=n.
func WithCapacity(n int64) Option {
	return func(c *config) { c.retention.Capacity, c.explicitCapacity = n, true }
}

// WithMaxLen trims each sink's queue to about its newest n items, with XADD
// MAXLEN ~ n. It lifts the default capacity, and is an error beside
// WithCapacity. In a URL it is max_len=n.
func WithMaxLen(n int64) Option {
	return func(c *config) { c.retention.MaxLen = n }
}

// WithMaxAge makes a dlq.Queue on the store delete items once they are d old. The
// default, 0, keeps them. In a URL it is max_age=30d.
func WithMaxAge(d time.Duration) Option {
	return func(c *config) { c.retention.MaxAge = d }
}

// WithPrefix puts each sink's stream at "<prefix>:<sink>". The default is
// "parsec:dlq", and a colon at the end makes no difference. A prefix with a hash
// tag keeps the whole store in one Cluster slot. In a URL it is prefix=text.
func WithPrefix(prefix string) Option {
	return func(c *config) { c.prefix = strings.TrimSuffix(prefix, ":") }
}

// WithReplicas makes a write fail unless n replicas confirm it within timeout,
// which must be below the client's read timeout. Such a write may still have
// taken effect. With n = 0 no write waits. Without this option a write waits up
// to two seconds for the replicas that are connected to its master, and 4 or 15
// seconds for each that leaves it. In a URL it is wait_replicas=n and wait_timeout=duration.
func WithReplicas(n int, timeout time.Duration) Option {
	return func(c *config) { c.replicas = redisreplica.Policy{Count: n, Fixed: true, Timeout: timeout} }
}

// AllowEviction accepts a server whose maxmemory-policy may delete whole queues.
// In a URL it is allow_eviction=true.
func AllowEviction() Option {
	return func(c *config) { c.allowEviction = true }
}

// MustExist makes opening fail, and create nothing, if there is no store under
// the prefix yet. The error matches dlq.ErrConfigInvalid and fs.ErrNotExist.
// Stat then warns of a server that takes no writes, where it would otherwise fail.
func MustExist() Option {
	return func(c *config) { c.mustExist = true }
}

func newConfig(opts []Option) (config, error) {
	c := config{prefix: defaultPrefix, replicas: redisreplica.Policy{Timeout: defaultWaitTimeout}}
	for _, opt := range opts {
		opt(&c)
	}
	if !c.explicitCapacity && c.retention.MaxLen == 0 {
		c.retention.Capacity = dlq.DefaultCapacity
	}
	switch {
	case c.prefix == "":
		return c, errcode.ConfigInvalid.Errorf("the key prefix is empty; leave it out to get %s", defaultPrefix)
	case strings.ContainsAny(c.prefix, "{}") && !hasHashTag(c.prefix):
		return c, errcode.ConfigInvalid.Errorf("the key prefix %q has braces that are not a hash tag; write one such as {shop}:dlq, or none", c.prefix)
	case c.replicas.Count < 0 || (c.replicas.Count > 0 || !c.replicas.Fixed) && c.replicas.Timeout < time.Millisecond:
		return c, errcode.ConfigInvalid.Errorf("wait_replicas is %d and wait_timeout is %s; give 0 or more replicas and 1ms or more", c.replicas.Count, c.replicas.Timeout)
	}
	return c, c.retention.Validate()
}

// urlOptions reads the options of a URL that are not about the connection.
func urlOptions(query url.Values) ([]Option, error) {
	retention, err := dlq.RetentionFromURL(query)
	if err != nil {
		return nil, err
	}
	c := config{retention: retention, explicitCapacity: retention.Capacity > 0, prefix: defaultPrefix, replicas: redisreplica.Policy{Timeout: defaultWaitTimeout}}
	for _, name := range slices.Sorted(maps.Keys(query)) {
		value, want := strings.Trim(query.Get(name), "\r\n"), "text"
		switch name {
		case "prefix":
			WithPrefix(value)(&c)
		case "wait_replicas":
			want = "a whole number"
			c.replicas.Fixed = true
			c.replicas.Count, err = strconv.Atoi(value)
		case "wait_timeout":
			want = "a duration such as 2s"
			c.replicas.Timeout, err = time.ParseDuration(value)
		case "allow_eviction":
			want = "true or false"
			c.allowEviction, err = strconv.ParseBool(value)
		default:
			return nil, errcode.ConfigInvalid.Errorf("a Redis store has no option %.64q; it takes prefix, capacity, max_len, max_age, wait_replicas, "+
				"wait_timeout, allow_eviction, and the connection options in docs/store-redis.md", name)
		}
		if err != nil || len(query[name]) > 1 {
			return nil, errcode.ConfigInvalid.Errorf("store option %s must be given once, as %s", name, want)
		}
	}
	return []Option{func(to *config) { *to = c }}, nil
}
