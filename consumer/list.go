package consumer

import (
	"context"
	"strings"

	"github.com/redis/go-redis/v9"
)

// list is the transport for a list. lua/list.lua explains how it keeps its state.
type list struct {
	keyed
	remove *redis.Script
}

func newList(r *runner) *list {
	l := &list{keyed: newKeyed(r, heldKey, leasesKey)}
	l.remove = l.script("ack")
	l.decode = func(ref string, f fields, count int) *delivery {
		d := newDelivery(r.source, ref, openValue(f[0]), count)
		d.reader = "" // a list has one reader
		if d.id == "" {
			// The first ref outlives recovery, so a repeat has the same id.
			d.id = "msg_" + ref[strings.LastIndexByte(ref, '/')+1:]
		}
		return d
	}
	return l
}

func (l *list) open(context.Context) error { return nil }
func (l *list) close()                     {}

func (l *list) watch(ctx context.Context) {
	l.watchWith(ctx, func(ctx context.Context, conn *redis.Client, _ string) error {
		// Moving the last element onto the end that it came from changes nothing.
		return conn.BLMove(ctx, l.source.key, l.source.key, "RIGHT", "RIGHT", blockFor).Err()
	})
}

func (l *list) ack(ctx context.Context, ds []*delivery) error {
	return l.remove.Run(ctx, l.client, l.keys, appendRefs(l.args(len(ds)), ds)...).Err()
}

func (l *list) move(ctx context.Context, to Source, ds []*delivery) error {
	args := l.args(2 * len(ds))
	for _, d := range ds {
		args = append(args, &d.ref, &d.letter[0])
	}
	return l.runMove(ctx, to, ds, args)
}

// release frames a plain value that a handler has seen, so that it keeps its id.
func (l *list) release(ctx context.Context, keep, unfinished []*delivery) error {
	var framed []any
	for _, d := range unfinished {
		if (d.started || d.Recovered) && !d.own.has(idField) {
			framed = append(framed, d.ref, frame(d.with()))
		}
	}
	return l.releaseWith(ctx, keep, framed)
}
