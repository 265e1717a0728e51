package redisdlq

import (
	"context"
	"crypto/rand"
	"hash/crc32"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/redis/go-redis/v9"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/internal/errcode"
)

// formatVersion is that of the keys and entries which this package writes. It also
// reads format 1, and lua/register.lua marks such a store as this format.
const formatVersion = "2"

// The n of an id is its sink's number followed by three digits of sequence.
const (
	idsPerMS      = 1000
	lowestNumber  = 100_000
	highestNumber = 999_999
)

const sinkField = "sink:"

// registry is this process's copy of the hash that numbers the sinks. It forgets
// no sink, so that it can restore a hash that was deleted.
type registry struct {
	key string

	mu       sync.RWMutex
	identity string
	numbers  map[string]int64
	names    map[int64]string
}

func (r *registry) number(sink string) (int64, bool) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	number, known := r.numbers[sink]
	return number, known
}

func (r *registry) sinkOf(id dlq.ID) (string, bool) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	sink, known := r.names[id.N/idsPerMS]
	return sink, known
}

func (r *registry) sinks() []string {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return slices.Sorted(maps.Keys(r.numbers))
}

func (r *registry) learn(sink string, number int64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.numbers[sink], r.names[number] = number, sink
}

// identify returns the store's identity, given the one that Redis has, if any.
func (r *registry) identify(stored string) string {
	r.mu.Lock()
	defer r.mu.Unlock()
	if stored != "" {
		r.identity = stored
	} else if r.identity == "" {
		r.identity = rand.Text()
	}
	return r.identity
}

// loadRegistry updates the copy, and returns the hash as Redis has it.
func (s *Store) loadRegistry(ctx context.Context) (map[string]string, error) {
	key := s.registry.key
	read := redis.NewMapStringStringCmd(ctx, "hgetall", key)
	err := s.conn.await(ctx, func() error { return s.conn.client.Process(ctx, read) })
	if redis.HasErrorPrefix(err, "WRONGTYPE") || err == nil && len(read.Val()) > 0 && read.Val()["format"] == "" {
		return nil, errcode.ConfigInvalid.Errorf("the key %s is of the wrong type or belongs to another program; rename it, or choose another prefix", key)
	}
	if err != nil {
		return nil, err
	}
	fields := read.Val()
	if format := fields["format"]; format != "" && format != "1" && format != formatVersion {
		return nil, errcode.ConfigInvalid.Errorf("the store has format version %.20q, newer than this Parsec's %s; upgrade Parsec", format, formatVersion)
	}
	s.registry.identify(fields["identity"])
	for field, value := range fields {
		if sink, isSink := strings.CutPrefix(field, sinkField); isSink {
			if number, err := strconv.ParseInt(value, 10, 64); err == nil {
				s.registry.learn(sink, number)
			}
		}
	}
	return fields, nil
}

// register creates the registry if need be, and returns the number it has for a
// sink. The number comes from the name where possible, so that a registry made
// anew still leads from old ids to their sinks.
func (s *Store) register(ctx context.Context, sink string) (int64, error) {
	r := &s.registry
	number, known := r.number(sink)
	if !known {
		number = lowestNumber + int64(crc32.ChecksumIEEE([]byte(sink)))%(highestNumber-lowestNumber+1)
	}
	reply, err := s.conn.write(ctx, r.key, s.scripts.register.call(ctx, []string{r.key},
		formatVersion, r.identify(""), sink, number, lowestNumber, highestNumber))
	if err != nil || sink == "" {
		return 0, err
	}
	r.learn(sink, integer(reply))
	return integer(reply), nil
}

// lookUp asks whether the registry still has some sinks, and then for its identity. Read
// the answer with entryAt.
func (s *Store) lookUp(ctx context.Context, sinks ...string) *call {
	line := append(make([]any, 0, 3+len(sinks)), "hmget", &s.registry.key)
	for _, sink := range sinks {
		line = append(line, sinkField+sink)
	}
	return command(ctx, append(line, "identity")...)
}

// registryEntry is what the registry said of one sink.
type registryEntry struct {
	answered bool
	number   string
}

// entryAt returns a lookUp's answer for the sink at the given place.
func entryAt(lookUp *call, place int) registryEntry {
	if reply := list(lookUp.Val()); place < len(reply) {
		return registryEntry{true, text(reply[place])}
	}
	return registryEntry{}
}

// restore enters a sink that has records in a registry that has lost it. A
// registry that did not answer is taken to be whole.
func (s *Store) restore(ctx context.Context, sink string, entry registryEntry) error {
	if !entry.answered {
		return nil
	}
	stored, err := strconv.ParseInt(entry.number, 10, 64)
	if err != nil {
		_, err = s.register(ctx, sink)
	} else if number, _ := s.registry.number(sink); number != stored {
		s.registry.learn(sink, stored)
	}
	return err
}
