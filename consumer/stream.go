package consumer

import (
	"context"
	"fmt"
	"strings"

	"github.com/redis/go-redis/v9"
)

// stream is the transport for a consumer group. lua/stream.lua explains how it keeps its state.
type stream struct {
	keyed
	wait *redis.Script
}

func newStream(r *runner) *stream {
	r.readers = []string{r.source.group}
	s := &stream{keyed: newKeyed(r, waitingKey, failingKey)}
	s.wait = s.script("wait")
	s.decode = func(ref string, f fields, count int) *delivery {
		d := newDelivery(r.source, ref, openEntry(f), count)
		if d.id == "" {
			d.id = r.source.key + ":" + ref
		}
		if r.relay && d.added.IsZero() {
			ms, _, _ := strings.Cut(ref, "-")
			d.added = parseTime(ms)
		}
		return d
	}
	return s
}

func (s *stream) open(ctx context.Context) error {
	// Asking first lets a worker start on a Redis that is out of memory.
	if _, group, err := describeStream(ctx, s.client, s.source); err != nil || group != nil {
		return err
	}
	if s.start == FromNew {
		return s.createGroup(ctx, "$")
	}
	return s.createGroup(ctx, "0")
}

func (s *stream) createGroup(ctx context.Context, after string) error {
	err := s.client.XGroupCreateMkStream(ctx, s.source.key, s.source.group, after).Err()
	if err != nil && !redis.HasErrorPrefix(err, "BUSYGROUP") {
		return fmt.Errorf("create the group: %w", err)
	}
	return nil
}

func (s *stream) close() {}

func (s *stream) take(ctx context.Context, n int) (readResult, error) {
	h, err := s.keyed.take(ctx, n)
	if redis.HasErrorPrefix(err, "NOGROUP") {
		if err := s.createGroup(ctx, "0"); err != nil {
			return h, err
		}
		s.log.Warn("the stream or its group had vanished; made the group again, at the stream's beginning")
		return s.keyed.take(ctx, n)
	}
	return h, err
}

func (s *stream) watch(ctx context.Context) {
	s.watchWith(ctx, func(ctx context.Context, conn *redis.Client, cursor string) error {
		return conn.XRead(ctx, &redis.XReadArgs{Streams: []string{s.source.key, cursor}, Count: 1, Block: blockFor}).Err()
	})
}

func (s *stream) ack(ctx context.Context, ds []*delivery) error {
	args := append(make([]any, 0, 3+len(ds)), "xack", s.source.key, s.source.group)
	return s.client.Do(ctx, appendRefs(args, ds)...).Err()
}

// retry leaves entries pending unless they travel as copies. Without a cap, or
// when put off, they never do: endless copies would grow the stream without bound.
func (s *stream) retry(ctx context.Context, ds []*delivery) error {
	var copies, pending []*delivery
	for _, d := range ds {
		if s.claims() || s.maxAttempts == 0 || d.putOff {
			pending = append(pending, d)
		} else {
			copies = append(copies, d)
		}
	}
	if len(copies) > 0 {
		if err := s.keyed.retry(ctx, copies); err != nil {
			return err
		}
	}
	if len(pending) == 0 {
		return nil
	}
	args := s.args(5 * len(pending))
	for _, d := range pending {
		args = append(args, d.ref, d.delay.Milliseconds(), d.count, d.charged(d.count), formatTime(d.firstFailed))
	}
	lost, err := s.wait.Run(ctx, s.client, s.keys, args...).Int64()
	s.countLost(lost, deletedWhilePending)
	return err
}

// move sends each letter without the end that it shares with the one before:
// in an outage, that is all the added headers.
func (s *stream) move(ctx context.Context, to Source, ds []*delivery) error {
	args := s.args(8 * len(ds))
	var before fields
	for _, d := range ds {
		n := len(d.letter)
		for len(before) == len(d.letter) && n > 0 && before[n-1] == d.letter[n-1] {
			n--
		}
		args, before = d.letter[:n].appendTo(append(args, &d.ref, len(d.letter))), d.letter
	}
	return s.runMove(ctx, to, ds, args)
}

func (s *stream) release(ctx context.Context, keep, unfinished []*delivery) error {
	return s.releaseWith(ctx, keep, appendRefs(nil, unfinished))
}

// describeStream returns a stream's length and the source's group, which is nil if there is none.
func describeStream(ctx context.Context, client redis.UniversalClient, source Source) (int64, *redis.XInfoGroup, error) {
	groups, err := client.XInfoGroups(ctx, source.key).Result()
	if redis.HasErrorPrefix(err, "no such key") {
		return 0, nil, nil
	} else if err != nil {
		return 0, nil, err
	}
	length, err := client.XLen(ctx, source.key).Result()
	for i := range groups {
		if groups[i].Name == source.group {
			return length, &groups[i], err
		}
	}
	return length, nil, err
}
