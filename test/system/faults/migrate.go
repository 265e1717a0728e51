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
	"slices"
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
		dir, history := s.TempDir(), witness.NewHistory(random.Uint64(), witness.Mix{})
		first, middle, last := "bolt:"+filepath.Join(dir, "first"), s.store(fmt.Sprint("moved", round)), "bolt:"+filepath.Join(dir, "last")
		s.withStore(first, func(p *parsec.Parsec) { s.fill(p, history) })
		began := time.Now()
		s.migrate(random, dir, first, middle)
		s.migrate(random, dir, middle, last)
		s.withStore(last, func(p *parsec.Parsec) {
			if dead, queued := takeStock(s, service.Local(p, nil), history); min(dead, queued) < migrationSize/2 {
				s.Errorf("migrate: %d dead letters and %d enqueued messages arrived, of %d each", dead, queued, migrationSize/2)
			}
		})
		audit := history.Audit()
		// A write that a stall held back can land after the next run has looked at the target.
		if i := slices.IndexFunc(s.history.Faults(), func(f witness.Fault) bool { return f.Sender == 0 && f.To.After(began) }); i >= 0 && s.boltFile == "" {
			audit.Causes[s.history.Faults()[i].Name], audit.Untraced, audit.Strict = audit.Repeated, nil, 0
		}
		for _, failure := range audit.Failures() {
			s.Errorf("migrate: %s", failure)
		}
		s.audits = append(s.audits, audit)
		s.done.add(migrateName, audit.Messages)
	}
}

// withStore opens a store in this process, with a sink that refuses everything and no workers.
func (s *site) withStore(url string, use func(*parsec.Parsec)) {
	refusing := sink.Func(migrateName, func(context.Context, sink.Message) error { return sink.Terminal(errors.New("refused")) })
	p, err := parsec.New(s.Context(), parsec.Options{
		DLQURL: url, Sinks: []sink.Sink{refusing}, NoWorkers: true, StoreTimeout: rig.Patience, Logger: slog.New(slog.DiscardHandler),
	})
	rig.Must(s, err)
	defer p.Close()
	use(p)
}

// fill puts half of a migration's messages in the DLQ, and half in the outbox.
func (s *site) fill(p *parsec.Parsec, history *witness.History) {
	var writers sync.WaitGroup
	for _, m := range history.Issue(migrateName, migrationSize/2) {
		writers.Go(func() {
			_, err := p.PublishOrSink(s.Context(), migrateName, m)
			rig.Must(s, err)
			history.Accept(m)
		})
	}
	writers.Wait()
	messages := history.Issue(migrateName, migrationSize/2)
	_, err := p.EnqueueMany(s.Context(), migrateName, messages)
	rig.Must(s, err)
	for _, m := range messages {
		history.Accept(m)
	}
}

func (s *site) migrate(random *rand.Rand, dataDir, from, to string) {
	start := func(flags ...string) *rig.Process {
		return rig.Start(s, s.log, nil, s.run.real, append([]string{"dlq", "migrate", "--from", from, "--to", to, "--data-dir", dataDir}, flags...)...)
	}
	// finish runs the command until it succeeds, and returns how many items were there already.
	finish := func(flags ...string) int64 {
		var result struct {
			Payload struct {
				dlq.Copied
				Outbox dlq.Copied
			}
		}
		rig.Await(s, "migrate to succeed", func() bool {
			status, output := start(flags...).Wait()
			if status.ExitStatus() == 0 {
				rig.Must(s, json.Unmarshal(output, &result))
			} else if status.ExitStatus() != 1 {
				s.Fatalf("migrate crashed, with wait status %#x", status)
			}
			return status.ExitStatus() == 0
		})
		return result.Payload.Skipped + result.Payload.Outbox.Skipped
	}
	// It is killed once it has written so many bytes, and then later, until some items have arrived.
	for bytes := 200<<10 + random.IntN(800<<10); ; bytes += bytes / 2 {
		p := start()
		for began := time.Now(); !p.Ended() && p.Written() < bytes && time.Since(began) < rig.Patience; {
			time.Sleep(time.Millisecond)
		}
		p.Signal(syscall.SIGKILL)
		if status, _ := p.Wait(); !status.Signaled() {
			break
		}
		if arrived := finish("--dry-run"); arrived > 0 {
			if arrived < migrationSize {
				s.injected.add(migrateKillName, 1)
			}
			break
		}
	}
	finish()
}
