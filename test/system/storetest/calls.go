package storetest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/parsec/parsec/dlq"
)

// call is a request and, once it has run, the store's answer.
type call interface {
	run(context.Context, dlq.Store) error
	// apply advances the state, or says why the contract does not allow the
	// answer in that state. Where a store has a choice, the answer decides.
	apply(*state) error
}

type addCall struct {
	dlq.AddRequest
	repeatOf *addCall

	ids  []dlq.ID
	full bool
}

func (c *addCall) run(ctx context.Context, store dlq.Store) (err error) {
	c.ids, err = store.Add(ctx, c.AddRequest)
	if c.full = errors.Is(err, dlq.ErrOverflow); c.full {
		return nil
	}
	return err
}

func (c *addCall) apply(s *state) error {
	if err := same("overflow", c.full, len(c.ids) < len(c.Records)); err != nil {
		return err
	}
	if c.repeatOf != nil {
		return same("ids of a repeat", c.ids, c.repeatOf.ids)
	}
	fit := len(c.Records)
	if c.Holder == "" {
		fit = s.retention.Room(int64(len(s.log(c.Sink))), fit)
	}
	if err := same("number of ids", len(c.ids), fit); err != nil {
		return err
	}
	for i, id := range c.ids {
		r := c.Records[i]
		leftOut := c.Holder != "" && !s.holds(c.Sink, c.Holder, r.Lineage)
		if err := same("whether a record is left out", id.IsZero(), leftOut); err != nil {
			return err
		}
		if leftOut {
			continue
		}
		if _, taken := s.entry(id); taken || id.Compare(s.newest[c.Sink]) <= 0 {
			return fmt.Errorf("the id %v is in use, or not above %v", id, s.newest[c.Sink])
		}
		r.ID, r.Sink, s.newest[c.Sink] = id, c.Sink, id
		s.records = append(s.records, r)
	}
	return nil
}

type getCall struct {
	ids     []dlq.ID
	entries []dlq.Entry
}

func (c *getCall) run(ctx context.Context, store dlq.Store) (err error) {
	c.entries, err = store.Get(ctx, c.ids)
	return err
}

func (c *getCall) apply(s *state) error {
	var want []dlq.Entry
	for _, id := range c.ids {
		if e, ok := s.entry(id); ok {
			want = append(want, e)
		}
	}
	return same("entries", c.entries, want)
}

type scanCall struct {
	dlq.ScanRequest
	records []dlq.Record
	more    bool
}

func (c *scanCall) run(ctx context.Context, store dlq.Store) (err error) {
	c.records, c.more, err = store.Scan(ctx, c.ScanRequest)
	return err
}

func (c *scanCall) apply(s *state) error {
	want := s.where(func(r dlq.Record) bool {
		return r.Sink == c.Sink && r.ID.Compare(c.After) > 0 && (c.Before.IsZero() || r.ID.Compare(c.Before) < 0)
	})
	if c.Reverse {
		slices.Reverse(want)
	}
	n := len(c.records)
	if n > min(len(want), c.Limit) || n < len(want) && (n == 0 || !c.more) {
		return fmt.Errorf("%d records with more=%t, of %d in the range", n, c.more, len(want))
	}
	for i, r := range c.records {
		if c.Notes || len(r.Note) > 0 {
			want[i].Note = []byte(s.lineages[r.Root()].note)
		}
	}
	return cmp.Or(same("records", c.records, want[:n]), withinBytes(c.records, c.MaxBytes))
}

func withinBytes(records []dlq.Record, maxBytes int) error {
	size := 0
	for _, r := range records {
		if size >= maxBytes {
			return fmt.Errorf("a record follows %d bytes, with MaxBytes %d", size, maxBytes)
		}
		size += len(r.Data)
	}
	return nil
}

type leaseCall struct {
	dlq.LeaseRequest
	grants []dlq.Grant
}

