package dlq

import (
	"context"
	"crypto/rand"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/parsec/parsec/internal/errcode"
)

// holder takes leases on one sink's lineages, and renews them until they are
// given up.
type holder struct {
	q     *Queue
	sink  string
	token string

	mu       sync.Mutex
	held     map[ID]*lease
	closed   bool
	timer    *time.Timer
	renewing sync.WaitGroup
}

// lease is a lineage that a holder was granted.
type lease struct {
	Grant
	// Guarded by the holder's mutex.
	renewed time.Time
	lost    bool
}

func (q *Queue) newHolder(sinkName string) *holder {
	h := &holder{q: q, sink: sinkName, token: rand.Text(), held: map[ID]*lease{}}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.timer = time.AfterFunc(q.opts.LeaseTTL/3, h.renewAll)
	return h
}

// take asks for leases. It returns those that are Busy too, but not those that
// the holder already has. It is not cancelled with its caller, because a
// lease whose grant went unseen would block others until it ran out.
func (h *holder) take(ids []ID) ([]*lease, error) {
	req := LeaseRequest{Sink: h.sink, Holder: h.token, TTL: h.q.opts.LeaseTTL, IDs: ids}
	asked := time.Now()
	var grants []Grant
	err := h.q.once(h.q.detached, "leasing items", func(ctx context.Context) (err error) {
		grants, err = h.q.store.Lease(ctx, req)
		return err
	})
	if err != nil {
		return nil, err
	}
	all, taken := make([]lease, len(grants)), make([]*lease, 0, len(grants))
	h.mu.Lock()
	defer h.mu.Unlock()
	for i := range grants {
		l := &all[i]
		l.Grant, l.renewed = grants[i], asked
		if old := h.held[l.Root()]; old != nil && !old.lost {
			continue
		}
		if !l.Busy {
			h.held[l.Root()] = l
		}
		taken = append(taken, l)
	}
	return taken, nil
}

// takeOne leases the lineage of a record for an operator.
func (h *holder) takeOne(id ID) (*lease, error) {
	leases, err := h.take([]ID{id})
	switch {
	case err != nil:
		return nil, err
	case len(leases) == 0:
		return nil, errNotFound(id)
	case leases[0].Busy:
		return nil, errcode.Busy.Errorf("item %s is being replayed or discarded by someone else; if that process died, its lease runs out within %s",
			id, h.q.opts.LeaseTTL)
	}
	return leases[0], nil
}

// holds reports whether l is surely still the holder's. After a stall, such as
// a frozen process, it has to ask the store.
func (h *holder) holds(l *lease) bool {
	if fresh, lost := h.known(l); fresh || lost {
		return !lost
	}
	err := h.renew([]*lease{l}, nil)
	_, lost := h.known(l)
	return err == nil && !lost
}

// known returns the state of l as of its last renewal.
func (h *holder) known(l *lease) (fresh, lost bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	return time.Since(l.renewed) < h.q.opts.LeaseTTL, l.lost
}

// renew extends leases, and replaces their notes if one is given.
func (h *holder) renew(leases []*lease, note []byte) error {
	changes := make([]Change, len(leases))
	for i, l := range leases {
		changes[i] = Change{Lineage: l.Root(), For: h.q.opts.LeaseTTL, Note: note}
	}
	asked := time.Now()
	lost, err := h.q.settle(h.sink, h.token, changes)
	if err != nil {
		return err
	}
	slices.SortFunc(lost, ID.Compare)
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, l := range leases {
		_, gone := slices.BinarySearchFunc(lost, l.Root(), ID.Compare)
		l.renewed, l.lost = asked, l.lost || gone
	}
	return nil
}

func (h *holder) renewAll() {
	h.mu.Lock()
	if h.closed {
		h.mu.Unlock()
		return
	}
	h.renewing.Add(1)
	defer h.renewing.Done()
	leases := slices.Collect(maps.Values(h.held))
	h.mu.Unlock()

	if err := h.renew(leases, nil); err != nil {
		h.q.opts.Logger.Warn("could not renew leases", "sink", h.sink, "error", err)
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if !h.closed {
		h.timer.Reset(h.q.opts.LeaseTTL / 3)
	}
}

// ending is how work on a leased lineage ends.
type ending struct {
	lease *lease
	// remove takes the whole lineage away. Otherwise it is released.
	remove bool
	drop   []ID   // single entries to remove
	note   []byte // replaces the note, if set
}

// end applies endings in as few writes as it can. Whatever happens, their
// leases are no longer renewed.
func (h *holder) end(endings ...ending) error {
	var drop, remove []ID
	var release []Change
	h.mu.Lock()
	for _, e := range endings {
		root := e.lease.Root()
		if current := h.held[root]; current != nil && current != e.lease && !e.remove {
			continue // it was lost and taken again, and the new lease is not this one's to release
		}
		if h.held[root] == e.lease {
			delete(h.held, root)
		}
		if e.remove {
			remove = append(remove, root)
		} else {
			drop = append(drop, e.drop...)
			release = append(release, Change{Lineage: root, Release: true, Note: e.note})
		}
	}
	h.mu.Unlock()
	if err := h.q.remove(h.sink, drop, remove); err != nil {
		return err
	}
	_, err := h.q.settle(h.sink, h.token, release)
	return err
}

// close stops the renewals and releases what is still held.
func (h *holder) close() {
	h.mu.Lock()
	h.closed = true
	h.timer.Stop()
	endings := make([]ending, 0, len(h.held))
	for _, l := range h.held {
		endings = append(endings, ending{lease: l})
	}
	h.mu.Unlock()
	h.renewing.Wait()
	if err := h.end(endings...); err != nil {
		h.q.opts.Logger.Warn("could not release leases; they will run out", "sink", h.sink, "error", err)
	}
}
