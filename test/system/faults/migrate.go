//go:build linux

package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"github.com/parsec/parsec"
	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/internal/service"
	"github.com/parsec/parsec/internal/work"
	"github.com/parsec/parsec/sink"
	"github.com/parsec/parsec/test/system/faults/witness"
	"github.com/parsec/parsec/test/system/rig"
)

const (
	migrateKillName = "kill -9 of migrate"
	// migrationSize spans several writes of the DLQ and of the outbox.
	migrationSize = 4 * dlq.MaxBatch
)

// move is a migration's round trip. It is audited at the end, when every fault that it met has been recorded.
type move struct {
	history *witness.History
	doubts  []doubt
}

// doubt is the write that a run of migrate may have had in flight when it ended.
// If a fault held it back until the next run had looked at the target, its items are there twice.
type doubt struct {
	items    []dlq.Item
	from, to time.Time
}

// migrations moves messages from a bolt file to a second store on the site's
// server, and on to another bolt file, while the site's faults go on. Each move
// is killed partway and run again.
func (s *site) migrations() {
	random := s.newRandom(migrateName)
	for round := 0; round < s.run.migrations || s.injected.get(migrateKillName) == 0; round++ {
		if round == 20 {
			s.Fatalf("no migration could be killed partway")
		}
		work.Sleep(s.Context(), time.Duration(random.Int64N(int64(15*s.run.calm))))
		dir, history := s.TempDir(), witness.NewHistory(random.Uint64(), lease)
		history.Define(migrateName, witness.Rules{Route: witness.Migration})
		first, middle, last := "bolt:"+filepath.Join(dir, "first"), s.store(fmt.Sprint("moved", round)), "bolt:"+filepath.Join(dir, "last")
		var dead, queued []dlq.Item
		s.withStore(first, func(p *parsec.Parsec) {
			s.fill(p, history)
			dead, queued = export(s, service.Local(p, nil), service.Selection{}), export(s, service.Local(p, nil), service.Selection{Outbox: true})
		})
		m := move{history: history}
		// A bolt file has no write in flight once its process has ended. So no repeat is excused there, or on the way back.
		for _, cut := range s.migrate(random, dir, first, middle) {
			if s.boltFile == "" {
				m.doubts = append(m.doubts, doubt{cut.nextWrite(dead, queued), cut.began, cut.inspected})
			}
		}
		s.migrate(random, dir, middle, last)
		s.withStore(last, func(p *parsec.Parsec) {
			if dead, queued := takeStock(s, service.Local(p, nil), history); min(dead, queued) < migrationSize/2 {
				s.Errorf("migrate: %d dead letters and %d enqueued messages arrived, of %d each", dead, queued, migrationSize/2)
			}
		})
		s.moves = append(s.moves, m)
	}
}

func (s *site) auditMoves() {
	for _, m := range s.moves {
		for _, d := range m.doubts {
			if cause := s.history.StoreFault(d.from, d.to); cause != "" {
				for _, item := range d.items {
					m.history.Excuse(item.Message.ID, cause)
				}
			}
		}
		audit := m.history.Audit()
		for _, failure := range audit.Failures() {
			s.Errorf("migrate: %s", failure)
		}
		s.audits = append(s.audits, audit)
		s.done.add(migrateName, audit.Messages)
	}
}

// openStore opens a store in this process, with one sink that refuses everything and no workers.
func (s *site) openStore(url, sinkName string) *parsec.Parsec {
	refusing := sink.Func(sinkName, func(context.Context, sink.Message) error { return sink.Terminal(errors.New("refused")) })
	p, err := parsec.New(s.Context(), parsec.Options{
		DLQURL: url, Sinks: []sink.Sink{refusing}, NoWorkers: true, StoreTimeout: rig.Patience, Logger: slog.New(slog.DiscardHandler),
	})
	rig.Must(s, err)
	return p
}

func (s *site) withStore(url string, use func(*parsec.Parsec)) {
	p := s.openStore(url, migrateName)
	defer p.Close()
	use(p)
}

// fill puts half of a migration's messages in the DLQ, and half in the outbox.
func (s *site) fill(p *parsec.Parsec, history *witness.History) {
	var writers sync.WaitGroup
	for _, m := range history.Issue(migrateName, make([]witness.Address, migrationSize/2)) {
		writers.Go(func() {
			_, err := p.PublishOrSink(s.Context(), migrateName, m)
			rig.Must(s, err)
			history.Accept(m)
		})
	}
	writers.Wait()
	messages := history.Issue(migrateName, make([]witness.Address, migrationSize/2))
	_, err := p.EnqueueMany(s.Context(), migrateName, messages)
	rig.Must(s, err)
	for _, m := range messages {
		history.Accept(m)
	}
}

// cutShort is a run of migrate that was killed or failed, and how many items a dry run then found in the target.
type cutShort struct {
	began, inspected time.Time
	dead, queued     int
}

// nextWrite returns the batch that follows what had arrived. The outbox is written first.
func (c cutShort) nextWrite(dead, queued []dlq.Item) []dlq.Item {
	left := queued[c.queued:]
	if len(left) == 0 {
		left = dead[c.dead:]
	}
	return left[:min(len(left), dlq.MaxBatch)]
}

// migrate runs the command until it succeeds. It kills it once it has written
// so many bytes, and then later, until some items have arrived.
func (s *site) migrate(random *rand.Rand, dataDir, from, to string) (cuts []cutShort) {
	start := func(flags ...string) *rig.Process {
		return rig.Start(s, s.log, nil, s.run.real, append([]string{"dlq", "migrate", "--from", from, "--to", to, "--data-dir", dataDir}, flags...)...)
	}
	succeeded := func(status syscall.WaitStatus) bool {
		if status.ExitStatus() != 0 && status.ExitStatus() != 1 && status.Signal() != syscall.SIGKILL {
			s.Fatalf("migrate crashed, with wait status %#x", status)
		}
		return status.ExitStatus() == 0
	}
	inspect := func(began time.Time) cutShort {
		var result struct {
			Payload struct {
				dlq.Copied
				Outbox dlq.Copied
			}
		}
		rig.Await(s, "a dry run of migrate", func() bool {
			status, output := start("--dry-run").Wait()
			if succeeded(status) {
				rig.Must(s, json.Unmarshal(output, &result))
			}
			return succeeded(status)
		})
		return cutShort{began, time.Now(), int(result.Payload.Skipped), int(result.Payload.Outbox.Skipped)}
	}
	bytes, kill := 200<<10+random.IntN(800<<10), true
	for {
		if len(cuts) == 30 {
			s.Fatalf("migrate did not succeed in %d runs", len(cuts))
		}
		began, p := time.Now(), start()
		for kill && !p.Ended() && p.Written() < bytes && time.Since(began) < rig.Patience {
			time.Sleep(time.Millisecond)
		}
		if kill {
			p.Signal(syscall.SIGKILL)
		}
		status, _ := p.Wait()
		if succeeded(status) {
			return cuts
		}
		cut := inspect(began)
		arrived := cut.dead + cut.queued
		if status.Signaled() && arrived > 0 && arrived < migrationSize {
			s.injected.add(migrateKillName, 1)
		}
		cuts, bytes, kill = append(cuts, cut), bytes+bytes/2, kill && arrived == 0
	}
}
