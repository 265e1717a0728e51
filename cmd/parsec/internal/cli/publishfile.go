package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/internal/errcode"
	"github.com/parsec/parsec/internal/jsonl"
	"github.com/parsec/parsec/internal/service"
	"github.com/parsec/parsec/internal/tenant"
	"github.com/parsec/parsec/sink"
)

// The bytes of input that are read ahead or in flight, and that end a batch.
const (
	fileWindow = 32 << 20
	batchBytes = 4 << 20
)

// fileLine is a line of the input: a message, or why it is none.
type fileLine struct {
	number  int
	weight  int64
	message sink.Message
	sendAt  time.Time
	err     error
}

// fileSender publishes the lines of a file. One goroutine reads, and each
// worker sends whatever has been read, so a slow pipe waits for no batch to fill.
type fileSender struct {
	app       *app
	svc       service.Service
	flags     *publishFlags
	batchSize int
	window    *semaphore.Weighted
	lines     chan fileLine
	// stop ends the reading and taking of lines, but not the sends in flight.
	stop context.CancelCauseFunc

	taking sync.Mutex
	// taken is the number of the last line that a worker took.
	taken int

	mu     sync.Mutex
	counts publishedMany
	// refusal is the code of the first line that was not accepted.
	refusal errcode.Code
	// refusedKeys has, for an order key, the first line that the outbox could not take.
	refusedKeys map[orderKey]int
}

type orderKey struct{ tenant, key string }

func orderKeyOf(m *sink.Message) orderKey { return orderKey{tenant.Of(m, true), m.OrderKey} }

func (a *app) publishFile(ctx context.Context, f *publishFlags) error {
	input, err := a.openInput(f.file)
	if err != nil {
		return err
	}
	defer input.Close()
	return a.withSender(ctx, f.Target, func(svc service.Service) error {
		// An unknown sink or a wrong token is one error, not one for each line.
		if _, err := svc.PublishBatch(ctx, f.Target, nil); err != nil {
			return err
		}
		limits, err := svc.Limits(ctx)
		if err != nil {
			return err
		}
		s := &fileSender{app: a, svc: svc, flags: f, refusedKeys: map[orderKey]int{}, window: semaphore.NewWeighted(fileWindow), lines: make(chan fileLine, service.MaxBatch)}
		// One batch follows another: the outbox must get the lines in order, and a
		// batch of direct sends may take all that a server allows.
		workers := 1
		if s.batchSize = cmp.Or(f.concurrency, service.MaxBatch); f.concurrency > 0 && !f.Async {
			workers, s.batchSize = f.concurrency, 1
		}
		return s.run(ctx, input, limits, workers)
	})
}

func (s *fileSender) run(ctx context.Context, input io.Reader, limits service.Limits, workers int) error {
	feeding, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	s.stop = stop
	var wg sync.WaitGroup
	for range workers {
		wg.Go(func() {
			for batch := s.take(feeding); len(batch) > 0; batch = s.take(feeding) {
				s.send(ctx, batch)
			}
		})
	}
	early := s.read(feeding, input, limits)
	close(s.lines)
	wg.Wait()
	if feeding.Err() != nil && (early != nil || len(s.lines) > 0) {
		early = context.Cause(feeding)
		if ctx.Err() != nil {
			early = errInterrupted
		}
	}
	printed := s.app.print(s.counts)
	switch {
	case early != nil:
		return fmt.Errorf("line %d and those after it were not sent: %w", s.taken+1, early)
	case s.counts.Rejected > 0:
		return s.refusal.Errorf("%s not accepted, of %d; send again only those named above", plural(s.counts.Rejected, "line"), s.counts.Total)
	}
	return printed
}

func (s *fileSender) read(ctx context.Context, input io.Reader, limits service.Limits) error {
	for line, err := range jsonl.Lines(interruptible(ctx, input), limits.MaxLineBytes) {
		if err != nil {
			return err
		}
		next := fileLine{number: line.Number, weight: min(int64(len(line.Text)), fileWindow)}
		// This fails once ctx has ended, so half a line from a broken read is never sent.
		if err := s.window.Acquire(ctx, next.weight); err != nil {
			return err
		}
		if next.message, next.sendAt, next.err = decodeLine(line.Text, limits); next.err == nil {
			next.err = s.flags.complete(&next)
		}
		select {
		case s.lines <- next:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

// take waits for one line, and adds those that are ready. Lines are taken in order.
func (s *fileSender) take(ctx context.Context) (batch []fileLine) {
	s.taking.Lock()
	defer s.taking.Unlock()
	for size := int64(0); ctx.Err() == nil && len(batch) < s.batchSize && size < batchBytes; {
		if len(batch) > 0 && len(s.lines) == 0 {
			break
		}
		line, ok := <-s.lines
		if !ok {
			break
		}
		batch, size, s.taken = append(batch, line), size+line.weight, line.number
	}
	return batch
}

func (s *fileSender) send(ctx context.Context, batch []fileLine) {
	var messages []sink.Message
	to := s.flags.Target
	for i := range batch {
		line := &batch[i]
		if line.err = cmp.Or(line.err, s.checkOrder(line)); line.err == nil {
			messages, to.SendAt = append(messages, line.message), append(to.SendAt, line.sendAt)
		}
	}
	results, failure := s.svc.PublishBatch(ctx, to, messages)
	if failure != nil {
		s.stop(failure)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, line := range batch {
		result := service.Published{Err: cmp.Or(line.err, failure)}
		if result.Err == nil {
			result, results = results[0], results[1:]
		}
		if line.message.OrderKey != "" && result.Err != nil && !errors.Is(result.Err, errcode.InvalidArgument) {
			key := orderKeyOf(&line.message)
			s.refusedKeys[key] = cmp.Or(s.refusedKeys[key], line.number)
		}
		s.count(line.number, result)
		s.window.Release(line.weight)
	}
}

// checkOrder refuses a line that would overtake one which has to be sent again.
func (s *fileSender) checkOrder(line *fileLine) error {
	if line.message.OrderKey == "" {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if first, ok := s.refusedKeys[orderKeyOf(&line.message)]; ok {
		return errcode.Overflow.Errorf("not sent, since line %d has the same order key and was not accepted", first)
	}
	return nil
}

func (s *fileSender) count(number int, p service.Published) {
	s.counts.Total++
	switch {
	case p.Err != nil:
		err := errcode.Unavailable.Default(fmt.Errorf("line %d: %w", number, p.Err))
		s.app.note("%s", errcode.Line(err))
		s.counts.Rejected, s.refusal = s.counts.Rejected+1, cmp.Or(s.refusal, errcode.Of(err))
	case p.Outcome == dlq.Delivered:
		s.counts.Delivered++
	case p.Outcome == dlq.Queued:
		s.counts.Queued++
	case p.Outcome == dlq.Duplicate:
		s.counts.Duplicate++
	default:
		s.counts.DeadLettered++
	}
}

type publishedMany struct {
	Total        int64 `json:"total"`
	Delivered    int64 `json:"delivered"`
	DeadLettered int64 `json:"dead_lettered"`
	Queued       int64 `json:"queued"`
	Duplicate    int64 `json:"duplicate"`
	Rejected     int64 `json:"rejected"`
}

func (publishedMany) kind() string { return "parsec.published" }

func (p publishedMany) table(t *table) {
	t.row("LINES", "DELIVERED", "DEAD-LETTERED", "QUEUED", "DUPLICATE", "REJECTED")
	t.row(p.Total, p.Delivered, p.DeadLettered, p.Queued, p.Duplicate, p.Rejected)
}
