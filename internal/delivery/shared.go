package delivery

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/parsec/parsec/internal/errcode"
	"github.com/parsec/parsec/internal/work"
	"github.com/parsec/parsec/outbox"
)

const (
	// The store is asked for news this often while new messages or other processes
	// are about, and otherwise this often.
	busyPoll = 40 * time.Millisecond
	idlePoll = 250 * time.Millisecond
	// busyFor is how long after a new message others are expected.
	busyFor = 5 * time.Second
)

// shared keeps the mirror up to date, and makes this process's writes of
// entries. One call of Store.Sync serves every sink.
type shared struct {
	mirror
	e    *Engine
	wake work.Signal

	queueMu sync.Mutex
	queue   []queuedWrite
	waiters []chan error // for the next exchange that leaves nothing unread

	// The rest belongs to the goroutine that calls exchange.
	since  int64
	cursor string
	// reread has the names that have been read since the mirror began anew, or is nil.
	reread map[string]bool
	// heard is when the last exchange that succeeded began, and steadySince when the last gap ended.
	heard, steadySince time.Time
	pruned, lastNotice time.Time
	failing            bool
	// cutOff is set after a call has failed. The store may then have restarted, and lost its last writes.
	cutOff bool
}

// queuedWrite is answered, once the mirror has caught up with it, with its new
// version, or zero if it was refused.
type queuedWrite struct {
	outbox.Write
	done func(version int64, err error)
}

func newShared(e *Engine) *shared {
	return &shared{e: e, wake: work.NewSignal(), pruned: time.Now(), mirror: mirror{
		versions: map[string]entryVersion{}, processes: map[string]process{}, sinks: map[string]*sinkEntries{},
	}}
}

// submit has an entry written soon. The done function may be nil, and must not block.
func (s *shared) submit(w outbox.Write, done func(version int64, err error)) {
	s.queueMu.Lock()
	s.queue = append(s.queue, queuedWrite{w, done})
	s.queueMu.Unlock()
	s.wake.Send()
}

// submitUntilWritten is submit for an unconditional write that must not be lost.
func (s *shared) submitUntilWritten(w outbox.Write) {
	s.submit(w, func(_ int64, err error) {
		if err != nil {
			s.submitUntilWritten(w)
		}
	})
}

// write is submit for a caller that waits.
func (s *shared) write(ctx context.Context, w outbox.Write) (version int64, err error) {
	if s.e.Outbox == nil {
		return 0, errNoOutbox
	}
	answer := make(chan error, 1)
	var written int64
	s.submit(w, func(version int64, err error) { written = version; answer <- err })
	if err := s.await(ctx, answer); err != nil {
		return 0, err
	}
	return written, nil
}

// refresh returns once the mirror has all that was written before the call.
func (s *shared) refresh(ctx context.Context) error {
	if s.e.Outbox == nil {
		return errNoOutbox
	}
	answer := make(chan error, 1)
	s.queueMu.Lock()
	s.waiters = append(s.waiters, answer)
	s.queueMu.Unlock()
	s.wake.Send()
	return s.await(ctx, answer)
}

// ErrClosed is the error of a call that comes after Close.
var ErrClosed = errcode.Unavailable.Errorf("parsec is closed, and takes no more messages")

func (s *shared) await(ctx context.Context, answer <-chan error) error {
	select {
	case err := <-answer:
		return err
	case <-ctx.Done():
		return errcode.Unavailable.Errorf("waiting for the outbox: %w", ctx.Err())
	case <-s.e.detached.Done():
		return ErrClosed
	}
}

func (s *shared) run(ctx context.Context) {
	timer := time.NewTimer(0)
	defer timer.Stop()
	for ctx.Err() == nil {
		select {
		case <-timer.C:
		case <-s.wake:
		case <-ctx.Done():
			continue
		}
		timer.Reset(s.interval())
		if !s.catchUp(ctx) {
			work.Sleep(ctx, min(idlePoll, s.e.LeaseTTL/4))
		}
	}
	s.queueMu.Lock()
	unwritten := len(s.queue) > 0
	s.queueMu.Unlock()
	if unwritten {
		s.catchUp(s.e.detached)
	}
	s.e.leases.leave(s.e.detached)
}

