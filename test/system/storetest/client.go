package storetest

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/retrier"
)

// callLimit ends a call that hangs.
const callLimit = time.Minute

// opened ends the test if a store did not open, and closes it afterwards.
func opened(t testing.TB, store dlq.Store, err error) dlq.Store {
	t.Helper()
	if err != nil {
		t.Fatalf("opening the store: %v", err)
	}
	t.Cleanup(func() {
		if err := store.Close(); err != nil {
			t.Errorf("Close: %v", err)
		}
	})
	return store
}

// known is the records that clients have added, whether or not they remain.
type known struct {
	mu      sync.Mutex
	records []dlq.Record
}

// recent returns the newest few. Calls that keep to them often meet.
func (k *known) recent() []dlq.Record {
	k.mu.Lock()
	defer k.mu.Unlock()
	return slices.Clone(k.records[max(0, len(k.records)-6):])
}

// client makes up calls that keep to what a store may assume, and runs them.
type client struct {
	store dlq.Store
	sinks []string
	known *known
	// draw returns a number from 0 to n-1.
	draw func(n int) int

	key     dlq.Key
	lastAdd *addCall // nil unless it wrote something, so that a store must remember it
}

func pick[T any](c *client, options ...T) T { return options[c.draw(len(options))] }

func (c *client) run(ctx context.Context, next call) error {
	ctx, cancel := context.WithTimeout(ctx, callLimit)
	defer cancel()
	if err := next.run(ctx, c.store); err != nil {
		return err
	}
	if add, ok := next.(*addCall); ok && add.repeatOf == nil {
		c.learn(add)
	}
	return nil
}

func (c *client) learn(add *addCall) {
	c.known.mu.Lock()
	defer c.known.mu.Unlock()
	c.lastAdd = nil
	for i, id := range add.ids {
		if !id.IsZero() {
			c.lastAdd = add
			c.known.records = append(c.known.records, dlq.Record{ID: id, Sink: add.Sink, Lineage: add.Records[i].Lineage})
		}
	}
}

// sink favours the first, so that the others are mostly bystanders.
func (c *client) sink() string {
	if c.draw(5) < 4 {
		return c.sinks[0]
	}
	return pick(c, c.sinks...)
}

func (c *client) holder() string { return pick(c, "ada", "bob") }

// some draws one to most different values from recent records.
func (c *client) some(most int, value func(*dlq.Record) dlq.ID) []dlq.ID {
	recent := c.known.recent()
	if len(recent) == 0 {
		return []dlq.ID{{MS: 1, N: 1}}
	}
	var ids []dlq.ID
	for range 1 + c.draw(most) {
		r := pick(c, recent...)
		if id := value(&r); !slices.Contains(ids, id) {
			ids = append(ids, id)
		}
	}
	return ids
}

func (c *client) ids(most int) []dlq.ID {
	return c.some(most, func(r *dlq.Record) dlq.ID { return r.ID })
}

func (c *client) roots(most int) []dlq.ID { return c.some(most, (*dlq.Record).Root) }

// addFirst adds n first records.
func (c *client) addFirst(n int) *addCall {
	c.key.Seq += pick[int64](c, 1, 9)
	add := &addCall{AddRequest: dlq.AddRequest{Sink: c.sink(), Key: c.key, Records: make([]dlq.Record, n)}}
	at, size := time.Unix(pick[int64](c, 1.8e9, 0, 1.7e9), 1000).UTC(), pick(c, 1, 0, 9)
	for i := range add.Records {
		add.Records[i] = dlq.Record{
			At: at, Attempts: i, Reason: retrier.Terminal, Error: fmt.Sprint(c.key),
			Data: slices.Repeat([]byte{byte(-i)}, size),
		}
	}
	return add
}

func (c *client) add() call { return c.addFirst(1 + c.draw(3)) }

// addMembers adds to lineages, as a failed replay or as an import does.
func (c *client) addMembers() call {
	add := c.addFirst(1 + c.draw(3))
	recent := slices.DeleteFunc(c.known.recent(), func(r dlq.Record) bool { return r.Sink != add.Sink })
	if len(recent) == 0 {
		return add
	}
	add.Holder = pick(c, "ada", "bob", "")
	for i := range add.Records {
		r := pick(c, recent...)
		add.Records[i].Lineage = r.Root()
	}
	return add
}

func (c *client) repeatAdd() call {
	if c.lastAdd == nil {
		return c.add()
	}
	return &addCall{AddRequest: c.lastAdd.AddRequest, repeatOf: c.lastAdd}
}

func (c *client) get() call { return &getCall{ids: c.ids(4)} }

// getOne is the Get that the contract makes atomic.
func (c *client) getOne() call { return &getCall{ids: c.ids(1)} }

func (c *client) scan() call {
	return &scanCall{ScanRequest: dlq.ScanRequest{
		Sink: c.sink(), After: pick(c, dlq.ID{}, c.ids(1)[0]), Before: pick(c, dlq.ID{}, c.ids(1)[0]),
		Reverse: pick(c, false, true), Notes: pick(c, true, false), Limit: pick(c, 20, 1, 3), MaxBytes: pick(c, 1000, 1, 10),
	}}
}

func (c *client) lease() call {
	return &leaseCall{LeaseRequest: dlq.LeaseRequest{Sink: c.sink(), Holder: c.holder(), TTL: pick(c, long, brief), IDs: c.ids(4)}}
}

func (c *client) settle() call {
	req := dlq.SettleRequest{Sink: c.sink(), Holder: c.holder()}
	for _, root := range c.roots(4) {
		change := dlq.Change{Lineage: root, Release: pick(c, true, false), For: pick(c, brief, long), Note: []byte(pick(c, "", "a", "\x00\xff"))}
		req.Changes = append(req.Changes, change)
	}
	return &settleCall{SettleRequest: req}
}

func (c *client) remove() call {
	ids, roots := c.ids(2), c.roots(1)
	req := pick(c, dlq.RemoveRequest{IDs: ids}, dlq.RemoveRequest{Lineages: roots}, dlq.RemoveRequest{IDs: ids, Lineages: roots})
	req.Sink = c.sink()
	return &removeCall{req}
}
