package delivery_test

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/parsec/parsec"
	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/dlq/memdlq"
	"github.com/parsec/parsec/outbox"
	"github.com/parsec/parsec/sink"
)

// brieflyFull refuses Puts until it is asked about its history. For a minute, others then add a receipt before each Stat.
type brieflyFull struct {
	outbox.Store
	refused, hasRoom atomic.Bool
	until            time.Time
}

func (o *brieflyFull) Put(ctx context.Context, req outbox.PutRequest) ([]outbox.PutResult, error) {
	if !o.hasRoom.Load() {
		o.refused.Store(true)
		return nil, dlq.ErrOverflow
	}
	return o.Store.Put(ctx, req)
}

func (o *brieflyFull) Outbox(context.Context) (outbox.Store, error) { return o, nil }

func (o *brieflyFull) Stat(ctx context.Context) (outbox.Stats, error) {
	if o.refused.Load() && time.Now().Before(o.until) {
		o.hasRoom.Store(true)
		time.Sleep(10 * time.Millisecond)
		receipts := &outbox.Receipts{Sink: "hooks", At: outbox.TimeOf(time.Now()), Keys: []byte("k"), Data: []byte("d")}
		if _, err := o.Settle(ctx, outbox.SettleRequest{Sink: "hooks", Receipts: receipts, Now: receipts.At}); err != nil {
			return outbox.Stats{}, err
		}
	}
	return o.Store.Stat(ctx)
}

func TestMakingRoomDoesNotChaseNewReceipts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began := time.Now()
		store := &brieflyFull{Store: must(must(memdlq.New()).Outbox(t.Context())), until: began.Add(time.Minute)}
		hooks := sink.Func("hooks", func(context.Context, sink.Message) error { return nil })
		p := must(parsec.New(t.Context(), parsec.Options{DLQURL: "memory:", Outbox: store, Sinks: []sink.Sink{hooks}}))
		defer p.Close()
		must(p.Enqueue(t.Context(), "hooks", sink.Message{}))
		within(t, "Enqueue took", time.Since(began), 0, time.Second)
	})
}
