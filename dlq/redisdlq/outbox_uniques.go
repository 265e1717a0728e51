package redisdlq

import (
	"context"

	"github.com/parsec/parsec/outbox"
)

// Uniques implements [outbox.Store].
func (o *outboxStore) Uniques(ctx context.Context, req outbox.UniquesRequest) (page []outbox.Unique, next string, err error) {
	const doing = "copying the outbox's unique ids"
	if err = o.ready(ctx); err == nil && len(req.Add) > 0 {
		line := o.scripts.addUniques.head(o.keys, 2*len(req.Add))
		for _, u := range req.Add {
			line = append(line, int64(u.Until), string(u.ID[:]))
		}
		_, err = o.write(ctx, o.scripts.addUniques.callWith(ctx, line))
	}
	if err != nil {
		return nil, "", o.failed(ctx, doing, err)
	}
	if req.Limit == 0 {
		return nil, "", nil
	}
	reply, err := o.read(ctx, o.scripts.readUniques.call(ctx, o.keys, req.Cursor, req.Limit))
	if err != nil {
		return nil, "", o.failed(ctx, doing, err)
	}
	for rest := text(list(reply)[1]); rest != ""; rest = rest[24:] {
		page = append(page, outbox.Unique{ID: [16]byte([]byte(rest[:16])), Until: outbox.Time(numberAt(rest[16:]))})
	}
	return page, text(list(reply)[0]), nil
}
