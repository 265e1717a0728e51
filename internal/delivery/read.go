package delivery

import (
	"cmp"
	"context"
	"slices"

	"github.com/parsec/parsec/outbox"
)

const (
	// maxBuffered is about the most rows that a sender reads before it can send them.
	maxBuffered = 16_384
	// maxTurns is how many tenants may wait for their turn with rows in memory.
	maxTurns = 2048
	// probeChoice is how many tenants are looked through for an untried message.
	probeChoice = 1000
)

// readsOpenAt returns when the sender may read more rows.
func (s *sender) readsOpenAt(now outbox.Time) outbox.Time {
	at := s.wholeOpensAt(now)
	switch {
	case s.paused || s.turns.len() >= maxTurns || !s.e.leases.mayStart():
		return never
	case at != 0 && s.whole.down() && s.turns.len() > 0:
		return never // its probe has been read
	case at == 0 || at == never || s.whole.down():
		return at
	}
	return at.Add(-readAhead)
}

// wantsRows reports whether a tenant is running out of the rows that it has read.
func (s *sender) wantsRows(t *tenant, now outbox.Time) bool {
	return s.rowsWanted(t, now) > t.ready.len()
}

// rowsWanted returns how many more rows to read for a tenant. One that is sick
// gets only what it can send at once.
func (s *sender) rowsWanted(t *tenant, now outbox.Time) int {
	r := s.receiverOf(t)
	if r.down() {
		return 1 - t.ready.len()
	}
	want := int(t.window - t.sending)
	if !t.sick {
		want += max(0, min(int(4*t.window), (maxBuffered-s.buffered)/16))
	}
	least, limits := 8, &s.route.Guard.limits
	if limits.Rate > 0 || limits.Concurrency > 0 {
		least = 1 // or the tenants that have been read would get several turns for each of the others'
	}
	want = min(want, outbox.MaxBatch, max(least, maxBuffered/2/(1+s.turns.len()+s.reads.len())))
	rates := [...]float64{s.route.TenantRate, limits.Rate, 0}
	if r.slow != nil {
		rates[2] = r.slow.limit(now)
	}
	for _, rate := range rates {
		if rate > 0 {
			want = int(min(float64(want), 2+rate*readAhead.Seconds()/2))
		}
	}
	return want - t.ready.len()
}

// reading is one call of Store.Read.
type reading struct {
	req outbox.ReadRequest
	// tenants has the tenant of each range.
	tenants []*tenant
	rows    int
	// handed has the rows that another process was sending when the read began.
	handed map[int64]bool
}

// readRows reads for the tenants that need rows, and reports whether there were any.
func (s *sender) readRows(ctx context.Context) (bool, error) {
	s.mu.Lock()
	read := s.planRead(s.e.Now())
	s.mu.Unlock()
	if len(read.tenants) == 0 {
		return false, nil
	}
	var results []outbox.RangeResult
	err := s.e.store.call(ctx, "reading the outbox", func(ctx context.Context) (err error) {
		results, err = s.e.Outbox.Read(ctx, read.req)
		return err
	})

	s.mu.Lock()
	defer s.mu.Unlock()
	now := s.e.Now()
	for from := 0; from < len(read.tenants); {
		t, to := read.tenants[from], from+1
		for to < len(read.tenants) && read.tenants[to] == t {
			to++
		}
		if err != nil || t.outdated {
			s.forgetRead(t, read.req.Ranges[from:to])
		} else {
			s.takeRows(t, read.req.Ranges[from:to], results[from:to], read.handed)
		}
		t.reading, t.outdated = false, false
		s.review(t, now)
		from = to
	}
	s.dispatch(now)
	return true, err
}

func (s *sender) planRead(now outbox.Time) *reading {
	read := &reading{req: outbox.ReadRequest{Sink: s.name, Now: now, MaxBytes: batchBytes}, handed: s.share.handed}
	if s.reads.len() == 0 || s.readsOpenAt(now) > now {
		return read
	}
	probing := s.route.Guard.traits.OneAddress && s.whole.down()
	if probing {
		s.chooseProbe()
	}
	for s.reads.len() > 0 && len(read.tenants) <= outbox.MaxBatch-2*outbox.Parts && read.rows <= 2*outbox.MaxBatch {
		t := s.reads.pop()
		t.inReads = false
		if s.planTenant(read, t, now); !t.reading {
			s.review(t, now)
		} else if probing {
			break
		}
	}
	if len(read.tenants) == 0 {
		s.dispatch(now)
	}
	return read
}

