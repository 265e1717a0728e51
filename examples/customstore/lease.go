package customstore

import (
	"bytes"
	"time"

	"github.com/parsec/parsec/dlq"
)

// wanted returns the records that a request asks for.
func (s *state) wanted(req dlq.LeaseRequest) (records []*dlq.Record) {
	for _, id := range req.IDs {
		if r := s.records[id]; r != nil && r.Sink == req.Sink {
			records = append(records, r)
		}
	}
	return records
}

func (s *state) lease(req dlq.LeaseRequest, now time.Time) (grants []dlq.Grant) {
	for _, r := range s.wanted(req) {
		l := s.lineages[r.Root()]
		busy := l.holder != "" && l.holder != req.Holder && l.until.After(now)
		if !busy {
			l.holder, l.until = req.Holder, now.Add(req.TTL)
		}
		grants = append(grants, dlq.Grant{Entry: s.entry(r), Busy: busy})
	}
	return grants
}

func (s *state) settle(req dlq.SettleRequest, now time.Time) (lost []dlq.ID) {
	for _, c := range req.Changes {
		l := s.held(req.Sink, req.Holder, c.Lineage)
		if l == nil {
			lost = append(lost, c.Lineage)
			continue
		}
		l.until = now.Add(c.For)
		if c.Release {
			l.holder = ""
		}
		if len(c.Note) > 0 {
			l.note = bytes.Clone(c.Note)
		}
	}
	return lost
}

// held returns a lineage if its lease, run out or not, is the holder's.
func (s *state) held(sink, holder string, root dlq.ID) *lineage {
	if l := s.lineages[root]; l != nil && l.sink == sink && l.holder == holder {
		return l
	}
	return nil
}
