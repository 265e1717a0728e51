package outboxtest

import (
	"cmp"
	"maps"
	"slices"

	"github.com/parsec/parsec/outbox"
)

// model is one sink of an outbox, kept as plainly as the contract allows: every
// queue and count is worked out from the list of rows.
type model struct {
	// rows are in the order of their Seq.
	rows    []outbox.Row
	lastSeq int64
	uniques map[[16]byte]outbox.Time
	entries map[string]outbox.Entry
	// receipts has the Data of each batch, sorted.
	receipts []string
}

func newModel() *model {
	return &model{uniques: map[[16]byte]outbox.Time{}, entries: map[string]outbox.Entry{}}
}

func (m *model) clone() *model {
	return &model{slices.Clone(m.rows), m.lastSeq, maps.Clone(m.uniques), maps.Clone(m.entries), slices.Clone(m.receipts)}
}

func (m *model) where(matches func(outbox.Row) bool) []outbox.Row {
	return slices.DeleteFunc(slices.Clone(m.rows), func(r outbox.Row) bool { return !matches(r) })
}

func (m *model) messages() []outbox.Row { return m.where(isMessage) }

func isMessage(r outbox.Row) bool { return r.Rank != outbox.Hold }

func sameKey(a, b outbox.Row) bool {
	return a.OrderKey != "" && a.OrderKey == b.OrderKey && a.Tenant == b.Tenant
}

// front returns the first row of r's key, or r if it has no key.
func (m *model) front(r outbox.Row) outbox.Row {
	for _, other := range m.rows {
		if sameKey(other, r) && cmp.Or(cmp.Compare(other.Rank, r.Rank), cmp.Compare(other.Seq, r.Seq)) < 0 {
			r = other
		}
	}
	return r
}

func (m *model) behind(r outbox.Row) bool { return m.front(r).Seq != r.Seq }

// outcome says what a Put does with a row.
func (m *model) outcome(row outbox.NewRow, room outbox.Room, now outbox.Time) outbox.Outcome {
	inSink := int64(len(m.messages()))
	ofTenant := int64(len(m.where(func(r outbox.Row) bool { return isMessage(r) && r.Tenant == row.Tenant })))
	switch {
	case row.UniqueUntil != 0 && m.uniques[row.Unique] > now:
		return outbox.Duplicate
	case row.Force || !isMessage(row.Row) || room.Sink == 0:
		return outbox.Stored
	case inSink >= room.Sink:
		return outbox.SinkFull
	case inSink >= room.Crowded && row.Tenant != "" && ofTenant >= room.Tenant:
		return outbox.TenantFull
	}
	return outbox.Stored
}

// change applies one change, and reports whether its row existed, and whether it was late.
func (m *model) change(c outbox.Change) (found, late bool) {
	i := slices.IndexFunc(m.rows, func(r outbox.Row) bool { return r.Seq == c.Row.Seq })
	if i < 0 {
		return false, false
	}
	row := &m.rows[i]
	if c.Action == outbox.Postpone && !isMessage(*row) {
		return true, false
	}
	if len(c.Note) > 0 {
		if (c.Action == outbox.Postpone || c.Action == outbox.Annotate) && outbox.StepOf(c.Note) < outbox.StepOf(row.Note) {
			return true, true
		}
		row.Note = c.Note
	}
	switch c.Action {
	case outbox.Remove:
		m.rows = slices.Delete(m.rows, i, i+1)
	case outbox.Postpone:
		row.Due = c.Due
	case outbox.MakeHold:
		row.Rank, row.Data = outbox.Hold, nil
	case outbox.Annotate:
	}
	return true, false
}

// queue returns every row of a range, due or not.
func (m *model) queue(q outbox.Range) []outbox.Row {
	rows := m.where(func(r outbox.Row) bool {
		return r.Tenant == q.Tenant && r.Part == q.Part && isMessage(r) && !m.behind(r) &&
			(r.Due != 0) == q.Timed && r.Position().Compare(q.After) > 0 && !slices.Contains(q.Skip, r.Seq)
	})
	slices.SortFunc(rows, func(a, b outbox.Row) int { return a.Position().Compare(b.Position()) })
	if q.Newest {
		slices.Reverse(rows)
	}
	return rows
}

// scan returns every row that matches.
func (m *model) scan(req outbox.ScanRequest) []outbox.Row {
	rows := m.where(func(r outbox.Row) bool {
		switch {
		case r.Seq <= req.After, req.Before != 0 && r.Seq >= req.Before:
			return false
		case req.Seqs != nil:
			return slices.Contains(req.Seqs, r.Seq)
		}
		return isMessage(r) != req.Holds && (req.Tenant == nil || *req.Tenant == r.Tenant) &&
			(req.IDHashes == nil || slices.Contains(req.IDHashes, r.IDHash))
	})
	for i, r := range rows {
		rows[i].Behind, rows[i].Held = m.behind(r), !isMessage(m.front(r))
		if req.MaxBytes == 0 {
			rows[i].Data = nil
		}
	}
	if req.Reverse {
		slices.Reverse(rows)
	}
	return rows
}

func (m *model) lanes() (lanes []outbox.LaneStats) {
	for _, r := range m.messages() {
		if i := slices.IndexFunc(lanes, func(l outbox.LaneStats) bool { return l.Lane == r.Lane }); i >= 0 {
			lanes[i].Count++
		} else {
			lanes = append(lanes, outbox.LaneStats{Lane: r.Lane, Count: 1, Oldest: r.Accepted})
		}
	}
	slices.SortFunc(lanes, func(a, b outbox.LaneStats) int {
		return cmp.Or(cmp.Compare(a.Tenant, b.Tenant), cmp.Compare(a.Part, b.Part))
	})
	return lanes
}
