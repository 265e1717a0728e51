package consumer

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/parsec/parsec/internal/errcode"
	"github.com/parsec/parsec/internal/redisurl"
)

// Requeued is what Requeue did.
type Requeued struct {
	// Requeued counts the entries that went back to their source.
	Requeued int64 `json:"requeued"`
	// Left are the entries that stay on the dead-letter key.
	Left []LeftEntry `json:"left"`
}

// LeftEntry is a dead letter that Requeue could not return.
type LeftEntry struct {
	// Entry is a stream entry's id, or a list value's index as LINDEX takes it, from -1.
	Entry     string `json:"entry"`
	MessageID string `json:"message_id,omitempty"`
	Why       string `json:"why"`
}

// Requeue returns the entries of a dead-letter stream or list to the sources
// that they failed on, oldest first and with a fresh count. On a stream only the
// group that gave up gets an entry again. One whose source it cannot tell, such
// as a raw dead letter, stays and is named in the result. Entries that arrive
// meanwhile stay too, so it ends even if the messages fail again.
//
// Each entry moves atomically. On a Cluster, one whose source is in another slot
// is written and then removed, so an interrupted run can repeat it. After an
// error the result says what was done. A key that does not exist is
// [dlq.ErrNotFound].
func Requeue(ctx context.Context, client redis.UniversalClient, deadLetter string, opts ...Option) (Requeued, error) {
	r := requeuer{
		Publisher: NewPublisher(client, opts...), from: Source{key: deadLetter}, result: Requeued{Left: []LeftEntry{}},
		read: loadScript("requeue_read", "schedule"), move: loadScript("requeue_move"),
	}
	if err := r.run(ctx); err != nil {
		return r.result, errcode.Unavailable.Default(fmt.Errorf("requeue %q: %w%s", deadLetter, err, redisurl.TLSRemedy(err)))
	}
	return r.result, nil
}

type requeuer struct {
	*Publisher
	from       Source
	read, move *redis.Script
	result     Requeued
}

// deadEntry is a dead letter as it was read. Its ref is a stream's entry id, or a list's whole value.
type deadEntry struct {
	envelope
	ref string
}

func (r *requeuer) run(ctx context.Context) error {
	if err := r.check(r.from); err != nil {
		return err
	}
	found, err := r.client.Type(ctx, r.from.key).Result()
	if err != nil {
		return err
	}
	var unread int64
	switch r.from.form = form(found); r.from.form {
	case streamForm:
		unread, err = r.client.XLen(ctx, r.from.key).Result()
	case listForm:
		unread, err = r.client.LLen(ctx, r.from.key).Result()
	case "none":
		return errcode.NotFound.Errorf("Redis has no such key")
	default:
		return errcode.InvalidArgument.Errorf("that key is a %s; dead letters are kept in a stream or a list", found)
	}
	for after := "0-0"; err == nil && unread > 0; {
		var page []deadEntry
		if page, err = r.readPage(ctx, after, min(unread, defaultBatch)); len(page) == 0 {
			break
		}
		after, unread = page[len(page)-1].ref, unread-int64(len(page))
		// A page that has been begun is finished, so that an interrupt repeats nothing.
		err = r.requeuePage(context.WithoutCancel(ctx), page)
	}
	return err
}

// readPage reads up to n entries: on a stream those after an id, and on a list
// those before the values that were left at its right end.
func (r *requeuer) readPage(ctx context.Context, after string, n int64) ([]deadEntry, error) {
	if r.from.form == listForm {
		after = strconv.Itoa(len(r.result.Left))
	}
	reply, err := r.read.Run(ctx, r.client, []string{r.from.key}, string(r.from.form), after, n).Slice()
	page := make([]deadEntry, len(reply))
	for i, part := range reply {
		if entry, ok := part.([]any); ok {
			page[i] = deadEntry{openEntry(toFields(as[[]any](entry[1]))), as[string](entry[0])}
		} else {
			page[i] = deadEntry{openValue(as[string](part)), as[string](part)}
		}
		page[i].id, _ = page[i].own.get(idField)
	}
	return page, err
}

