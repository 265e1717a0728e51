//go:build linux

package main

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"

	"github.com/parsec/parsec/consumer"
	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/internal/service"
	"github.com/parsec/parsec/internal/work"
	"github.com/parsec/parsec/retrier"
	"github.com/parsec/parsec/sink"
	"github.com/parsec/parsec/test/system/faults/witness"
	"github.com/parsec/parsec/test/system/rig"
)

// workload is one way for messages to come in. Its name is that of its sink.
type workload struct {
	name  string
	rules witness.Rules
	// It offers its share of the site's rate, in a call every so often. With a
	// backlog, it instead keeps about that many messages waiting.
	share   float64
	backlog int
	every   time.Duration
	// address, if set, addresses the workload's n-th message, in a call that begins with the first-th.
	address func(first, n int) witness.Address
	// hand offers messages, and returns those that were accepted. After that, then may act
	// on them, unless it is still busy with an earlier call's.
	hand func(*rig.Server, batch) []sink.Message
	then func(*rig.Server, []sink.Message)

	issued atomic.Int64
}

// batch is the messages of one call.
type batch struct {
	sink     string
	messages []sink.Message
	sendAt   []time.Time
}

const (
	publishName = "publish"
	enqueueName = "enqueue"
	// The work that is not a way in.
	replayName  = "bulk replay"
	discardName = "discard"
	migrateName = "migrate"

	maxBatch = 250
	// leastRate lets a small workload of a short run still meet each fault.
	leastRate = 12

	// These are in site.yaml too.
	attempts            = 3
	consumerBatch       = 32
	consumerConcurrency = 8
	// tenantWindow is the most sends in flight that the manual allows a tenant.
	tenantWindow = 64
)

// workloads lists those that flow now.
func (s *site) workloads() []*workload {
	if s.released {
		return s.plain
	}
	return slices.Concat(s.plain, s.promises)
}

// plainWorkloads use nothing that the released binary lacks.
func (s *site) plainWorkloads() []*workload {
	direct := witness.Rules{Route: witness.Direct, Mix: s.run.mix, Attempts: attempts, InFlight: service.Target{}.Width()}
	probed := s.outboxRules()
	probed.Probed = true
	// A consumer has three batches in hand, besides what its handlers have.
	relay := witness.Rules{Route: witness.Relay, Mix: s.run.mix, Attempts: attempts, InFlight: 3*consumerBatch + consumerConcurrency}
	twoRelays := relay
	twoRelays.Stages, twoRelays.InFlight = 1, 2*relay.InFlight
	return []*workload{
		{name: publishName, rules: direct, share: 0.17, hand: s.publish},
		{name: enqueueName, rules: probed, share: 0.28, hand: s.enqueue},
		{name: "stream", rules: relay, share: 0.15, hand: s.producer(consumer.Stream("stream", ""))},
		{name: "copy", rules: twoRelays, share: 0.08, hand: s.producer(consumer.Stream("copy", ""))},
		{name: "list", rules: relay, share: 0.12, hand: s.producer(consumer.List("list"))},
	}
}

func (s *site) outboxRules() witness.Rules {
	return witness.Rules{Route: witness.Outbox, Mix: s.run.mix, Attempts: attempts, InFlight: tenantWindow}
}

func (s *site) publish(server *rig.Server, b batch) []sink.Message {
	accepted, _ := s.call(server, service.Target{Sink: b.sink}, b.messages)
	return accepted
}

func (s *site) enqueue(server *rig.Server, b batch) []sink.Message {
	accepted, _ := s.call(server, service.Target{Sink: b.sink, Async: true, SendAt: b.sendAt}, b.messages)
	return accepted
}

// call has the server call PublishOrSink or Enqueue, and returns the messages that it accepted, with their outcomes.
func (s *site) call(server *rig.Server, to service.Target, messages []sink.Message) (accepted []sink.Message, outcomes []dlq.Outcome) {
	results, _ := server.PublishBatch(s.Context(), to, messages) // with an error come no results
	for i, result := range results {
		if result.Err == nil {
			accepted, outcomes = append(accepted, messages[i]), append(outcomes, result.Outcome)
		} else if to.Async && errors.Is(result.Err, dlq.ErrOverflow) {
			s.overflows.Add(1)
		}
	}
	return accepted, outcomes
}

// producer writes to a consumer's source, as durably as Parsec writes to its store.
func (s *site) producer(to consumer.Source) func(*rig.Server, batch) []sink.Message {
	p := consumer.NewPublisher(s.client, consumer.WithReplicas(s.replicas, time.Second))
	return func(_ *rig.Server, b batch) []sink.Message {
		if p.Publish(s.Context(), to, b.messages...) != nil {
			return nil
		}
		return b.messages
	}
}

