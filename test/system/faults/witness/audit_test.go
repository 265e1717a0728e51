package witness_test

import (
	"testing"
	"time"

	"github.com/parsec/parsec/retrier"
	"github.com/parsec/parsec/test/system/faults/witness"
)

func TestOutcomes(t *testing.T) {
	cases{
		"delivered":               {func(s story) { s.send(1) }, fine},
		"never seen":              {func(story) {}, witness.Lost},
		"only refused":            {func(s story) { s.fail(1); s.sendInMood(witness.HangingUp) }, witness.Lost},
		"sent with another body":  {func(s story) { s.m.Body = append(s.m.Body, 0); s.send(1) }, witness.Corrupted},
		"sent without its header": {func(s story) { s.m.Headers = nil; s.send(1) }, witness.Corrupted},
		"an id never issued":      {func(s story) { s.send(1); s.m.ID = "m7"; s.send(1) }, witness.Corrupted},

		"parked without a send":       {func(s story) { s.Stored(s.item("1-0", "")) }, witness.Misjudged},
		"so parked, then replayed":    {func(s story) { s.parked(retrier.Exhausted, 3); s.replay(1) }, witness.Misjudged},
		"exhausted":                   {func(s story) { s.fail(3); s.parked(retrier.Exhausted, 3); s.replay(1) }, fine},
		"exhausted too soon":          {func(s story) { s.fail(2); s.parked(retrier.Exhausted, 2); s.replay(1) }, witness.Misjudged},
		"charged an attempt too many": {func(s story) { s.fail(2); s.parked(retrier.Exhausted, 3); s.replay(1) }, witness.Misjudged},
		"a 503 taken for terminal":    {func(s story) { s.fail(1); s.parked(retrier.Terminal, 1); s.replay(1) }, witness.Misjudged},
		"interrupted by a fault":      {func(s story) { s.fault(1); s.parked(retrier.Interrupted, 0); s.replay(1) }, fine},
		"crashed in four faults": {func(s story) {
			s.fault(1)
			s.fault(1)
			s.fault(1)
			s.fault(1)
			s.parked(retrier.Crashed, 3)
			s.replay(1)
		}, fine},
		"crashed in three":       {func(s story) { s.fault(1); s.fault(1); s.fault(1); s.parked(retrier.Crashed, 3); s.replay(1) }, witness.Misjudged},
		"interrupted by nothing": {func(s story) { s.parked(retrier.Interrupted, 0); s.replay(1) }, witness.Misjudged},
	}.judge(t, outbox(witness.Mix{}), witness.Address{})

	cases{
		"no replay delivered it": {func(s story) { s.send(1); s.Stored(s.item("1-0", "")) }, witness.Misjudged},
	}.judge(t, outbox(witness.Mix{Replayed: always}), witness.Address{})
}

func TestDeadLetters(t *testing.T) {
	cases{
		"stored as a lineage":    {func(s story) { s.send(1); s.Stored(s.item("1-0", "")); s.Stored(s.item("2-0", "1-0")) }, fine},
		"stored without a send":  {func(s story) { s.Stored(s.item("1-0", "")) }, witness.Misjudged},
		"stored without a field": {func(s story) { s.send(1); s.m.Recipient = nil; s.Stored(s.item("1-0", "")) }, witness.Corrupted},
		"stored without its key": {func(s story) { s.send(1); s.m.OrderKey = ""; s.Stored(s.item("1-0", "")) }, witness.Corrupted},
		"stored twice":           {func(s story) { s.send(1); s.Stored(s.item("1-0", "")); s.Stored(s.item("2-0", "")) }, witness.Untraced},
		"discarded":              {func(s story) { s.send(1); s.discard("1-0", "", true) }, fine},
		"an entry is back":       {func(s story) { s.send(1); s.discard("1-0", "", false); s.Stored(s.item("1-0", "")) }, witness.Returned},
		"a lineage is back":      {func(s story) { s.send(1); s.discard("1-0", "", true); s.Stored(s.item("2-0", "1-0")) }, witness.Returned},
		"the rest stays":         {func(s story) { s.send(1); s.discard("1-0", "", false); s.Stored(s.item("2-0", "1-0")) }, fine},
		"parked after a cancel":  {func(s story) { s.send(1); s.withdraw(); s.Stored(s.item("1-0", "")) }, witness.Returned},

		"sent again by a replay":   {func(s story) { s.send(1); s.replay(1); s.Stored(s.item("1-0", "")) }, fine},
		"sent again by itself":     {func(s story) { s.sends(2); s.Stored(s.item("1-0", "")) }, witness.Overtried},
		"sent twice in one replay": {func(s story) { s.send(1); s.replay(2); s.Stored(s.item("1-0", "")) }, witness.Overtried},
		"a fault long after it waited": {func(s story) {
			s.wait()
			s.send(1)
			time.Sleep(time.Minute)
			s.fault(0)
			s.Stored(s.item("1-0", ""))
			s.Stored(s.item("2-0", ""))
		}, witness.Untraced},
	}.judge(t, outbox(witness.Mix{Hopeless: always}), witness.Address{OrderKey: "k"})
}

