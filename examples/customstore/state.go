package customstore

import (
	"bytes"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/parsec/parsec/dlq"
)

// change is one line of the journal: a request, with all else that decides its
// outcome. Playing it back therefore gives the same ids and leases again.
type change struct {
	At        time.Time
	Retention dlq.Retention

	Add    *dlq.AddRequest    `json:",omitempty"`
	Lease  *dlq.LeaseRequest  `json:",omitempty"`
	Settle *dlq.SettleRequest `json:",omitempty"`
	Remove *dlq.RemoveRequest `json:",omitempty"`
}

type result struct {
	ids    []dlq.ID
	grants []dlq.Grant
	err    error
}

// state is what the changes so far add up to.
type state struct {
	newest   dlq.ID // one counter for all sinks keeps ids unique
	records  map[dlq.ID]*dlq.Record
	lineages map[dlq.ID]*lineage
	queues   map[string]*queue
	receipts map[writer]receipt
}

type queue struct {
	ids     []dlq.ID
	trimmed int64
	hourly  map[int64]int64
}

type lineage struct {
	sink    string
	members []dlq.ID
	holder  string    // empty unless leased
	until   time.Time // the lease's end
	note    []byte
}

type writer struct{ sink, name string }

// receipt is the result of a writer's last Add.
type receipt struct {
	seq int64
	ids []dlq.ID
	at  time.Time
}

func newState() *state {
	return &state{
		records: map[dlq.ID]*dlq.Record{}, lineages: map[dlq.ID]*lineage{},
		queues: map[string]*queue{}, receipts: map[writer]receipt{},
	}
}

func (s *state) apply(c change) (r result) {
	switch {
	case c.Add != nil:
		r.ids, r.err = s.addOnce(*c.Add, c.Retention, c.At)
	case c.Lease != nil:
		r.grants = s.lease(*c.Lease, c.At)
	case c.Settle != nil:
		r.ids = s.settle(*c.Settle, c.At)
	case c.Remove != nil:
		s.remove(*c.Remove)
	}
	return r
}

// addOnce answers a repeated request from its receipt.
func (s *state) addOnce(req dlq.AddRequest, retention dlq.Retention, now time.Time) ([]dlq.ID, error) {
	maps.DeleteFunc(s.receipts, func(_ writer, r receipt) bool { return now.Sub(r.at) > dlq.KeyLifetime })
	who := writer{req.Sink, req.Key.Writer}
	last := s.receipts[who]
	switch {
	case req.Key.Seq < last.seq:
		return nil, fmt.Errorf("write %d arrived after write %d, and was dropped", req.Key.Seq, last.seq)
	case req.Key.Seq > last.seq:
		last = receipt{seq: req.Key.Seq, ids: s.add(req, retention, now)}
	}
	last.at = now
	s.receipts[who] = last
	if len(last.ids) < len(req.Records) {
		return slices.Clone(last.ids), retention.Full(req.Sink)
	}
	return slices.Clone(last.ids), nil
}

func (s *state) add(req dlq.AddRequest, retention dlq.Retention, now time.Time) []dlq.ID {
	if req.Holder != "" {
		retention = dlq.Retention{} // a failed replay is never refused, and trims nothing
	}
	ids := make([]dlq.ID, retention.Room(int64(len(s.log(req.Sink))), len(req.Records)))
	for i := range ids {
		if r := req.Records[i]; req.Holder == "" || s.held(req.Sink, req.Holder, r.Lineage) != nil {
			ids[i] = s.append(req.Sink, r, now)
		}
	}
	for retention.MaxLen > 0 && int64(len(s.log(req.Sink))) > retention.MaxLen {
		s.delete(s.records[s.log(req.Sink)[0]])
		s.queues[req.Sink].trimmed++
	}
	return ids
}

func (s *state) append(sink string, r dlq.Record, now time.Time) dlq.ID {
	s.newest = s.newest.Next(now.UnixMilli())
	r.ID, r.Sink, r.Data, r.Note = s.newest, sink, bytes.Clone(r.Data), nil
	s.records[r.ID] = &r

	if s.lineages[r.Root()] == nil {
		s.lineages[r.Root()] = &lineage{sink: sink}
	}
	l := s.lineages[r.Root()]
	l.members = append(l.members, r.ID)

	if s.queues[sink] == nil {
		s.queues[sink] = &queue{hourly: map[int64]int64{}}
	}
	q, present := s.queues[sink], now.Unix()/3600
	q.ids = append(q.ids, r.ID)
	q.hourly[r.At.Unix()/3600]++
	maps.DeleteFunc(q.hourly, func(hour, _ int64) bool { return hour < present-24 || hour > present+1 })
	return r.ID
}

func (s *state) remove(req dlq.RemoveRequest) {
	ids := slices.Clone(req.IDs)
	for _, root := range req.Lineages {
		if l := s.lineages[root]; l != nil {
			ids = append(ids, l.members...)
		}
	}
	for _, id := range ids {
		if r := s.records[id]; r != nil && r.Sink == req.Sink {
			if s.delete(r); req.Trim {
				s.queues[req.Sink].trimmed++
			}
		}
	}
}

// delete drops a record and, with a lineage's last, the lineage.
func (s *state) delete(r *dlq.Record) {
	q, l := s.queues[r.Sink], s.lineages[r.Root()]
	q.ids, l.members = without(q.ids, r.ID), without(l.members, r.ID)
	if len(l.members) == 0 {
		delete(s.lineages, r.Root())
	}
	delete(s.records, r.ID)
}

func without(ids []dlq.ID, id dlq.ID) []dlq.ID {
	i, _ := slices.BinarySearchFunc(ids, id, dlq.ID.Compare)
	if i == 0 {
		return ids[1:] // the usual case needs no copying
	}
	return slices.Delete(ids, i, i+1)
}

func (s *state) log(sink string) []dlq.ID {
	if q := s.queues[sink]; q != nil {
		return q.ids
	}
	return nil
}

// entry returns a copy that the caller may change.
func (s *state) entry(r *dlq.Record) dlq.Entry {
	l := s.lineages[r.Root()]
	e := dlq.Entry{Record: *r, Members: slices.Clone(l.members)}
	e.Data, e.Note = bytes.Clone(r.Data), bytes.Clone(l.note)
	return e
}
