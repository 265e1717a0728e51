//go:build linux

package main

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/internal/service"
	"github.com/parsec/parsec/internal/work"
	"github.com/parsec/parsec/outbox"
	"github.com/parsec/parsec/sink"
	"github.com/parsec/parsec/test/system/faults/witness"
	"github.com/parsec/parsec/test/system/rig"
)

const (
	orderedName = "ordered"
	timedName   = "timed"
	cancelName  = "cancel"
	eraseName   = "erase"
	tenantsName = "tenants"

	// These are in site.yaml too. No message uses up endlessAttempts.
	endlessAttempts   = 10_000
	sharedRate        = 20
	sharedTenantRate  = 5
	sharedConcurrency = 2

	// longestDelay is the furthest that a send time is from its message's call.
	longestDelay = 1500 * time.Millisecond
)

// promiseWorkloads each put one promise of the outbox to the test.
func (s *site) promiseWorkloads() []*workload {
	rules := func(changes ...func(*witness.Rules)) witness.Rules {
		r := s.outboxRules()
		for _, change := range changes {
			change(&r)
		}
		return r
	}
	// A hopeless message would hold its key for good.
	keyed := func(r *witness.Rules) { r.Mix.Hopeless = 0 }
	// So that a cancel or an erase meets messages that are being retried and parked.
	troubled := func(r *witness.Rules) { r.Mix = witness.Mix{Retried: 2500, Spent: 2500, Replayed: 1500} }
	// Replays would not count against a shared limit.
	neverParked := func(r *witness.Rules) { r.Attempts, r.Mix = endlessAttempts, witness.Mix{Retried: r.Mix.Retried} }
	// A bolt file's clock is its process's, and a send time rightly waits for one that was set back.
	punctual := func(r *witness.Rules) { r.Prompt = s.boltFile == "" }
	const often, seldom = 400 * time.Millisecond, lease

	workloads := []*workload{
		{name: orderedName, rules: rules(keyed), share: 0.08, every: often / 2, address: inKeys, hand: s.enqueue},
		{name: "unique", rules: rules(), share: 0.02, every: often, hand: s.enqueueThrice},
		{name: timedName, rules: rules(punctual), share: 0.03, every: often, address: delayed, hand: s.enqueue},
		{name: cancelName, rules: withdrawn(rules(troubled), witness.SeenCancelled), share: 0.015, every: often, address: delayed, hand: s.enqueue, then: s.cancelSome},
		{name: eraseName, rules: withdrawn(rules(troubled), witness.SeenErased), share: 0.015, every: seldom / 2, address: toPassingTenant, hand: s.enqueue, then: s.eraseTenant},
		{name: tenantsName, rules: rules(neverParked, func(r *witness.Rules) { r.Prompt = true }), share: 0.04, every: often, address: amongTheSick, hand: s.enqueue},
		{name: "rated", rules: rules(neverParked, func(r *witness.Rules) { r.Rate = sharedRate }), backlog: sharedRate, every: often, hand: s.enqueue},
		{
			name: "metered", rules: rules(neverParked, func(r *witness.Rules) { r.TenantRate = sharedTenantRate }),
			backlog: 4 * sharedTenantRate, every: often, address: toTwoTenants, hand: s.enqueue,
		},
		{
			name: "narrow", backlog: 20, every: often, hand: s.enqueue,
			rules: rules(neverParked, func(r *witness.Rules) {
				r.Concurrency, r.InFlight, r.Slow = sharedConcurrency, sharedConcurrency, 200*time.Millisecond
			}),
		},
	}
	if s.postgres != nil {
		workloads = append(workloads, &workload{
			name: transactName, rules: rules(keyed, func(r *witness.Rules) { r.TextOnly = true }),
			share: 0.04, every: often, address: inKeys, hand: s.transact,
		})
	}
	return workloads
}

// inKeys has four keys in use at a time, which get eight messages each, two in a row. Every server's calls add to them.
func inKeys(_, n int) witness.Address {
	key := n/32*4 + n/2%4
	return witness.Address{Tenant: fmt.Sprint("customer", key%3), OrderKey: fmt.Sprint("order", key)}
}

// delayed gives three messages in four a send time.
func delayed(_, n int) (to witness.Address) {
	if n%4 > 0 {
		to.SendAt = time.Now().Add(longestDelay * time.Duration(n%4) / 3)
	}
	return to
}

