package delivery

import (
	"time"

	"github.com/parsec/parsec/outbox"
)

// ownPut is a Put that this process has made. Its senders learn of the rows from
// it, and take those that they can without reading them back.
type ownPut struct {
	rows    []outbox.NewRow
	results []outbox.PutResult
	// changes is the engine's count from before the call.
	changes int64
}

func (e *Engine) tellOfPut(put ownPut) {
	for len(put.rows) > 0 {
		n := 1
		for n < len(put.rows) && put.rows[n].Sink == put.rows[0].Sink {
			n++
		}
		if s := e.sender(put.rows[0].Sink); s != nil {
			s.rowsPut(ownPut{put.rows[:n], put.results[:n], put.changes})
		}
		put.rows, put.results = put.rows[n:], put.results[n:]
	}
}

func (s *sender) rowsPut(put ownPut) {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := s.e.Now()
	// Tenants that wait for a turn are held back by a limit, which those that wait for a read must get their share of.
	open := s.ctx != nil && s.ctx.Err() == nil && s.turns.len() == 0 && s.readsOpenAt(now) <= now && s.e.changes.Load() == put.changes
	var t *tenant
	for i := range put.rows {
		row, result := &put.rows[i].Row, put.results[i]
		if result.Outcome != outbox.Stored {
			continue
		}
		if result.Seq <= s.newestPut.Load() { // the store has lost its latest rows
			s.forgetAllRead(now)
			open = false
		}
		if t == nil || t.name != row.Tenant {
			if t != nil {
				s.review(t, now)
			}
			t = s.tenant(row.Tenant, now)
		}
		isNew := !put.rows[i].Force && row.Rank == outbox.Ordinary && row.Due == 0 // and not moved here from elsewhere
		keyIsFree := row.OrderKey == "" || result.First
		if row.OrderKey != "" && s.keysSent[tenantKey{t, row.OrderKey}] {
			keyIsFree = false
			s.hurry()
		}
		switch {
		case !s.owns(t, row.Part):
		case open && isNew && keyIsFree && result.Seq > s.newestHeld && s.mayTake(t, now):
			j := &job{Row: *row, tenant: t}
			j.Seq = result.Seq
			s.makeReady(j)
		default:
			s.noticed(t, row.Part, row.Due != 0)
		}
		s.newestPut.Store(result.Seq)
	}
	if t != nil {
		s.review(t, now)
	}
	s.dispatch(now)
}

// mayTake reports whether a tenant has room for another row, and none is known to wait for a read.
func (s *sender) mayTake(t *tenant, now outbox.Time) bool {
	return t.nextDue() > now && !t.inReads && !t.starved && !t.paused && !s.receiverOf(t).down() &&
		s.tenantOpensAt(t, now) <= now && s.rowsWanted(t, now) > 0 && s.e.memory.room(t.bytes, t.sick) > 0
}

// toldWriter returns the writer of whose rows the senders need no notices. There
// is none while a Put that failed may still take effect.
func (p *putter) toldWriter() string {
	if int64(time.Since(p.e.clock.start)) < p.unsureUntil.Load() {
		return ""
	}
	return p.key.Writer
}

// watching is how far each sender's own puts had got when the store was asked for notices.
type watching map[*sender]int64

func (e *Engine) beginWatching() (w watching) {
	for s := range e.eachSender {
		if seq := s.newestPut.Load(); seq > s.noticedUpTo.Load() {
			if w == nil {
				w = watching{}
			}
			w[s] = seq
		}
	}
	return w
}

// end follows the last of the notices.
func (w watching) end() {
	for s, seq := range w {
		s.mu.Lock()
		if seq <= s.newestPut.Load() { // or the sender has begun anew
			s.noticedUpTo.Store(seq)
		}
		s.mu.Unlock()
	}
}