func (r *requeuer) requeuePage(ctx context.Context, page []deadEntry) error {
	var names []string
	bySource := map[string][]deadEntry{}
	for _, e := range page {
		name := e.sourceName()
		if bySource[name] == nil {
			names = append(names, name)
		}
		bySource[name] = append(bySource[name], e)
	}
	whyLeft := map[string]string{}
	for _, name := range names {
		source, why, err := r.findSource(ctx, name)
		if err == nil && why == "" {
			err = r.moveTo(ctx, source, bySource[name])
		}
		if err != nil {
			return err
		}
		whyLeft[name] = why
	}
	for _, e := range page {
		if why := whyLeft[e.sourceName()]; why != "" {
			if r.from.form == listForm {
				e.ref = strconv.Itoa(-len(r.result.Left) - 1)
			}
			r.result.Left = append(r.result.Left, LeftEntry{e.ref, oneLine(e.id), why})
		}
	}
	return nil
}

func (e *deadEntry) sourceName() string {
	name, _ := e.own.get(headerPrefix + SourceHeader)
	return name
}

// findSource reads a name that [Source.String] gave, or says why it names no one source.
func (r *requeuer) findSource(ctx context.Context, name string) (_ Source, why string, _ error) {
	rest, sameForm := strings.CutPrefix(name, string(r.from.form)+":")
	if name == "" {
		return Source{}, "it has no " + SourceHeader + " header", nil
	} else if !sameForm {
		return Source{}, fmt.Sprintf("its source %.200q is not a %s", name, r.from.form), nil
	}
	candidates := []Source{List(rest)}
	if r.from.form == streamForm {
		// A key and a group may both have slashes, so Redis is asked which group exists.
		candidates = nil
		for i, c := range rest[:min(len(rest), maxErrorText)] {
			if c == '/' {
				candidates = append(candidates, Stream(rest[:i], rest[i+1:]))
			}
		}
	}
	var found []Source
	for _, source := range candidates {
		if ok, err := r.canTake(ctx, source); err != nil {
			return Source{}, "", err
		} else if ok {
			found = append(found, source)
		}
	}
	if len(found) != 1 {
		return Source{}, fmt.Sprintf("its source %.200q matches %d sources in this Redis", name, len(found)), nil
	}
	return found[0], "", nil
}

// canTake reports whether an entry written to source could be read from it.
func (r *requeuer) canTake(ctx context.Context, source Source) (bool, error) {
	if usable := source.check(r.client) == nil && source.key != r.from.key; !usable {
		return false, nil
	}
	found, err := r.client.Type(ctx, source.key).Result()
	if err != nil || source.form == listForm || form(found) != streamForm {
		return source.form == listForm && (found == "none" || form(found) == listForm), err // an empty list has no key
	}
	_, group, err := describeStream(ctx, r.client, source)
	return group != nil, err
}

func (r *requeuer) moveTo(ctx context.Context, to Source, entries []deadEntry) error {
	letters, bytes := make([]fields, len(entries)), 0
	for i, e := range entries {
		letters[i] = to.form.pack(e.fresh(to))
		bytes += letters[i].size()
	}
	keys := []string{r.from.key, to.key}
	if !shareSlot(r.client, r.from.key, to.key) {
		if err := r.send(ctx, to, "", letters); err != nil {
			return err
		}
		keys = keys[:1]
		clear(letters)
	}
	args := []any{string(to.form)}
	for i, e := range entries {
		args = letters[i].appendTo(append(args, e.ref))
	}
	moved, err := r.move.Run(ctx, allowing(ctx, r.client, r.from.key, timeToWrite(bytes)), keys, args...).Int64()
	r.result.Requeued += moved
	return err
}

// fresh returns the message's fields without the headers that Parsec writes, addressed to a source's reader.
func (e *deadEntry) fresh(to Source) fields {
	kept := envelope{foreign: e.foreign, id: e.id}
	for pair := range slices.Chunk(e.own, 2) {
		if header, ok := strings.CutPrefix(pair[0], headerPrefix); !ok || !isBookkeeping(header) {
			kept.own = append(kept.own, pair...)
		}
	}
	return kept.with(keyField, to.key, readerField, to.group)
}
