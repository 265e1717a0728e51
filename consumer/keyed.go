package consumer

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"
)

// The keys that a stream or list subscription keeps beside its source.
const (
	delayedKey   = "delayed"
	failingKey   = "failing"
	waitingKey   = "waiting"
	heldKey      = "held"
	leasesKey    = "leases"
	oversizedKey = "oversized"
)

const deletedWhilePending = "they were deleted from the stream while pending"

// errReplyLost means that a read may have taken messages, and nothing else is wrong.
var errReplyLost = errors.New("the reply to a read was lost")

// keyed is what the stream and list transports share. Their scripts take the
// same arguments and give the same replies; lua/worker.lua has the legend.
type keyed struct {
	*runner
	client  redis.UniversalClient
	keys    []string
	scripts struct{ take, abandoned, renew, retry, move, release *redis.Script }
	// decode makes a delivery of one message in a script's reply.
	decode   func(ref string, f fields, count int) *delivery
	sequence int64
	// retriesFirst matters to streams, whose pending retries do not queue with new entries.
	retriesFirst alternator
	// extraTime is added to the timeout of the next take.
	extraTime time.Duration
	// drained carries a cursor to watch from, when a read has emptied the source.
	drained chan string
}

func newKeyed(r *runner, own ...string) keyed {
	k := keyed{runner: r, client: r.consumer.client, keys: []string{r.source.key}, drained: make(chan string, 1)}
	for _, name := range append([]string{delayedKey, "turn:" + r.name}, own...) {
		k.keys = append(k.keys, r.source.own(name))
	}
	s := &k.scripts
	s.take, s.abandoned, s.renew = k.script("take"), k.script("abandoned"), k.script("renew")
	s.retry, s.move, s.release = k.script("retry"), k.script("dead_letter"), k.script("release")
	return k
}

func (k *keyed) script(name string) *redis.Script {
	form := string(k.source.form)
	return loadScript(form+"_"+name, "schedule", "worker", form)
}

// args starts a script's arguments, with room for n more.
func (k *keyed) args(n int) []any { return append(make([]any, 0, 2+n), k.name, k.source.group) }

func appendRefs(args []any, ds []*delivery) []any {
	for _, d := range ds {
		args = append(args, &d.ref)
	}
	return args
}

func (k *keyed) take(ctx context.Context, n int) (readResult, error) {
	began, client := time.Now(), allowing(ctx, k.client, k.source.key, k.extraTime)
	h, err := k.read(ctx, client, k.scripts.take, n, k.mode != Reclaim, k.retriesFirst.next())
	k.extraTime = 0
	if err != nil {
		k.extraTime = timeToReread(time.Since(began))
	}
	if k.extraTime > 0 && errors.Is(err, errReplyLost) {
		k.log.Warn("a read was too slow for the client; making it again with more time", "took", time.Since(began))
	}
	return h, err
}

func (k *keyed) abandoned(ctx context.Context, claim bool) (readResult, error) {
	return k.read(ctx, k.client, k.scripts.abandoned, k.minIdle.Milliseconds(), claim)
}

func (k *keyed) read(ctx context.Context, client redis.UniversalClient, script *redis.Script, args ...any) (readResult, error) {
	k.sequence++
	reply, err := script.Run(ctx, client, k.keys, append(append(k.args(4), k.sequence), args...)...).Slice()
	if redis.HasErrorPrefix(err, "REPEATED") {
		return readResult{}, errReplyLost
	} else if err != nil {
		return readResult{}, err
	}
	k.noteAnswer()
	number := func(i int) int64 { return as[int64](reply[i]) }
	h := readResult{more: number(0) == 1, due: time.Duration(number(1)) * time.Millisecond}
	k.countLost(number(2), deletedWhilePending)
	if cursor := as[string](reply[4]); cursor != "" {
		select {
		case <-k.drained: // an older cursor
		default:
		}
		k.drained <- cursor
	}
	firstFailed := toFields(as[[]any](reply[5]))
	for i := 6; i < len(reply); {
		f := toFields(reply[i+3:][:number(i+2)])
		d := k.decode(as[string](reply[i]), f, int(number(i+1)))
		d.deaths = int(number(3))
		d.Recovered = d.deaths > 0
		if at, ok := firstFailed.get(d.ref); ok {
			d.firstFailed = parseTime(at)
		}
		h.deliveries = append(h.deliveries, d)
		i += 3 + len(f)
	}
	return h, nil
}

// as reads a part of a reply whose type the command or script fixes.
func as[T any](part any) T {
	value, _ := part.(T)
	return value
}

func toFields(parts []any) fields {
	f := make(fields, len(parts))
	for i, part := range parts {
		f[i] = as[string](part)
	}
	return f
}

func (k *keyed) renew(ctx context.Context, ds []*delivery) error {
	taken, err := k.scripts.renew.Run(ctx, k.client, k.keys, appendRefs(k.args(len(ds)), ds)...).Int64Slice()
	if err != nil {
		return err
	}
	k.noteAnswer()
	for _, i := range taken {
		ds[i].taken.Store(true)
	}
	return nil
}

// retry stores a copy of each message, which a later take adds to the source.
func (k *keyed) retry(ctx context.Context, ds []*delivery) error {
	args := k.args(16 * len(ds))
	for _, d := range ds {
		args = d.copyFor(k.source.group).appendTo(append(args, d.ref, d.delay.Milliseconds()))
	}
	return k.scripts.retry.Run(ctx, k.clientFor(ctx, ds), k.keys, args...).Err()
}

// clientFor returns a client with time enough to write these messages.
func (k *keyed) clientFor(ctx context.Context, ds []*delivery) redis.UniversalClient {
	return allowing(ctx, k.client, k.source.key, timeToWrite(sizeOf(ds)))
}

// runMove runs the form's script for move.
func (k *keyed) runMove(ctx context.Context, to Source, ds []*delivery, args []any) error {
	if err := k.scripts.move.Run(ctx, k.clientFor(ctx, ds), append(k.keys[:len(k.keys):len(k.keys)], to.key), args...).Err(); err != nil {
		return fmt.Errorf("%s: %w", to, err)
	}
	return nil
}

// releaseWith is release, with more arguments for the form's script.
func (k *keyed) releaseWith(ctx context.Context, keep []*delivery, more []any) error {
	args := append(appendRefs(append(k.args(0), len(keep)), keep), more...)
	lost, err := k.scripts.release.Run(ctx, k.client, k.keys, args...).Int64()
	k.countLost(lost, deletedWhilePending)
	return err
}