// chooseProbe brings forward the tenant with the newest untried message, as far as that is known.
func (s *sender) chooseProbe() {
	waiting := s.reads.items
	var i int
	if s.newest != nil && s.newest.inReads && s.newest.hasUntried() {
		i = slices.Index(waiting, s.newest)
	} else {
		i = slices.IndexFunc(waiting[:min(len(waiting), probeChoice)], (*tenant).hasUntried)
	}
	if i > 0 {
		waiting[0], waiting[i] = waiting[i], waiting[0]
	}
}

// planTenant asks for an equal part of a tenant's rows from each queue that has some due.
func (s *sender) planTenant(read *reading, t *tenant, now outbox.Time) {
	down, at := s.receiverOf(t).down(), s.tenantOpensAt(t, now)
	if t.paused || t.nextDue() > now || !s.wantsRows(t, now) || at > now.Add(readAhead) || at > now && down {
		return
	}
	room := s.e.memory.room(t.bytes, t.sick)
	if room == 0 {
		s.starve(t, now)
		return
	}
	newest := down && t.hasUntried()
	asked := func(i int) bool { return t.queues[i].next <= now && (!newest || !isTimed(i)) }
	queues := 0
	for i := range t.queues {
		if asked(i) {
			queues++
		}
	}
	limit := (s.rowsWanted(t, now) + queues - 1) / queues
	for i := range t.queues {
		if !asked(i) {
			continue
		}
		r := outbox.Range{
			Tenant: t.name, Part: partOf(i), Timed: isTimed(i), After: t.queues[i].after, Newest: newest,
			Limit: limit, MaxBytes: int(max(room/int64(queues), 1)),
		}
		for _, jobs := range [...][]*job{t.ready.items, t.active} {
			for _, j := range jobs {
				if queueIndex(j.Part, j.Due != 0) == i && j.Position().Compare(r.After) > 0 {
					r.Skip = append(r.Skip, j.Seq)
				}
			}
		}
		t.queues[i] = queue{after: unread(), next: never}
		read.req.Ranges, read.tenants, read.rows = append(read.req.Ranges, r), append(read.tenants, t), read.rows+limit
	}
	t.reading = true
}

// forgetRead puts a tenant's queues back as they were before a read.
func (s *sender) forgetRead(t *tenant, ranges []outbox.Range) {
	for _, r := range ranges {
		s.advance(t, &r, r.After, r.After.Due)
	}
}

// advance moves a queue on after a read, but no further than it has been rewound meanwhile.
func (s *sender) advance(t *tenant, r *outbox.Range, after outbox.Position, next outbox.Time) {
	q := &t.queues[queueIndex(r.Part, r.Timed)]
	if !s.owns(t, r.Part) {
		*q = queue{next: never}
		return
	}
	if after.Compare(q.after) < 0 {
		q.after = after
	}
	q.next = min(q.next, next)
}

func (s *sender) takeRows(t *tenant, ranges []outbox.Range, results []outbox.RangeResult, handed map[int64]bool) {
	from := t.ready.len()
	for i := range ranges {
		r, rows := &ranges[i], results[i].Rows
		after, next := r.After, never
		if results[i].More {
			next = results[i].NextDue
		}
		if len(rows) > 0 && !r.Newest {
			after = rows[len(rows)-1].Position()
		}
		s.advance(t, r, after, next)
		jobs := make([]job, len(rows))
		for k, row := range rows {
			switch {
			case handed[row.Seq] && !s.share.handed[row.Seq]:
				s.expect(t, r.Part, row.Position()) // its send ended during the read
			case handed[row.Seq]:
				row.Data, row.Note = nil, nil
				s.share.passedOver[row.Seq] = row
				if r.Newest {
					t.queues[queueIndex(r.Part, false)].next = never // or it would be read without end
				}
			case s.inHand[row.Seq] == nil && s.owns(t, r.Part):
				jobs[k] = job{Row: row, tenant: t}
				s.makeReady(&jobs[k])
			}
		}
	}
	taken := t.ready.items[from:]
	slices.SortFunc(taken, func(a, b *job) int { return cmp.Compare(a.Seq, b.Seq) })
	if s.receiverOf(t).down() && len(taken) > 0 {
		probe := taken[len(taken)-1]
		if !ranges[0].Newest { // of those that have been tried, the one that has waited longest
			probe = slices.MinFunc(taken, func(a, b *job) int { return a.Position().Compare(b.Position()) })
		}
		t.ready.items = slices.DeleteFunc(t.ready.items, func(j *job) bool { return j == probe })
		s.dropReady(t)
		probe.probe = true
		t.ready.push(probe)
	}
}
