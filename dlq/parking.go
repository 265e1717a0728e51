package dlq

import (
	"context"

	"github.com/parsec/parsec/internal/errcode"
	"github.com/parsec/parsec/sink"
)

// Parking is one message on its way into a Queue, for a caller that tries until
// it is there. A store can take a write and fail to say so, and a second Park
// would then make a second item. The tries of a Parking make one, if the store
// answers again within KeyLifetime. One goroutine uses it at a time.
type Parking struct {
	q           *Queue
	item        Item
	seq         int64
	share       share
	unconfirmed bool
}

// NewParking checks a message as Park does, and stores nothing yet.
func (q *Queue) NewParking(ctx context.Context, sinkName string, m sink.Message, f Failure) (*Parking, error) {
	item, err := q.newItem(ctx, sinkName, m, f)
	if err != nil {
		return nil, err
	}
	return &Parking{q: q, item: item}, nil
}

// ParkingOf is NewParking for an item that was the outbox row with that Seq. It keeps
// its trace, its times and, if it is damaged, its raw bytes. It has no limit on size.
func (q *Queue) ParkingOf(item Item, seq int64) *Parking {
	item.ID, item.At, item.ReplayOf = "", stamp(), ""
	item.setFailure(item.failure())
	return &Parking{q: q, item: item, seq: seq}
}

// Unconfirmed reports whether a Try that failed may have stored the message all the same.
func (p *Parking) Unconfirmed() bool { return p.unconfirmed }

// Try stores the message, unless an earlier try did. Its results are those of Park.
func (p *Parking) Try(ctx context.Context) (string, error) {
	if p.item.ID != "" {
		return p.item.ID, nil
	}
	state := p.q.state(p.item.Sink)
	o := p.q.commit(ctx, state.parkings, &write{record: p.item.record(ID{}, p.seq), share: &p.share})
	p.unconfirmed = unconfirmed(o.err)
	return p.q.finishPark(ctx, state, &p.item, o)
}

// unconfirmed reports whether a write that ended with err may have landed all the same.
func unconfirmed(err error) bool {
	code := errcode.Of(err)
	return err != nil && code != errcode.Overflow && code != errcode.InvalidArgument
}

// addition is a request to the store, and its last answer.
type addition struct {
	req AddRequest
	ids []ID
	err error
}

// share is a Parking's place in the last addition that carried it. Only
// flushes touch either, and those run one at a time.
type share struct {
	*addition
	place int
}

func remember(writes []*write, a *addition) {
	for i, w := range writes {
		*w.share = share{a, i}
	}
}

// resume sends the unconfirmed additions of writes again, each whole and under
// its own key. It returns the writes that are known not to be stored, unless the
// store still does not answer.
func (q *Queue) resume(ctx context.Context, writes []*write) (unstored []*write) {
	var unanswered error
	for _, w := range writes {
		a := w.share.addition
		if a != nil && unconfirmed(a.err) && unanswered == nil {
			if a.ids, a.err = q.addUnderKey(ctx, a.req); unconfirmed(a.err) {
				unanswered = a.err
			}
		}
		if a != nil && w.share.place < len(a.ids) {
			w.id = a.ids[w.share.place]
		} else {
			unstored = append(unstored, w)
		}
	}
	if unanswered == nil {
		return unstored
	}
	for _, w := range unstored {
		w.err = unanswered
	}
	return nil
}
