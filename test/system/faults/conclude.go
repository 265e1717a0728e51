//go:build linux

package main

import (
	"bytes"
	"cmp"
	_ "embed"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/internal/service"
	"github.com/parsec/parsec/internal/work"
	"github.com/parsec/parsec/test/system/faults/witness"
	"github.com/parsec/parsec/test/system/rig"
)

//go:embed unsettled.lua
var unsettledScript string

// conclude lets the servers finish what they hold, with no restart, and audits the history.
func (s *site) conclude() witness.Audit {
	s.note("the traffic has stopped")
	server := s.servers[0]
	s.auditMoves()
	if s.shop != nil {
		s.settleTransactions()
	}
	s.healTenants(server)
	s.releaseSendTimes(server)
	s.awaitNone("unsettled", func() []string {
		for _, name := range s.parkingSinks() {
			s.tend(server, name, true)
		}
		s.replayCrashed(server, tenantsName) // a send that hangs can be in flight at one kill after another
		return s.unsettled()
	})
	// Automatic replay goes on, and must deliver nothing while the stores are read.
	s.receiver.SetMood(witness.Failing)
	work.Sleep(s.Context(), lease)
	takeStock(s, server, s.history)
	audit := s.history.Audit()
	s.audits = append(s.audits, audit)

	// A lineage whose lease is stuck cannot be discarded.
	s.awaitNone("still leased", func() (left []string) {
		for _, w := range s.workloads() {
			if summary, err := server.DiscardAll(s.Context(), dlq.Bulk{Sink: w.name, All: true}); err != nil || summary.Matched > 0 {
				left = append(left, fmt.Sprintf("%d of %d lineages of %s (%v)", summary.Skipped, summary.Matched, w.name, err))
			}
		}
		return left
	})
	// Postgres alone clears something later: a lane's count, about a second after its last write.
	s.awaitNone("still counted", func() []string {
		return slices.DeleteFunc(s.bookkeeping().places, func(place string) bool { return place != liveStore+"_outbox.lanes" })
	})
	if left := s.bookkeeping(); left.rows > 0 {
		s.stuck += left.rows
		s.Errorf("the stores and sources are empty, and %d rows of bookkeeping remain, in %s", left.rows, strings.Join(left.places, ", "))
	}
	for _, server := range s.servers {
		server.Check()
	}
	return audit
}

// awaitNone fails the site if what left lists does not run out.
func (s *site) awaitNone(what string, left func() []string) {
	for began := time.Now(); ; {
		found := left()
		if len(found) == 0 {
			return
		}
		if !work.Sleep(s.Context(), lease/8) {
			s.Fatalf("interrupted")
		}
		if time.Since(began) > rig.Patience {
			s.stuck += len(found)
			s.Errorf("%d %s after %s: %s", len(found), what, rig.Patience, strings.Join(found[:min(len(found), 20)], "; "))
			return
		}
	}
}

// unsettled describes the messages that are still in a source or the outbox, or that a replay would deliver.
// It reads each place before the places that its messages move to.
func (s *site) unsettled() (found []string) {
	for _, source := range []string{"stream", "copy", "copy.dead", "list"} {
		own := "{" + source + "}:parsec:"
		if source != "list" {
			own += "relay:"
		}
		keys := []string{source, own + "delayed", own + "waiting", own + "held", own + "leases"}
		if n, err := s.client.Eval(s.Context(), unsettledScript, keys).Int64Slice(); err != nil || slices.Max(n) > 0 {
			found = append(found, fmt.Sprintf("source %s has unread, pending and own keys %v (%v)", source, n, err))
		}
	}
	for _, from := range []service.Selection{{Outbox: true}, {}} {
		for _, item := range export(s, s.servers[0], from) {
			if from.Outbox || witness.Fate(item.Message.Subject).Deliverable() {
				found = append(found, fmt.Sprintf("%s of %s is %s", item.Message.ID, item.Sink, cmp.Or(item.State, dlq.StateDeadLettered)))
			}
		}
	}
	return found
}

// takeStock enters all that a DLQ and its outbox hold in the history, and counts it.
func takeStock(tb rig.TB, from service.Service, history *witness.History) (dead, queued int) {
	read := func(selection service.Selection) int {
		items := export(tb, from, selection)
		for _, item := range items {
			history.Stored(item)
		}
		return len(items)
	}
	return read(service.Selection{}), read(service.Selection{Outbox: true})
}

// export returns whole items, oldest first.
func export(tb rig.TB, from service.Service, selection service.Selection) (items []dlq.Item) {
	var text bytes.Buffer
	rig.Await(tb, "an export", func() bool {
		text.Reset()
		_, err := from.Export(tb.Context(), &text, selection)
		return err == nil
	})
	for lines := json.NewDecoder(&text); lines.More(); {
		var item dlq.Item
		rig.Must(tb, lines.Decode(&item))
		if selection.Outbox {
			item.State = cmp.Or(item.State, dlq.StateWaiting)
		}
		items = append(items, item)
	}
	return items
}
