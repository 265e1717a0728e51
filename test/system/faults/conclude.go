//go:build linux

package main

import (
	"bytes"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"io"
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
	s.awaitNone("unsettled", s.unsettled)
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
		if !work.Sleep(s.Context(), 100*time.Millisecond) {
			s.Fatalf("interrupted")
		}
		if time.Since(began) > rig.Patience {
			s.stuck += len(found)
			s.Errorf("%s after %s: %s", what, rig.Patience, strings.Join(found, "; "))
			return
		}
	}
}

// unsettled describes the messages that are still in a source or the outbox.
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
	if status, err := s.servers[0].SinkStatus(enqueueName); err != nil || status.OutboxCount > 0 {
		found = append(found, fmt.Sprintf("the outbox has %d (%v)", status.OutboxCount, err))
	}
	return found
}

// takeStock enters all that a DLQ and its outbox hold in the history, and counts it.
func takeStock(tb rig.TB, from service.Service, history *witness.History) (dead, queued int) {
	read := func(selection service.Selection) int {
		var export bytes.Buffer
		rig.Await(tb, "an export", func() bool {
			export.Reset()
			_, err := from.Export(tb.Context(), &export, selection)
			return err == nil
		})
		for n, lines := 0, json.NewDecoder(&export); ; n++ {
			var item dlq.Item
			err := lines.Decode(&item)
			if errors.Is(err, io.EOF) {
				return n
			}
			rig.Must(tb, err)
			history.Stored(item)
		}
	}
	return read(service.Selection{}), read(service.Selection{Outbox: true})
}