func TestAttempts(t *testing.T) {
	cases{
		"the last attempt delivers":  {func(s story) { s.fail(2); s.send(1) }, fine},
		"one attempt too many":       {func(s story) { s.fail(3); s.send(1) }, witness.Overtried},
		"1,001 attempts":             {func(s story) { s.fail(1000); s.send(1) }, witness.Overtried},
		"1,001 attempts and a fault": {func(s story) { s.fail(3); s.fault(0); s.fail(997); s.send(1) }, witness.Overtried},
		"1,001 attempts in a fault": {func(s story) {
			s.Record(witness.Fault{Name: "fault", Start: time.Now(), From: time.Now(), To: time.Now().Add(time.Hour)})
			s.fail(1000)
			s.send(1)
		}, witness.Overtried},
		"a fault lost the last":   {func(s story) { s.fail(3); s.fault(1); s.send(2) }, fine},
		"a replay has a full set": {func(s story) { s.fail(3); s.inMood(witness.Failing, func() { s.replay(3) }); s.replay(1) }, fine},
		"and no more":             {func(s story) { s.fail(3); s.inMood(witness.Failing, func() { s.replay(4) }); s.replay(1) }, witness.Overtried},
	}.judge(t, outbox(witness.Mix{}), witness.Address{})

	twoStages := outbox(witness.Mix{})
	twoStages.Stages = 1
	inAFault := func(sends int) func(story) {
		return func(s story) {
			s.Record(witness.Fault{Name: "fault", Start: time.Now(), From: time.Now(), To: time.Now().Add(time.Hour)})
			s.fail(sends - 1)
			s.send(1)
		}
	}
	cases{
		"each stage does each copy twice": {inAFault(3 * (2 + 4)), fine},
		"and one send more":               {inAFault(3*(2+4) + 1), witness.Overtried},
	}.judge(t, twoStages, witness.Address{})

	probed := outbox(witness.Mix{})
	probed.Probed = true
	cases{
		"probes": {func(s story) { s.fail(20); s.send(1) }, fine},
		"probes without a pause": {func(s story) {
			s.inMood(witness.Failing, func() {
				for range 20 {
					s.arrive(1)
				}
			})
			s.send(1)
		}, witness.Overtried},
	}.judge(t, probed, witness.Address{})
}

// crash has a process send so many messages at once. After a pause and a fault, another repeats some of the first.
func (s story) crash(sent int, pause time.Duration, f witness.Fault, repeated int) {
	all := []story{s}
	for len(all) < sent {
		all = append(all, s.next(witness.Address{}))
	}
	for _, s := range all {
		s.arrive(1)
	}
	time.Sleep(pause)
	s.strike(f)
	for _, s := range all[:repeated] {
		s.arrive(2)
	}
}