func (s *shared) interval() time.Duration {
	every := idlePoll
	if !s.e.NoWorkers && (time.Since(s.lastNotice) < busyFor || s.e.leases.hasPeers) {
		every = busyPoll
	}
	return min(every, s.e.LeaseTTL/8)
}

// readAtStart fills the mirror, if the store answers.
func (s *shared) readAtStart(ctx context.Context) {
	for more := true; more; {
		_, more, _ = s.exchange(ctx, nil) // run reports a failure
	}
}

// catchUp makes the queued writes and reads all that is new, and reports whether it could.
func (s *shared) catchUp(ctx context.Context) bool {
	s.e.leases.renew()
	s.queueMu.Lock()
	writes, waiters := s.takeWrites(), s.waiters
	s.waiters = nil
	s.queueMu.Unlock()

	began := time.Now()
	written, more, err := s.exchange(ctx, writes)
	for more && err == nil {
		_, more, err = s.exchange(ctx, nil)
	}
	if err == nil {
		s.forgetRefused(writes, written)
		s.dropLapsed(began)
	}
	for i, w := range writes {
		if w.done != nil && err != nil {
			w.done(0, err)
		} else if w.done != nil {
			w.done(written[i], nil)
		}
	}
	if err == nil {
		s.e.leases.review(began)
	}
	for _, waiter := range waiters {
		waiter <- err
	}
	s.report(ctx, err)
	return err == nil
}

// forgetRefused drops the entries that refused a write though nobody had changed them, and so are gone.
func (s *shared) forgetRefused(writes []queuedWrite, written []int64) {
	for i, w := range writes {
		if written[i] == 0 && w.Version != 0 && s.version(w.Name).version == w.Version {
			s.take(outbox.Entry{Name: w.Name}, time.Now())
		}
	}
}

// takeWrites takes a batch from the queue, with one write at most for each name.
func (s *shared) takeWrites() (writes []queuedWrite) {
	if len(s.queue) == 0 {
		return nil
	}
	// The heartbeat goes first, however many tenants are in trouble.
	if i := slices.IndexFunc(s.queue, func(w queuedWrite) bool { return w.Name[0] == processEntry }); i > 0 {
		heartbeat := s.queue[i]
		s.queue = slices.Insert(slices.Delete(s.queue, i, i+1), 0, heartbeat)
	}
	names, size := map[string]bool{}, 0
	s.queue = slices.DeleteFunc(s.queue, func(w queuedWrite) bool {
		if len(writes) == outbox.MaxBatch || size > batchBytes || names[w.Name] {
			return false
		}
		writes, names[w.Name], size = append(writes, w), true, size+len(w.Value)
		return true
	})
	if len(s.queue) > 0 {
		s.wake.Send()
	}
	return writes
}

func (s *shared) exchange(ctx context.Context, writes []queuedWrite) (written []int64, more bool, err error) {
	began := time.Now()
	if !s.heard.IsZero() && began.Sub(s.heard) > removalTTL/2 {
		s.beginAnew()
	}
	req := outbox.SyncRequest{Since: s.since, Watch: !s.e.NoWorkers, Cursor: s.cursor, Writes: make([]outbox.Write, len(writes))}
	for i, w := range writes {
		req.Writes[i] = w.Write
	}
	req.Writer = s.e.puts.toldWriter()
	watching := s.e.beginWatching()
	var news outbox.SyncResult
	// A short limit leaves time to try another connection before the lease runs out.
	limited := store{s.e.Outbox, min(s.e.StoreTimeout, max(s.e.LeaseTTL/2, time.Second))}
	if err := limited.call(ctx, "reading the outbox", func(ctx context.Context) (err error) {
		news, err = s.e.Outbox.Sync(ctx, req)
		return err
	}); err != nil {
		s.cutOff = s.cutOff || !s.heard.IsZero() && ctx.Err() == nil
		return nil, false, err
	}
	ended := time.Now()
	setback := s.e.clock.follow(news.Now, began, ended)
	stepped := setback >= noticedSetback && !s.heard.IsZero()
	if stepped {
		for sender := range s.e.eachSender {
			sender.clockSetBack(setback)
		}
	}
	if !s.heard.IsZero() && ended.Sub(s.heard) > s.e.LeaseTTL/2 {
		s.steadySince = ended
	}
	s.heard = began
	s.notify(news)
	s.e.puts.inbox.heard(news.Arrivals)
	// If a Put failed during the call, the cursor stays: that Put's notices may have been left out.
	if req.Cursor == "" || req.Writer == "" || s.e.puts.toldWriter() != "" {
		if s.cursor = news.Cursor; !news.More {
			watching.end()
		}
	}
	if stepped || s.cutOff || news.Version < s.since {
		s.cutOff = false
		s.beginAnew()
		return news.Written, true, nil
	}
	s.since = news.Version
	for _, entry := range news.Entries {
		if s.reread != nil {
			s.reread[entry.Name] = true
		}
		s.take(entry, ended)
	}
	if s.reread != nil && !news.More {
		// A heartbeat that is gone is left to dropLapsed, which gives its process time.
		for _, name := range s.names(func(name string, _ entryVersion) bool { return !s.reread[name] && name[0] != processEntry }) {
			s.take(outbox.Entry{Name: name}, ended)
		}
		s.reread = nil
	}
	return news.Written, news.More, nil
}

