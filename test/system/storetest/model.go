// Package storetest compares a dlq.Store with a simple model of the contract,
// under random calls made one at a time ([Model]) and at once ([Linearizable]).
// These checks need third-party libraries, so they are not in package conformance.
//
// Importing the package gives rapid a fixed seed and a short run. For another
// or a longer one, pass -rapid.seed and -rapid.checks to "go test".
package storetest

import (
	"context"
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/parsec/parsec/conformance"
	"github.com/parsec/parsec/dlq"
)

// Flags are rapid's only settings. They are set before the command line is
// parsed so that it overrides them, and so that parallel tests only read them.
func init() {
	for name, value := range map[string]string{"seed": "1", "checks": "25", "nofailfile": "true"} {
		if _, given := os.LookupEnv("RAPID_" + strings.ToUpper(name)); given {
			continue
		}
		if err := flag.Set("rapid."+name, value); err != nil {
			panic(err)
		}
	}
}

// Model applies random sequences of calls to the harness's stores, under each
// kind of retention, and checks every answer against the model. A failing
// sequence is shrunk before it is printed.
func Model(t testing.TB, h conformance.Harness) {
	t.Helper()
	var subjects []*subject
	for _, retention := range []dlq.Retention{{}, {Capacity: 5}, {MaxLen: 4}} {
		s := &subject{retention: retention, storage: h.New(t, retention)}
		s.open(t)
		subjects = append(subjects, s)
	}
	runs := 0
	rapid.Check(t, func(rt *rapid.T) {
		// New sinks are as good as new storage, and far cheaper.
		runs++
		s := subjects[rapid.IntRange(0, len(subjects)-1).Draw(rt, "retention")]
		m := &machine{subject: s, ctx: rt.Context(), state: newState(s.retention), client: &client{
			store: s.store, known: &known{}, key: dlq.Key{Writer: "writer"},
			sinks: []string{fmt.Sprint("a", runs), fmt.Sprint("b", runs)},
			draw:  func(n int) int { return rapid.IntRange(0, n-1).Draw(rt, "choice") },
		}}
		m.step(rt, m.client.add())
		rt.Repeat(m.actions(t))
		m.audit(rt)
	})
}

// subject is one storage and the store now open on it.
type subject struct {
	retention dlq.Retention
	storage   conformance.Storage
	store     dlq.Store
}

func (s *subject) open(t testing.TB) {
	store, err := s.storage.Open(t.Context())
	s.store = opened(t, store, err)
}

// machine is one run of the model test.
type machine struct {
	*subject
	ctx    context.Context
	client *client
	state  *state
}

func (m *machine) actions(t testing.TB) map[string]func(*rapid.T) {
	c := m.client
	actions := map[string]func(*rapid.T){
		"wait": func(*rapid.T) { waitOutBrief(m.state) },
		"rare": func(rt *rapid.T) {
			switch c.draw(4) {
			case 2:
				m.step(rt, c.addFirst(110)) // more than a store that trims in blocks needs
			case 3:
				m.reopen(t, rt)
			default:
				m.step(rt, &statCall{sink: c.sink()})
			}
		},
	}
	for name, next := range map[string]func() call{
		"add": c.add, "add members": c.addMembers, "repeat add": c.repeatAdd, "get": c.get, "scan": c.scan,
		"lease": c.lease, "settle": c.settle, "remove": c.remove,
	} {
		actions[name] = func(rt *rapid.T) { m.step(rt, next()) }
	}
	return actions
}

func (m *machine) step(rt *rapid.T, c call) {
	err := m.client.run(m.ctx, c)
	if err == nil {
		err = c.apply(m.state)
	}
	rt.Logf("%T %+v", c, c)
	if err != nil {
		// rapid shrinks only while the message stays the same, and ids do not.
		rt.Log(err)
		rt.Fatalf("the store and the model disagree at a %T", c)
	}
	if add, ok := c.(*addCall); ok && m.retention.MaxLen > 0 {
		m.step(rt, &statCall{sink: add.Sink, mayTrim: add.Holder == "" && add.repeatOf == nil})
	}
}

func (m *machine) reopen(t testing.TB, rt *rapid.T) {
	if err := m.store.Close(); err != nil {
		rt.Fatalf("Close: %v", err)
	}
	m.open(t)
	m.client.store = m.store
	m.state.retime(orphaned, func(l lineage) bool { return l.holder != "" && l.timer == running })
}

// audit compares what the run may have left unread.
func (m *machine) audit(rt *rapid.T) {
	waitOutBrief(m.state)
	for _, sink := range m.client.sinks {
		m.step(rt, &statCall{sink: sink})
		m.step(rt, &scanCall{ScanRequest: dlq.ScanRequest{Sink: sink, Limit: dlq.MaxBatch, MaxBytes: 1 << 20, Notes: true}})
		m.step(rt, &leaseCall{LeaseRequest: dlq.LeaseRequest{Sink: sink, Holder: "auditor", TTL: long, IDs: m.client.ids(6)}})
	}
}

// waitOutBrief lets every brief duration pass, even on a clock that counts
// whole milliseconds. A slow machine only makes that more certain.
func waitOutBrief(s *state) {
	time.Sleep(3 * brief)
	s.retime(passed, func(l lineage) bool { return l.timer == unsure })
}
