package storetest

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/parsec/parsec/dlq"
)

// The only two durations in use. A long one never passes during a test.
const (
	long  = time.Hour
	brief = time.Millisecond
)

// timer is what is known of a lease's end.
type timer int

const (
	passed   timer = iota
	unsure         // a brief duration, which may have passed by now
	orphaned       // a long lease from before the store was reopened, which it may treat as run out
	running        // a long duration
)

func timerFor(d time.Duration) timer {
	if d == long {
		return running
	}
	return unsure
}

// lineage is the state of a lineage that has been leased.
type lineage struct {
	holder string // empty once released
	timer  timer
	note   string
}

// state is the simplest thing that knows what a store should hold.
type state struct {
	retention dlq.Retention
	records   []dlq.Record // of all sinks, as added
	lineages  map[dlq.ID]lineage
	newest    map[string]dlq.ID
	trimmed   map[string]int64
}

func newState(retention dlq.Retention) *state {
	return &state{retention: retention, lineages: map[dlq.ID]lineage{}, newest: map[string]dlq.ID{}, trimmed: map[string]int64{}}
}

func (s *state) clone() *state {
	return &state{s.retention, slices.Clone(s.records), maps.Clone(s.lineages), maps.Clone(s.newest), maps.Clone(s.trimmed)}
}

func (s *state) where(match func(dlq.Record) bool) []dlq.Record {
	return slices.DeleteFunc(slices.Clone(s.records), func(r dlq.Record) bool { return !match(r) })
}

func (s *state) log(sink string) []dlq.Record {
	return s.where(func(r dlq.Record) bool { return r.Sink == sink })
}

func (s *state) members(root dlq.ID) (ids []dlq.ID) {
	for _, r := range s.records {
		if r.Root() == root {
			ids = append(ids, r.ID)
		}
	}
	return ids
}

func (s *state) entry(id dlq.ID) (dlq.Entry, bool) {
	i := slices.IndexFunc(s.records, func(r dlq.Record) bool { return r.ID == id })
	if i < 0 {
		return dlq.Entry{}, false
	}
	r := s.records[i]
	r.Note = []byte(s.lineages[r.Root()].note)
	return dlq.Entry{Record: r, Members: s.members(r.Root())}, true
}

func (s *state) holds(sink, holder string, root dlq.ID) bool {
	return s.lineages[root].holder == holder &&
		slices.ContainsFunc(s.records, func(r dlq.Record) bool { return r.Sink == sink && r.Root() == root })
}

func (s *state) remove(sink string, match func(dlq.Record) bool) {
	s.records = s.where(func(r dlq.Record) bool { return r.Sink != sink || !match(r) })
	maps.DeleteFunc(s.lineages, func(root dlq.ID, _ lineage) bool { return len(s.members(root)) == 0 })
}

// retime moves the timers of the lineages that match.
func (s *state) retime(to timer, match func(lineage) bool) {
	for root, l := range s.lineages {
		if match(l) {
			l.timer = to
			s.lineages[root] = l
		}
	}
}

// same compares values as they print, which makes nil and empty slices equal.
func same[T any](what string, got, want T) error {
	if g, w := fmt.Sprintf("%+v", got), fmt.Sprintf("%+v", want); g != w {
		return fmt.Errorf("%s:\n got %s\nwant %s", what, g, w)
	}
	return nil
}
