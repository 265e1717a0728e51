package witness_test

import (
	"sync"
	"testing"
	"time"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/test/system/faults/witness"
)

func TestOrder(t *testing.T) {
	key := witness.Address{Tenant: "a", OrderKey: "k"}
	cases{
		"in order":               {func(s story) { b := s.next(key); s.send(1); b.send(2) }, fine},
		"overtaken":              {func(s story) { s.next(key).send(1); s.send(1) }, witness.OutOfOrder},
		"overtaken in a retry":   {func(s story) { s.fail(1); s.next(key).send(1); s.send(1) }, witness.OutOfOrder},
		"before the answer":      {func(s story) { s.sendInMood(witness.Forgetting); s.next(key).send(1); s.send(1) }, witness.OutOfOrder},
		"a fault is no excuse":   {func(s story) { s.next(key).send(1); s.fault(0); s.send(1) }, witness.OutOfOrder},
		"a late repeat":          {func(s story) { s.send(1); s.fault(1); s.next(key).send(2); s.send(2) }, fine},
		"by another tenant's":    {func(s story) { s.next(witness.Address{Tenant: "b", OrderKey: "k"}).send(1); s.send(1) }, fine},
		"a failed call's is not": {func(s story) { s.send(1); b := s.offered(key); s.next(key).send(1); b.send(1) }, fine},
		"calls that overlap": {func(s story) {
			s.send(1)
			b := s.offered(key)
			s.next(key).send(1)
			s.Accept(b.m)
			b.send(1)
		}, fine},
		"within one call": {func(s story) {
			s.send(1)
			pair := s.Issue(flow, []witness.Address{key, key})
			for _, i := range []int{1, 0} {
				s.m = pair[i]
				s.Accept(s.m)
				s.send(1)
			}
		}, witness.OutOfOrder},
	}.judge(t, outbox(witness.Mix{}), key)

	goesOn := func(s story) { b := s.next(key); b.send(1); b.discard("9-0", "", true) }
	cases{
		"held until its discard":  {func(s story) { s.send(1); s.discard("1-0", "", true); goesOn(s) }, fine},
		"not held":                {func(s story) { s.send(1); goesOn(s); s.discard("1-0", "", true) }, witness.OutOfOrder},
		"while an entry is there": {func(s story) { s.send(1); s.discard("1-0", "", false); goesOn(s) }, witness.OutOfOrder},
	}.judge(t, outbox(witness.Mix{Unwanted: always}), key)
}

func TestUniqueIDs(t *testing.T) {
	offer := func(s story, outcomes ...dlq.Outcome) story {
		s.send(1)
		s = s.offered(witness.Address{})
		for i, outcome := range outcomes {
			if outcome != "" {
				s.AcceptOnce(s.m, outcome, i == 0)
			}
		}
		return s
	}
	cases{
		"a duplicate":              {func(s story) { offer(s, dlq.Queued, dlq.Duplicate).send(1) }, fine},
		"stored twice":             {func(s story) { offer(s, dlq.Queued, dlq.Queued).send(1) }, witness.NotUnique},
		"a duplicate of nothing":   {func(s story) { offer(s, dlq.Duplicate).send(1) }, witness.NotUnique},
		"of a call that failed":    {func(s story) { offer(s, "", dlq.Duplicate).send(1) }, fine},
		"which then must be there": {func(s story) { offer(s, "", dlq.Duplicate) }, witness.Lost},
	}.judge(t, outbox(witness.Mix{}), witness.Address{})
}

