package config

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"maps"
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"
	"go.yaml.in/yaml/v3"

	"github.com/parsec/parsec"
	"github.com/parsec/parsec/consumer"
	"github.com/parsec/parsec/internal/attempt"
	"github.com/parsec/parsec/internal/errcode"
	"github.com/parsec/parsec/internal/redisurl"
	"github.com/parsec/parsec/retrier"
)

// relayConfig is an entry of consumers.
type relayConfig struct {
	consumer.RelayConfig
	at       value
	sinkName string
	url      string
	redis    *redisurl.Config
	replicas replicaWait
}

// replicaWait is wait_replicas and wait_timeout. Without them a write waits for the connected replicas.
type replicaWait struct {
	set     bool
	count   int
	timeout time.Duration
}

func parseReplicaCount(text string) (int, bool) {
	n, err := strconv.Atoi(text)
	return n, err == nil && n >= 0 && n <= 1000
}

const wantReplicaCount = "a whole number from 0 to 1000"

func (r *relayConfig) readReplicaCount(v value) error {
	r.replicas.set = true
	return parsed(&r.replicas.count, wantReplicaCount, parseReplicaCount)(v)
}

// takeReplicaOptions accepts wait_replicas and wait_timeout in the URL too, as a store's URL has them.
func (r *relayConfig) takeReplicaOptions(v value) (err error) {
	options := r.redis.Extra
	var ok bool
	if options.Has("wait_replicas") {
		if r.replicas.set {
			return v.errorf("wait_replicas is set both here and in the URL; keep one")
		}
		r.replicas.set = true
		if r.replicas.count, ok = parseReplicaCount(options.Get("wait_replicas")); !ok {
			return v.errorf("the URL's wait_replicas must be %s", wantReplicaCount)
		}
	}
	if options.Has("wait_timeout") {
		if r.replicas.timeout != 0 {
			return v.errorf("wait_timeout is set both here and in the URL; keep one")
		}
		if r.replicas.timeout, err = time.ParseDuration(options.Get("wait_timeout")); err != nil || r.replicas.timeout <= 0 {
			return v.errorf("the URL's wait_timeout must be a duration such as 2s")
		}
	}
	options.Del("wait_replicas")
	options.Del("wait_timeout")
	if len(options) > 0 {
		return v.errorf("a consumer's URL takes only connection options, wait_replicas and wait_timeout, and %.32q is not one", slices.Sorted(maps.Keys(options))[0])
	}
	if r.replicas.timeout != 0 && r.replicas.count == 0 {
		return v.errorf("wait_timeout needs wait_replicas of 1 or more")
	}
	return nil
}

func (r *relayConfig) options() []consumer.Option {
	if !r.replicas.set {
		return nil
	}
	return []consumer.Option{consumer.WithReplicas(r.replicas.count, r.replicas.timeout)}
}

func (c *Config) readRelays(v value) error {
	return each(func(v value) error {
		r := &relayConfig{at: v}
		if err := r.read(v); err != nil {
			return err
		}
		for _, other := range c.relays {
			if other.url == r.url && other.replicas != r.replicas {
				return v.errorf("the consumer on line %d has the same redis, so it must have the same wait_replicas and wait_timeout", other.at.line)
			}
		}
		c.relays = append(c.relays, r)
		return nil
	})(v)
}

func (r *relayConfig) read(v value) error {
	var stream, group, list, channel string
	err := v.fields(fields{
		"redis":           r.readRedis,
		"stream":          text(&stream),
		"group":           text(&group),
		"list":            text(&list),
		"channel":         text(&channel),
		"sink":            text(&r.sinkName),
		"start":           choice(&r.Start, "beginning", "new"),
		"mode":            choice(&r.Mode, "claiming", "copy", "reclaim"),
		"max_attempts":    count(&r.MaxAttempts, math.MaxInt32),
		"min_idle":        duration(&r.MinIdle),
		"backoff":         r.readBackoff,
		"dead_letter":     text(&r.DeadLetter),
		"raw_dead_letter": boolean(&r.RawDeadLetter),
		"drop":            boolean(&r.Drop),
		"concurrency":     count(&r.Concurrency, 1000),
		"batch_size":      count(&r.BatchSize, 1000),
		"wait_replicas":   r.readReplicaCount,
		"wait_timeout":    duration(&r.replicas.timeout),
	}, "redis", "sink")
	switch {
	case err != nil:
		return err
	case len(slices.DeleteFunc([]string{stream, list, channel}, func(s string) bool { return s == "" })) != 1:
		return v.errorf("set exactly one of stream, list and channel")
	case (stream == "") != (group == ""):
		return v.errorf("a stream needs a group, and only a stream has one")
	case stream != "":
		r.Source = consumer.Stream(stream, group)
	case list != "":
		r.Source = consumer.List(list)
	default:
		r.Source = consumer.Channel(channel)
	}
	return r.takeReplicaOptions(v)
}

func (r *relayConfig) readRedis(v value) (err error) {
	if err := text(&r.url)(v); err != nil {
		return err
	}
	if r.redis, err = redisurl.Parse(ResolveURL(v.doc.dir, r.url)); err != nil {
		return v.errorf("%w", err)
	}
	return nil
}

// readBackoff takes a policy, or its base_backoff alone.
func (r *relayConfig) readBackoff(v value) error {
	r.Backoff = &retrier.Config{}
	if v.node.Kind == yaml.MappingNode {
		return v.fields(backoffFields(r.Backoff))
	}
	return duration(&r.Backoff.BaseBackoff)(v)
}