// toPassingTenant gives each call a tenant of its own.
func toPassingTenant(first, n int) witness.Address {
	to := delayed(first, n)
	to.Tenant = fmt.Sprint("visitor", first)
	return to
}

// amongTheSick gives each sick tenant thirty messages at the start, and the rest to healthy ones.
func amongTheSick(_, n int) witness.Address {
	if sick := []string{witness.Down, witness.Hanging, witness.Throttled}; n%2 == 1 && n < 2*30*len(sick) {
		return witness.Address{Tenant: sick[n/2%len(sick)]}
	}
	return witness.Address{Tenant: fmt.Sprint("customer", n%11)}
}

func toTwoTenants(_, n int) witness.Address {
	return witness.Address{Tenant: fmt.Sprint("customer", n%2)}
}

// enqueueThrice offers each message to this server, at once to the other, and once more when it has had time to be delivered.
func (s *site) enqueueThrice(server *rig.Server, b batch) (accepted []sink.Message) {
	other := s.servers[(slices.Index(s.servers, server)+1)%len(s.servers)]
	for offer, to := range []*rig.Server{server, other, server} {
		if offer == 2 {
			work.Sleep(s.Context(), 100*time.Millisecond)
		}
		taken, outcomes := s.call(to, service.Target{Sink: b.sink, Async: true}, b.messages)
		for i, m := range taken {
			s.history.AcceptOnce(m, outcomes[i], offer == 0)
		}
		if len(taken) > len(accepted) {
			accepted = taken
		}
	}
	return accepted
}

func withdrawn(rules witness.Rules, as witness.Case) witness.Rules {
	rules.Withdrawal = as
	return rules
}

// cancelSome cancels two thirds of the messages, by id.
func (s *site) cancelSome(server *rig.Server, messages []sink.Message) {
	messages = messages[len(messages)/3:]
	var ids []string
	for _, m := range messages {
		ids = append(ids, m.ID)
	}
	result, err := server.Cancel(s.Context(), ids, []string{cancelName})
	for _, m := range messages {
		if !errors.Is(err, dlq.ErrNotFound) && !slices.Contains(result.NotFound, m.ID) {
			s.history.Withdrawn(m, err == nil)
		}
	}
}

// eraseTenant erases the one tenant that has the messages.
func (s *site) eraseTenant(server *rig.Server, messages []sink.Message) {
	work.Sleep(s.Context(), 20*time.Millisecond) // for some to be parked
	_, err := server.Erase(s.Context(), outbox.EraseOptions{Tenant: messages[0].Tenant, Sinks: []string{eraseName}})
	for _, m := range messages {
		s.history.Withdrawn(m, err == nil)
	}
}

// healTenants waits for the healthy tenants' messages while the others are still
// sick. Then two recover, and the one that always throttles is erased.
func (s *site) healTenants(server *rig.Server) {
	s.awaitNone("unsent beside sick tenants", func() (left []string) {
		if n := s.history.Flow(tenantsName).Unsent; n > 0 {
			left = append(left, fmt.Sprint(n, " messages of healthy ones"))
		}
		return left
	})
	s.receiver.Heal()
	waiting := export(s, server, service.Selection{Sink: tenantsName, Outbox: true, Filter: dlq.Filter{Tenant: witness.Throttled}})
	rig.Await(s, "the throttled tenant to be erased", func() bool {
		_, err := server.Erase(s.Context(), outbox.EraseOptions{Tenant: witness.Throttled, Sinks: []string{tenantsName}})
		return err == nil
	})
	for _, item := range waiting {
		s.history.Withdrawn(item.Message, true)
	}
}

// releaseSendTimes ends the waits for a bolt file's clock, once the true times have passed.
func (s *site) releaseSendTimes(server *rig.Server) {
	if s.boltFile == "" || server.Binary != s.run.stepping {
		return
	}
	work.Sleep(s.Context(), longestDelay)
	for _, name := range []string{timedName, cancelName, eraseName} {
		rig.Await(s, "send-now on "+name, func() bool {
			_, err := server.SendNowAll(s.Context(), dlq.Bulk{Sink: name, All: true})
			return err == nil
		})
	}
}
