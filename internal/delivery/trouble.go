package delivery

import (
	"context"
	"time"

	"github.com/parsec/parsec/outbox"
)

// troubleName is the tenant under which a receiver's state is shared.
func (s *sender) troubleName(t *tenant) string {
	if s.route.Guard.traits.OneAddress {
		return ""
	}
	return t.name
}

// storedTrouble returns the shared state of a receiver, or nil, and its version.
func (s *sender) storedTrouble(name string) (*Trouble, int64) {
	stored, version := s.e.shared.troubleOf(s.name, name)
	if stored == (Trouble{}) {
		return nil, version
	}
	stored.Down = stored.Down && s.route.DownAfter > 0
	return &stored, version
}

// troubleWrite returns a write of a receiver's state, which lasts a little
// longer than it matters. So a tenant with nothing waiting leaves nothing behind.
func (s *sender) troubleWrite(t *tenant, state Trouble, now outbox.Time) outbox.Write {
	name := entryName(troubleEntry, s.name, s.troubleName(t))
	state.By, state.At, state.Whole = s.e.leases.id, now, s.route.Guard.traits.OneAddress
	ttl := removalTTL + max(max(state.Until, state.NextProbe).Sub(now), 0)
	if state.Prober != "" {
		ttl = probeTTL
	}
	return volatile(set(name, state, ttl))
}

// publish tells the other processes of a receiver's state.
func (s *sender) publish(t *tenant, r *receiver) {
	if r.publishing || r.trouble == nil {
		r.stale = r.publishing
		return
	}
	r.publishing, r.stale = true, false
	s.e.shared.submit(s.troubleWrite(t, *r.trouble, s.e.Now()), func(_ int64, err error) {
		s.mu.Lock()
		defer s.mu.Unlock()
		if r.publishing = false; r.stale || err != nil {
			s.publish(t, r)
		}
	})
}

// troubleChanged takes what the mirror now says of a receiver.
func (s *sender) troubleChanged(name string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	t, r := s.tenants[name], &s.whole
	switch one := s.route.Guard.traits.OneAddress; {
	case one && name != "", !one && t == nil:
		return
	case !one:
		r = &t.receiver
	}
	stored, version := s.storedTrouble(name)
	now := s.e.Now()
	switch r.version = version; {
	case r.publishing || stored != nil && stored.By == s.e.leases.id:
		// What this process has seen is as new, or newer.
	case stored == nil:
		// The entry ran out. A receiver that is down stays so until a probe says otherwise.
		if r.trouble != nil && !r.trouble.Down && !r.trouble.Throttled(now) {
			r.trouble = nil
		} else if r.trouble != nil {
			r.trouble.Prober = ""
		}
	default:
		if r.down() && !stored.Down {
			r.cut, r.failures = now, 0
		}
		if r.trouble != nil {
			stored.Until = max(stored.Until, r.trouble.Until)
		}
		r.trouble = stored
	}
	if t != nil {
		s.review(t, now)
	}
	s.dispatch(now)
}

// claimProbe reports whether this process, and no other, makes a receiver's next probe.
func (s *sender) claimProbe(ctx context.Context, t *tenant) bool {
	s.mu.Lock()
	r := s.receiverOf(t)
	if !r.down() {
		s.mu.Unlock()
		return true
	}
	state := *r.trouble
	state.Prober = s.e.leases.id
	w := s.troubleWrite(t, state, s.e.Now())
	w.Version = r.version
	s.mu.Unlock()

	version, _ := s.e.shared.write(ctx, w)
	s.mu.Lock()
	defer s.mu.Unlock()
	if r.down() && version != 0 {
		r.trouble.Prober = s.e.leases.id
	} else if r.down() {
		r.trouble.NextProbe = max(r.trouble.NextProbe, s.e.Now().Add(min(firstPause, s.route.ProbeAfter)+time.Microsecond))
	}
	return version != 0
}

// endProbe lets the next probe be made, by any process.
func (s *sender) endProbe(t *tenant, r *receiver) {
	r.probing = false
	if r.down() && r.trouble.Prober == s.e.leases.id {
		r.trouble.Prober = ""
		s.publish(t, r)
	}
}
