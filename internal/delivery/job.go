package delivery

import (
	"github.com/parsec/parsec/outbox"
)

// job is a row in a sender's hands.
type job struct {
	outbox.Row
	tenant *tenant
	size   int64
	stage  stage
	// place is its index in the tenant's active jobs.
	place int
	began outbox.Time
	// sinkPace and tenantPace are as its turn left them.
	sinkPace, tenantPace pace
	// inWindow is set while it counts as a send in flight. That lasts until its
	// result is stored, so a crash repeats no more than the sends in flight.
	inWindow bool
	// probe is set if it tests a receiver that is down, and careful if it is recorded before it begins.
	probe, careful bool
	// expired is set if it is in hand only to be parked.
	expired bool
	// recalled is set if someone has changed the tenant's rows since it was read, or has had
	// its slice, erased if that change was an erase, and unheeded if its maker is waiting for this job.
	recalled, erased, unheeded bool
	// cancelled is set if a cancel has removed its row.
	cancelled bool

	// The rest belongs to the job's goroutine, until that hands over a result.
	progress Progress
	untried  bool
	result   result
	receipt  *outbox.Receipt
	// stored, unless nil, is told whether the change was made. The job then goes on.
	stored chan error
	// tried counts the calls of the store that failed, and may yet have made the change.
	tried int
}

type stage uint8

const (
	ready stage = iota
	sending
	parking
	storing
)

// jobOverhead is about what a job takes besides its Data and Note.
const jobOverhead = 512

// hold takes a job in hand.
func (s *sender) hold(j *job) {
	j.size = int64(len(j.Data) + len(j.Note) + jobOverhead)
	j.tenant.bytes += j.size
	s.e.memory.add(j.size, j.tenant.sick)
	s.inHand[j.Seq], s.newestHeld = j, max(s.newestHeld, j.Seq)
}

// makeReady takes a job in hand, to wait for its tenant's turn.
func (s *sender) makeReady(j *job) {
	s.hold(j)
	j.tenant.ready.push(j)
	s.buffered++
}

func (s *sender) letGo(j *job) {
	j.tenant.bytes -= j.size
	s.e.memory.add(-j.size, j.tenant.sick)
	delete(s.inHand, j.Seq)
	if s.setBackFrom != 0 && !j.expired && inFuture(j.Due, s.e.Now()) {
		s.rescheduleAll() // it was due when it was read, and a pass leaves out what is in hand
	}
	j.Data, j.Note = nil, nil // jobs that were read together share an allocation
}

// activate takes a job that is in hand to a later stage than ready.
func (s *sender) activate(j *job, stage stage) {
	t := j.tenant
	j.stage, j.place = stage, len(t.active)
	t.active = append(t.active, j)
	if j.OrderKey != "" {
		s.keysSent[tenantKey{t, j.OrderKey}] = true
	}
}

// start begins the first of a tenant's ready jobs.
func (s *sender) start(t *tenant, r *receiver, now outbox.Time) {
	j := t.ready.pop()
	s.buffered--
	if j.OrderKey != "" && s.keysSent[tenantKey{t, j.OrderKey}] {
		// A replay has come to the front of a key while the row that was there is being sent.
		s.letGo(j)
		t.keyBusy = true
		return
	}
	s.activate(j, sending)
	if t.sending == 0 {
		t.progressed = now
	}
	j.began, j.inWindow = now, true
	t.sending++
	s.sending++
	s.e.sends.add(1, t.sick)
	s.share.starts, s.share.peak = s.share.starts+1, max(s.share.peak, s.sending)

	s.pace.take(now, s.share.Rate)
	t.pace.take(now, s.route.TenantRate)
	j.sinkPace, j.tenantPace = s.pace, t.pace
	if r.slow != nil {
		r.slow.started(now)
	}
	if j.probe = j.probe && r.down(); j.probe {
		r.probing = true
	}
	if j.careful = t.careful > 0; j.careful {
		t.careful--
	}
	route := s.route
	s.jobs.Go(func() { s.deliver(j, route) })
}

func (s *sender) leaveWindow(j *job) {
	if j.inWindow {
		j.inWindow = false
		j.tenant.sending--
		s.sending--
		s.e.sends.add(-1, j.tenant.sick)
	}
}

// finish ends an active job, whose row is gone or will be read again.
func (s *sender) finish(j *job, now outbox.Time) {
	t := j.tenant
	s.leaveWindow(j)
	s.letGo(j)
	t.starved = false
	last := len(t.active) - 1
	t.active[j.place], t.active[last].place = t.active[last], j.place
	t.active[last], t.active = nil, t.active[:last]
	if j.expired {
		s.expiring, s.expiringBytes = s.expiring-1, s.expiringBytes-j.size
	}
	if j.unheeded {
		if s.unheeded--; s.unheeded == 0 {
			s.e.shared.wake.Send()
		}
	}
	if j.OrderKey != "" {
		delete(s.keysSent, tenantKey{t, j.OrderKey})
		if t.keyBusy {
			t.keyBusy = false
			s.readAgain(t, now)
			return
		}
	}
	if j.recalled {
		// Its due time may have been changed, or its result refused, and a read skipped it because it was in hand.
		s.expect(t, j.Part, outbox.Position{Due: 1})
		s.expect(t, j.Part, j.Position())
	}
	s.review(t, now)
}

// giveBack ends a job that changed nothing, so that its row is read again.
func (s *sender) giveBack(j *job) {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := s.e.Now()
	if j.probe {
		s.endProbe(j.tenant, s.receiverOf(j.tenant))
	}
	s.expectAll(j.tenant, j.Part) // if its row has gone, another may have come to the front
	s.finish(j, now)
	s.dispatch(now)
}