// DeadLetterKey is a key in one Redis that holds dead letters.
type DeadLetterKey struct {
	Key     string
	Redis   *redisurl.Config
	Options []consumer.Option
	// Configured is set if one of the file's consumers writes to it.
	Configured bool
}

// DeadLetterKey finds the key that name stands for: a consumer's dead_letter, or
// that of the consumer with this name in status. If all the consumers use one
// Redis, any other name is a key there.
func (c *Config) DeadLetterKey(name string) (DeadLetterKey, error) {
	var found []*relayConfig
	servers := map[string]bool{}
	for _, r := range c.relays {
		servers[r.redis.String()] = true
		if r.DeadLetter == name || r.Source.String() == name {
			found = append(found, r)
		}
	}
	invalid := errcode.InvalidArgument.Errorf
	if len(found) == 0 {
		if len(servers) != 1 {
			return DeadLetterKey{}, invalid("no consumer in the config has the dead_letter %.100q; give its config file in --config, or its Redis in --redis", name)
		}
		return DeadLetterKey{Key: name, Redis: c.relays[0].redis, Options: c.relays[0].options()}, nil
	}
	r := found[0]
	differs := func(other *relayConfig) bool {
		return other.DeadLetter != r.DeadLetter || other.redis.String() != r.redis.String()
	}
	switch {
	case slices.ContainsFunc(found, differs):
		return DeadLetterKey{}, invalid("%.100q stands for several dead-letter keys; give the key, and its Redis in --redis", name)
	case r.DeadLetter == "":
		return DeadLetterKey{}, invalid("the consumer %s has no dead_letter; for what it parked, run parsec dlq replay --sink %s", r.Source, r.sinkName)
	case r.Source.Form() == "channel":
		return DeadLetterKey{}, invalid("%q is a channel, which keeps no dead letters", r.DeadLetter)
	}
	return DeadLetterKey{Key: r.DeadLetter, Redis: r.redis, Options: r.options(), Configured: true}, nil
}

// Relay is one of the file's consumers.
type Relay struct {
	*consumer.Subscription
	Source consumer.Source
}

// Relays are the file's consumers, one consumer.Consumer for each Redis.
type Relays struct {
	// Subscriptions are in the order of the file.
	Subscriptions []Relay

	consumers map[string]*consumer.Consumer
	started   []*consumer.Consumer
	clients   []redis.UniversalClient
}

// Relays checks the file's consumers against their servers, and starts none.
// They send through p, which must come from this Config's Options.
func (c *Config) Relays(ctx context.Context, p *parsec.Parsec, logger *slog.Logger) (*Relays, error) {
	relays := &Relays{consumers: map[string]*consumer.Consumer{}}
	for _, r := range c.relays {
		if err := relays.add(ctx, c, r, p, logger); err != nil {
			relays.Close()
			return nil, err
		}
	}
	return relays, nil
}

// CheckRelays is the part of Relays that needs no server.
func (c *Config) CheckRelays(p *parsec.Parsec) error {
	relays := &Relays{consumers: map[string]*consumer.Consumer{}}
	defer relays.Close()
	// A consumer checks its settings before it asks Redis, which an ended context then keeps it from.
	offline, cancel := context.WithCancel(context.Background())
	cancel()
	for _, r := range c.relays {
		if err := relays.add(offline, c, r, p, slog.New(slog.DiscardHandler)); err != nil && !errors.Is(err, context.Canceled) {
			return err
		}
	}
	return nil
}

func (rs *Relays) add(ctx context.Context, c *Config, r *relayConfig, p *parsec.Parsec, logger *slog.Logger) error {
	target, err := p.Sink(r.sinkName)
	if err != nil {
		return r.at.errorf("%w", err)
	}
	// The relay takes its default backoff from the Retrier, and calls only the sink inside.
	cfg := r.RelayConfig
	if cfg.Sink, err = retrier.New(target, c.retryOf(r.sinkName)); err != nil {
		return r.at.errorf("%w", err)
	}
	cfg.Queue = p.DLQ()
	if rs.consumers[r.url] == nil {
		opts := append(r.options(), consumer.WithLogger(logger))
		client := r.redis.Client()
		rs.clients, rs.consumers[r.url] = append(rs.clients, client), consumer.New(client, opts...)
	}
	rs.Subscriptions = append(rs.Subscriptions, Relay{rs.consumers[r.url].Relay(cfg), r.Source})
	// A check after each one finds the line that is at fault.
	if err := rs.consumers[r.url].Check(ctx); err != nil {
		return cmp.Or(errcode.Of(err), errcode.Unavailable).Errorf("%w", r.at.errorf("%w", err))
	}
	return nil
}

// retryOf returns what the file says of a sink's retry policy.
func (c *Config) retryOf(sinkName string) retrier.Config {
	return retrier.Config(attempt.Policy(c.sink(sinkName).retry).Or(attempt.Policy(c.retry)))
}

// Start runs the relays until ctx ends.
func (rs *Relays) Start(ctx context.Context) error {
	for _, c := range rs.consumers {
		if err := c.Start(ctx); err != nil {
			return err
		}
		rs.started = append(rs.started, c)
	}
	return nil
}

// Close waits for the relays, whose context must have ended, and disconnects.
func (rs *Relays) Close() {
	for _, c := range rs.started {
		c.Wait()
	}
	for _, client := range rs.clients {
		_ = client.Close()
	}
}