// beginAnew is for a process that may have missed removals and changes, or has their times wrong.
func (s *shared) beginAnew() {
	s.since, s.reread, s.e.leases.toHeed = 0, map[string]bool{}, 0
	for sender := range s.e.eachSender {
		sender.readAnew()
	}
}

func (s *shared) notify(news outbox.SyncResult) {
	if len(news.Notices) > 0 {
		s.lastNotice = time.Now()
		s.e.notify(news.Notices)
	}
	if news.Missed {
		for sender := range s.e.eachSender {
			sender.readAnew()
		}
	}
}

// take puts an entry in the mirror, and tells those whom it concerns.
func (s *shared) take(entry outbox.Entry, read time.Time) {
	before, known := s.process(entry.Name[1:])
	isNew := s.version(entry.Name).version == 0
	s.apply(entry, read, s.e.clock.at(read))
	sinkName, tenant, hasTenant := strings.Cut(entry.Name[1:], "\x00")
	switch entry.Name[0] {
	case processEntry:
		if after, alive := s.process(entry.Name[1:]); alive != known || !maps.Equal(before.Sinks, after.Sinks) {
			s.e.leases.changed = true
		}
	case leaseEntry, settingsEntry, historyEntry:
		s.e.leases.changed = true
	case troubleEntry:
		if sender := s.e.sender(sinkName); sender != nil {
			sender.troubleChanged(tenant)
		}
	case pauseEntry:
		if sender := s.e.sender(sinkName); sender != nil {
			sender.pauseChanged(tenant, hasTenant)
		}
		s.e.leases.heed(entry.Version)
	case suspensionEntry:
		for sender := range s.e.eachSender {
			sender.pauseChanged("", false)
		}
		s.e.leases.heed(entry.Version)
	case changeEntry:
		c, _ := decodeEntry[change](entry.Value)
		if isNew { // when it is read again, it says nothing of the jobs begun since
			s.e.rowsChanged(c)
		}
		if !c.Coming {
			s.e.leases.heed(entry.Version)
		}
	}
}

// dropLapsed forgets the entries whose time had run out before the store was asked.
func (s *shared) dropLapsed(asked time.Time) {
	// When the store comes back, every lease has run out. Their holders get time to renew them.
	if time.Since(s.steadySince) > s.e.LeaseTTL/2 {
		for _, name := range s.lapsedProcesses(asked) {
			s.take(outbox.Entry{Name: name}, asked)
		}
	}
	if asked.Sub(s.pruned) > removalTTL/2 {
		s.pruned = asked
		for _, name := range s.names(func(name string, v entryVersion) bool { return name[0] != processEntry && v.lapsedBy(asked) }) {
			s.take(outbox.Entry{Name: name}, asked)
		}
	}
}

func (s *shared) report(ctx context.Context, err error) {
	switch {
	case s.e.NoWorkers || errors.Is(ctx.Err(), context.Canceled):
	case err != nil && !s.failing:
		s.e.Logger.Error("cannot read the outbox; its messages wait", "error", err)
	case err == nil && s.failing:
		s.e.Logger.Info("the outbox can be read again")
	}
	s.failing = err != nil
}