func TestTimesAndWithdrawals(t *testing.T) {
	inASecond := func(s story) story { s.send(1); return s.next(witness.Address{SendAt: time.Now().Add(time.Second)}) }
	lasting := func(s story, d time.Duration) {
		start := time.Now()
		time.Sleep(d)
		s.Record(witness.Fault{Start: start, From: start, To: time.Now()})
	}
	rules := outbox(witness.Mix{})
	rules.Prompt = true
	cases{
		"on time":            {func(s story) { s = inASecond(s); time.Sleep(time.Second); s.send(1) }, fine},
		"early":              {func(s story) { s = inASecond(s); time.Sleep(900 * time.Millisecond); s.send(1) }, witness.Early},
		"late":               {func(s story) { time.Sleep(11 * time.Second); s.send(1) }, witness.Late},
		"late by a fault":    {func(s story) { lasting(s, time.Minute); s.send(1) }, fine},
		"and long after":     {func(s story) { lasting(s, time.Minute); time.Sleep(13 * time.Second); s.send(1) }, witness.Late},
		"a call that hangs":  {func(s story) { s.send(1); began := time.Now(); time.Sleep(time.Minute); s.Called(flow, began) }, witness.Late},
		"and one in a fault": {func(s story) { s.send(1); began := time.Now(); lasting(s, time.Minute); s.Called(flow, began) }, fine},
		"a sick tenant waits": {func(s story) {
			s.send(1)
			s = s.next(witness.Address{Tenant: witness.Down})
			time.Sleep(time.Minute)
			s.receiver.Heal()
			s.send(1)
		}, fine},

		"cancelled":                 {func(s story) { s.withdraw() }, fine},
		"a send that had begun":     {func(s story) { s.withdraw(); s.send(1) }, fine},
		"and its retry":             {func(s story) { s.withdraw(); s.fail(2) }, witness.Unrecalled},
		"a send long after":         {func(s story) { s.withdraw(); time.Sleep(2 * lease); s.send(1) }, witness.Unrecalled},
		"a send that was not due":   {func(s story) { s = inASecond(s); s.withdraw(); time.Sleep(time.Second); s.send(1) }, witness.Unrecalled},
		"a replay that had begun":   {func(s story) { s.fail(3); began := time.Now(); s.withdraw(); s.failingReplay(began, 3) }, fine},
		"and more than its round":   {func(s story) { s.fail(3); began := time.Now(); s.withdraw(); s.failingReplay(began, 5) }, witness.Unrecalled},
		"a cancel that failed":      {func(s story) { s.Withdrawn(s.m, false); time.Sleep(2 * lease); s.send(1) }, fine},
		"rolled back":               {func(s story) { s.send(1); s.RolledBack(s.offered(witness.Address{}).m.ID) }, fine},
		"rolled back, and yet sent": {func(s story) { s.send(1); s = s.offered(witness.Address{}); s.RolledBack(s.m.ID); s.send(1) }, witness.Unrecalled},
	}.judge(t, rules, witness.Address{})
}

// sendSideBySide has each of two processes send twenty messages, so far apart. They have a tenant each.
func sendSideBySide(apart time.Duration) func(story) {
	return func(s story) {
		s.send(1)
		var senders sync.WaitGroup
		for sender, tenant := range []string{"a", "b"} {
			senders.Go(func() {
				for range 20 {
					s.next(witness.Address{Tenant: tenant}).arrive(sender + 1)
					time.Sleep(apart)
				}
			})
		}
		senders.Wait()
	}
}

func TestSharedLimits(t *testing.T) {
	cases{
		"a rate shared":   {sendSideBySide(200 * time.Millisecond), fine},
		"a rate for each": {sendSideBySide(100 * time.Millisecond), witness.OverLimit},
	}.judge(t, witness.Rules{Rate: 10}, witness.Address{})
	cases{
		"a rate for each tenant": {sendSideBySide(100 * time.Millisecond), fine},
		"a tenant over it":       {sendSideBySide(20 * time.Millisecond), witness.OverLimit},
	}.judge(t, witness.Rules{TenantRate: 10}, witness.Address{})
	cases{"two at once": {sendSideBySide(0), fine}}.judge(t, witness.Rules{Concurrency: 2, Slow: time.Second}, witness.Address{})
	cases{"one too many": {sendSideBySide(0), witness.OverLimit}}.judge(t, witness.Rules{Concurrency: 1, Slow: time.Second}, witness.Address{})
}