func (c *leaseCall) run(ctx context.Context, store dlq.Store) (err error) {
	c.grants, err = store.Lease(ctx, c.LeaseRequest)
	return err
}

func (c *leaseCall) apply(s *state) error {
	var want []dlq.Entry
	for _, id := range c.IDs {
		if e, ok := s.entry(id); ok && e.Sink == c.Sink {
			want = append(want, e)
		}
	}
	if err := same("number of grants", len(c.grants), len(want)); err != nil {
		return err
	}
	for i, g := range c.grants {
		root := want[i].Root()
		l := s.lineages[root]
		rival := l.holder != "" && l.holder != c.Holder
		busy := rival && (l.timer == running || l.timer != passed && g.Busy)
		if err := cmp.Or(same("grant", leaseFields(g.Entry), leaseFields(want[i])), same("Busy", g.Busy, busy)); err != nil {
			return err
		}
		if !busy {
			l.holder, l.timer = c.Holder, timerFor(c.TTL)
			s.lineages[root] = l
		}
	}
	return nil
}

// leaseFields keeps what a Grant must have.
func leaseFields(e dlq.Entry) dlq.Entry {
	return dlq.Entry{Record: dlq.Record{ID: e.ID, Lineage: e.Lineage, Note: e.Note}, Members: e.Members}
}

type settleCall struct {
	dlq.SettleRequest
	lost []dlq.ID
}

func (c *settleCall) run(ctx context.Context, store dlq.Store) (err error) {
	c.lost, err = store.Settle(ctx, c.SettleRequest)
	slices.SortFunc(c.lost, dlq.ID.Compare)
	return err
}

func (c *settleCall) apply(s *state) error {
	var lost []dlq.ID
	for _, change := range c.Changes {
		if !s.holds(c.Sink, c.Holder, change.Lineage) {
			lost = append(lost, change.Lineage)
			continue
		}
		l := s.lineages[change.Lineage]
		l.timer, l.note = timerFor(change.For), cmp.Or(string(change.Note), l.note)
		if change.Release {
			l.holder = ""
		}
		s.lineages[change.Lineage] = l
	}
	slices.SortFunc(lost, dlq.ID.Compare)
	return same("lost", c.lost, lost)
}

type removeCall struct{ dlq.RemoveRequest }

func (c *removeCall) run(ctx context.Context, store dlq.Store) error {
	return store.Remove(ctx, c.RemoveRequest)
}

func (c *removeCall) apply(s *state) error {
	s.remove(c.Sink, func(r dlq.Record) bool {
		return slices.Contains(c.IDs, r.ID) || slices.Contains(c.Lineages, r.Root())
	})
	return nil
}

// statCall also tells the state how much an Add trimmed, which is the store's choice.
type statCall struct {
	sink    string
	mayTrim bool
	got     dlq.SinkStats
}

func (c *statCall) run(ctx context.Context, store dlq.Store) error {
	stats, err := store.Stat(ctx, c.sink)
	for _, sink := range stats.Sinks {
		c.got = dlq.SinkStats{Count: sink.Count, Oldest: sink.Oldest.UTC(), Trimmed: sink.Trimmed}
	}
	return err
}

func (c *statCall) apply(s *state) error {
	if c.mayTrim {
		log, maxLen := s.log(c.sink), s.retention.MaxLen
		had := int64(len(log))
		if c.got.Count < min(had, maxLen) || c.got.Count > min(had, maxLen+200) {
			return fmt.Errorf("%d of %d records are left, with MaxLen %d", c.got.Count, had, maxLen)
		}
		cut := had - c.got.Count
		s.trimmed[c.sink] += cut
		s.remove(c.sink, func(r dlq.Record) bool { return r.ID.Compare(log[cut].ID) < 0 })
	}
	log := s.log(c.sink)
	want := dlq.SinkStats{Count: int64(len(log)), Trimmed: s.trimmed[c.sink]}
	if len(log) > 0 {
		want.Oldest = log[0].At
	}
	return same("stats", c.got, want)
}