func TestRepeats(t *testing.T) {
	kill := witness.Fault{Sender: 1}
	cases{
		"after its sender's fault":    {func(s story) { s.send(1); s.fault(1); s.send(2) }, fine},
		"after the store's fault":     {func(s story) { s.send(1); s.fault(0); s.send(2) }, fine},
		"by the process that knew":    {func(s story) { s.send(1); s.fault(0); s.send(1) }, witness.Untraced},
		"after a lost answer":         {func(s story) { s.sendInMood(witness.Forgetting); s.send(1) }, fine},
		"with no fault":               {func(s story) { s.send(1); s.send(2) }, witness.Untraced},
		"after another's fault":       {func(s story) { s.send(1); s.fault(2); s.send(3) }, witness.Untraced},
		"of a long settled send":      {func(s story) { s.send(1); time.Sleep(time.Minute); s.fault(0); s.send(2) }, witness.Untraced},
		"before the fault":            {func(s story) { s.send(1); s.send(2); s.fault(0) }, witness.Untraced},
		"two for one send":            {func(s story) { s.send(1); s.fault(0); s.send(2); s.send(2) }, witness.Untraced},
		"two for one refusal":         {func(s story) { s.fail(1); s.fault(0); s.sends(3) }, witness.Untraced},
		"a fault while it waits":      {func(s story) { s.wait(); s.fault(2); s.sends(2) }, fine},
		"two for that fault":          {func(s story) { s.wait(); s.fault(2); s.sends(3) }, witness.Untraced},
		"no fault while it waits":     {func(s story) { s.wait(); s.sends(2) }, witness.Untraced},
		"a fault after its wait":      {func(s story) { s.wait(); s.send(1); time.Sleep(time.Minute); s.fault(0); s.send(1) }, witness.Untraced},
		"three faults while it waits": {func(s story) { s.wait(); s.fault(0); s.fault(0); s.fault(0); s.sends(4) }, witness.Untraced},
		"delivered after its discard": {func(s story) { s.discard("1-0", "", true); s.send(1) }, witness.Untraced},

		"all that were in flight":        {func(s story) { s.crash(9, 0, kill, 4) }, fine},
		"one more than can be in flight": {func(s story) { s.crash(9, 0, kill, 5) }, witness.Untraced},
		"one of the last window":         {func(s story) { s.crash(4, time.Second, kill, 1) }, fine},
		"one that a window has passed":   {func(s story) { s.crash(5, time.Second, kill, 1) }, witness.Untraced},
		"after a fault of the sources":   {func(s story) { s.crash(1, 0, witness.Fault{SparesStore: true}, 1) }, witness.Untraced},
		"an outbox may forget nothing":   {func(s story) { s.crash(9, 0, witness.Fault{Forgets: true}, 9) }, witness.Untraced},
	}.judge(t, outbox(witness.Mix{}), witness.Address{})

	cases{
		"acknowledgements that a replica missed": {func(s story) { s.crash(9, 0, witness.Fault{Forgets: true}, 9) }, fine},
		"a relay needs no store":                 {func(s story) { s.crash(1, 0, witness.Fault{SparesSources: true}, 1) }, witness.Untraced},
		"only a failover loses those":            {func(s story) { s.crash(9, 0, witness.Fault{}, 9) }, witness.Untraced},
	}.judge(t, witness.Rules{Route: witness.Relay, Attempts: 3, InFlight: 4}, witness.Address{})

	cases{
		"a direct send that was cut off": {func(s story) { s.send(1); s.fault(1); s.replay(1) }, fine},
		"and one that needs no store":    {func(s story) { s.send(1); s.fault(0); s.replay(1) }, witness.Untraced},
	}.judge(t, witness.Rules{Route: witness.Direct, Attempts: 3, InFlight: 4}, witness.Address{})

	twice := func(s story) { s.Stored(s.item(s.m.ID+"a", "")); s.Stored(s.item(s.m.ID+"b", "")) }
	cases{
		"in a migration's doubtful write": {func(s story) { s.Excuse(s.m.ID, "fault"); twice(s) }, fine},
		"three times for one write":       {func(s story) { s.Excuse(s.m.ID, "fault"); twice(s); s.Stored(s.item("c", "")) }, witness.Untraced},
		"outside that write":              {func(s story) { s.Excuse(s.m.ID, "fault"); twice(s); twice(s.next(witness.Address{})) }, witness.Untraced},
	}.judge(t, witness.Rules{Route: witness.Migration}, witness.Address{})
}