// offer runs one server's part of a workload until flowing ends. It eases off
// when calls are slow or a backlog builds, so as not to swamp a slow machine.
func (s *site) offer(flowing context.Context, w *workload, server *rig.Server) {
	perSecond := max(s.rate*w.share, leastRate) / float64(len(s.servers))
	// The burst lets it catch up after a fault.
	allowance := rate.NewLimiter(rate.Limit(perSecond), int(3*perSecond))
	var acting errgroup.Group
	acting.SetLimit(1)
	defer func() { _ = acting.Wait() }()
	for size := 4; work.Sleep(flowing, cmp.Or(w.every, 100*time.Millisecond)); {
		n, unsent := min(int(allowance.Tokens()), size), s.history.Flow(w.name).Unsent
		if w.backlog > 0 {
			n = w.backlog - unsent
		} else if unsent > allowance.Burst()*len(s.servers) {
			n = min(n, 1)
		}
		if n <= 0 {
			continue
		}
		began := time.Now()
		accepted := w.hand(server, s.issue(w, n))
		s.history.Called(w.name, began)
		if size = min(2*size, maxBatch); time.Since(began) > lease/4 {
			size = (n + 3) / 4
		}
		for _, m := range accepted {
			s.history.Accept(m)
		}
		s.done.add(w.name, len(accepted))
		allowance.AllowN(time.Now(), len(accepted))
		if w.then != nil && len(accepted) > 0 {
			acting.TryGo(func() error { w.then(server, accepted); return nil })
		}
	}
}

func (s *site) issue(w *workload, count int) batch {
	b, to := batch{sink: w.name}, make([]witness.Address, count)
	if first := int(w.issued.Add(int64(count))) - count; w.address != nil {
		for i := range to {
			to[i] = w.address(first, first+i)
			b.sendAt = append(b.sendAt, to[i].SendAt)
		}
	}
	b.messages = s.history.Issue(w.name, to)
	return b
}

// parkingSinks names the sinks whose messages can run out of attempts.
func (s *site) parkingSinks() (names []string) {
	for _, w := range s.workloads() {
		if w.rules.Attempts == attempts {
			names = append(names, w.name)
		}
	}
	return names
}

// operate is an operator at one server, who tends a sink at a time. Where there
// are two servers, their operators compete.
func (s *site) operate(flowing context.Context, server *rig.Server) {
	names := s.parkingSinks()
	for turn := 0; work.Sleep(flowing, 300*time.Millisecond); turn++ {
		s.tend(server, names[turn%len(names)], turn/len(names)%3 != 1)
	}
}

// tend reads a sink's newest dead letters, discards the unwanted ones, and replays the rest.
func (s *site) tend(server *rig.Server, sinkName string, wholeLineages bool) {
	s.list(server, sinkName, dlq.Filter{}, 100)
	s.discardUnwanted(server, sinkName, wholeLineages)
	s.replay(server, sinkName, dlq.Bulk{All: true})
}

// replayCrashed has the audit check the dead letters that are blamed for crashes, and replays only those.
func (s *site) replayCrashed(server *rig.Server, sinkName string) {
	if crashed := (dlq.Filter{Reason: retrier.Crashed}); len(s.list(server, sinkName, crashed, 100)) > 0 {
		s.replay(server, sinkName, dlq.Bulk{Filter: crashed})
	}
}

// replay may be ended early by a fault, and the next turn takes up the rest.
func (s *site) replay(server *rig.Server, sinkName string, which dlq.Bulk) {
	which.Sink, which.Rate, which.KeepGoing = sinkName, dlq.Unlimited, true
	began := time.Now()
	summary, err := server.ReplayAll(s.Context(), which)
	s.history.Replayed(sinkName, began, err)
	s.done.add(replayName, int(summary.Delivered))
}

// list shows the history a page of dead letters.
func (s *site) list(server *rig.Server, sinkName string, filter dlq.Filter, limit int) []dlq.Item {
	began := time.Now()
	page, _ := server.List(s.Context(), service.Selection{Sink: sinkName, Filter: filter}, limit, "")
	if s.released { // that binary shows the dead letters of an upgraded one as damaged, and leaves them alone
		page.Items = slices.DeleteFunc(page.Items, func(item dlq.Item) bool { return item.Damaged })
	}
	for _, item := range page.Items {
		s.history.Listed(item, began)
	}
	return page.Items
}

// discardUnwanted discards single entries, or whole lineages.
func (s *site) discardUnwanted(server *rig.Server, sinkName string, lineage bool) {
	for _, item := range s.list(server, sinkName, dlq.Filter{Search: string(witness.Unwanted)}, 50) {
		began := time.Now()
		switch result, err := server.Discard(s.Context(), item.ID, lineage); {
		case err == nil:
			s.history.Discarded(item, began, len(result.Remaining) == 0)
			s.done.add(discardName, 1)
		case !errors.Is(err, dlq.ErrBusy) && !errors.Is(err, dlq.ErrNotFound):
			s.history.MayBeDiscarded(item, began)
			return
		}
	}
}
