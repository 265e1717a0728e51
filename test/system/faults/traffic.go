//go:build linux

package main

import (
	"context"
	"errors"
	"time"

	"golang.org/x/time/rate"

	"github.com/parsec/parsec/consumer"
	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/internal/service"
	"github.com/parsec/parsec/internal/work"
	"github.com/parsec/parsec/sink"
	"github.com/parsec/parsec/test/system/faults/witness"
	"github.com/parsec/parsec/test/system/rig"
)

// workload is one way for messages to come in. Its name is that of its sink.
type workload struct {
	name  string
	share float64 // of the site's rate
	// hand offers messages, and returns those that were accepted.
	hand func(*rig.Server, []sink.Message) []sink.Message
}

const (
	publishName = "publish"
	enqueueName = "enqueue"
	// The work that is not a way in.
	replayName  = "bulk replay"
	discardName = "discard"
	migrateName = "migrate"

	maxBatch = 250
)

func (s *site) workloads() []workload {
	return []workload{
		{publishName, 0.2, s.publisher(service.Target{Sink: publishName})},
		{enqueueName, 0.35, s.publisher(service.Target{Sink: enqueueName, Async: true})},
		{"stream", 0.2, s.producer(consumer.Stream("stream", ""))},
		{"copy", 0.1, s.producer(consumer.Stream("copy", ""))},
		{"list", 0.15, s.producer(consumer.List("list"))},
	}
}

// publisher calls PublishOrSink or Enqueue in the server.
func (s *site) publisher(to service.Target) func(*rig.Server, []sink.Message) []sink.Message {
	return func(server *rig.Server, messages []sink.Message) (accepted []sink.Message) {
		results, _ := server.PublishBatch(s.Context(), to, messages) // with an error come no results
		for i, result := range results {
			if result.Err == nil {
				accepted = append(accepted, messages[i])
			} else if to.Async && errors.Is(result.Err, dlq.ErrOverflow) {
				s.overflows.Add(1)
			}
		}
		return accepted
	}
}

// producer writes to a consumer's source, as durably as Parsec writes to its store.
func (s *site) producer(to consumer.Source) func(*rig.Server, []sink.Message) []sink.Message {
	p := consumer.NewPublisher(s.client, consumer.WithReplicas(s.replicas, time.Second))
	return func(_ *rig.Server, messages []sink.Message) []sink.Message {
		if p.Publish(s.Context(), to, messages...) != nil {
			return nil
		}
		return messages
	}
}

// offer runs one server's part of a workload until flowing ends. It eases off
// when calls are slow or a backlog builds, so as not to swamp a slow machine.
func (s *site) offer(flowing context.Context, w workload, server *rig.Server) {
	perSecond := s.run.rate * w.share / float64(len(s.servers))
	// The burst lets it catch up after a fault.
	allowance := rate.NewLimiter(rate.Limit(perSecond), int(3*perSecond))
	for batch := 1; work.Sleep(flowing, 100*time.Millisecond); {
		n := min(int(allowance.Tokens()), batch)
		if s.history.Flow(w.name).Unsent > allowance.Burst()*len(s.servers) {
			n = min(n, 1)
		}
		if n == 0 {
			continue
		}
		began := time.Now()
		accepted := w.hand(server, s.history.Issue(w.name, n))
		if batch = min(2*batch, maxBatch); time.Since(began) > lease/4 {
			batch = (n + 3) / 4
		}
		for _, m := range accepted {
			s.history.Accept(m)
		}
		s.done.add(w.name, len(accepted))
		allowance.AllowN(time.Now(), len(accepted))
	}
}

// operate is an operator at one server, who discards and replays a sink at a
// time. Where there are two servers, their operators compete.
func (s *site) operate(flowing context.Context, server *rig.Server) {
	workloads := s.workloads()
	for turn := 0; work.Sleep(flowing, 300*time.Millisecond); turn++ {
		name := workloads[turn%len(workloads)].name
		s.discardUnwanted(server, name, turn%3 != 0)
		// A fault may end it early, and the next turn takes up the rest.
		summary, _ := server.ReplayAll(s.Context(), dlq.Bulk{Sink: name, All: true, Rate: dlq.Unlimited, KeepGoing: true})
		s.done.add(replayName, int(summary.Delivered))
	}
}

// discardUnwanted discards single entries, or whole lineages.
func (s *site) discardUnwanted(server *rig.Server, sinkName string, lineage bool) {
	began := time.Now()
	page, _ := server.List(s.Context(), service.Selection{Sink: sinkName, Filter: dlq.Filter{Search: string(witness.Unwanted)}}, 50, "")
	for _, item := range page.Items {
		s.history.Listed(item, began)
	}
	for _, item := range page.Items {
		switch result, err := server.Discard(s.Context(), item.ID, lineage); {
		case err == nil:
			s.history.Discarded(item, len(result.Remaining) == 0)
			s.done.add(discardName, 1)
		case !errors.Is(err, dlq.ErrBusy) && !errors.Is(err, dlq.ErrNotFound):
			s.history.MayBeDiscarded(item)
			return
		}
	}
}
