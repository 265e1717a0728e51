//go:build linux

package main

import (
	"maps"
	"math"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/parsec/parsec/test/system/faults/witness"
	"github.com/parsec/parsec/test/system/rig"
	"github.com/parsec/parsec/test/testserver"
)

// faultKind is one way to break a site. Its strike returns once the fault has
// been seen to take effect and has been undone. It is given the kind's name,
// and a server that has just sent a message.
type faultKind struct {
	name   string
	strike func(name string, victim *rig.Server)
}

const (
	killName      = "kill -9 of parsec"
	flapName      = "receiver flaps"
	fullDiskName  = "full disk"
	fullRedisName = "Redis out of memory"
)

// faultKinds lists the faults that apply to the site.
func (s *site) faultKinds() []faultKind {
	kinds := []faultKind{
		{killName, s.kill}, {"SIGTERM of parsec", s.terminate}, {"SIGSTOP of parsec", s.freeze},
		{flapName, s.flap}, {"clock steps back", s.stepClock}, {"reload", s.reload}, {"reload of a bad file", s.reloadBadFile},
	}
	for _, optional := range []struct {
		applies bool
		kinds   []faultKind
	}{
		{s.boltFile != "", []faultKind{{fullDiskName, s.fillDisk}}},
		{s.redis != nil, []faultKind{{"kill -9 of Redis", s.restartRedis}}},
		{s.postgres != nil, []faultKind{{"kill -9 of Postgres", s.restartPostgres}, {"Postgres failover", s.failOver(s.postgres)}}},
		{s.name == "sentinel", []faultKind{{"Sentinel failover", s.failOver(s.group)}}},
		{s.name == "cluster", []faultKind{{"Cluster failover", s.failOver(s.group)}, {"Cluster slots move", s.moveSlots}}},
		{s.storeNodes != nil, []faultKind{{fullRedisName, s.exhaustMemory}}},
		{s.links != nil, []faultKind{
			{"cut connections", s.damage(rig.Cut)}, {"stalled connections", s.damage(rig.Stall)},
			{"half-open connections", s.damage(rig.HalfOpen)}, {"lost replies", s.damage(rig.LostReply)},
		}},
	} {
		if optional.applies {
			kinds = append(kinds, optional.kinds...)
		}
	}
	return kinds
}

// injectFaults deals from a shuffled deck of the site's kinds until the plan is met.
func (s *site) injectFaults() {
	var deck []faultKind
	for n := 0; n < max(s.run.faults, len(s.faultKinds())) || !s.run.quotaMet(); n++ {
		if len(deck) == 0 {
			deck = s.faultKinds()
			s.random.Shuffle(len(deck), func(i, j int) { deck[i], deck[j] = deck[j], deck[i] })
		}
		s.inject(deck[0])
		deck = deck[1:]
	}
	s.awaitTraffic()
	rig.Await(s, "a replay and a discard", func() bool { return s.done.get(replayName) > 0 && s.done.get(discardName) > 0 })
}

func (s *site) inject(kind faultKind) {
	s.awaitTraffic()
	s.pause(0, s.run.calm)
	victim := s.servers[s.random.IntN(len(s.servers))]
	s.awaitSend(victim)
	s.note("%s begins (process %d)", kind.name, victim.Sender)
	kind.strike(kind.name, victim)
	s.note("%s is over", kind.name)
	s.injected.add(kind.name, 1)
}

func (s *site) awaitSend(server *rig.Server) {
	sends := s.receiver.Sender(server.Sender).Sends
	rig.Await(s, "a send by process "+strconv.Itoa(server.Sender), func() bool {
		server.Check()
		return s.receiver.Sender(server.Sender).Sends > sends
	})
}

// awaitTraffic waits until every workload has had more messages accepted and sent.
func (s *site) awaitTraffic() {
	before := map[string]witness.Flow{}
	for _, w := range s.workloads() {
		before[w.name] = s.history.Flow(w.name)
	}
	for _, name := range slices.Sorted(maps.Keys(before)) {
		rig.Await(s, "the "+name+" workload to flow", func() bool {
			for _, server := range s.servers {
				server.Check()
			}
			was, is := before[name], s.history.Flow(name)
			return is.Accepted > was.Accepted && is.Accepted-is.Unsent > was.Accepted-was.Unsent
		})
	}
}

// expose records a fault that began at start and ends now. It exposes the sends
// of one lease before it, whose results may not have been stored yet, and those
// of the time that Parsec needs to notice its end.
func (s *site) expose(name string, sender int, start time.Time, aftermath time.Duration) {
	s.history.Record(faultOf(name, sender, start, aftermath))
}

// exposeServers is expose for a fault of the store, the sources or both. Where one Redis has both, it spares neither.
func (s *site) exposeServers(name string, start time.Time, aftermath time.Duration, store, sources bool) {
	f, apart := faultOf(name, 0, start, aftermath), s.storeNodes == nil
	f.SparesStore, f.SparesSources = apart && !store, apart && !sources
	s.history.Record(f)
}

func faultOf(name string, sender int, start time.Time, aftermath time.Duration) witness.Fault {
	f := witness.Fault{Name: name, Sender: sender, Start: start, From: start.Add(-lease), To: time.Now().Add(aftermath)}
	f.Full = name == fullDiskName || name == fullRedisName
	if sender == 0 {
		// The outbox offers a DLQ nothing for about as long as it has been refusing.
		const leastWait = 5 * time.Second
		f.HeldUntil = f.To.Add(max(leastWait, time.Since(start)))
	}
	return f
}

func (s *site) kill(name string, victim *rig.Server) {
	s.replace(name, victim, syscall.SIGKILL, s.nextBinary(victim))
}

func (s *site) terminate(name string, victim *rig.Server) {
	s.replace(name, victim, syscall.SIGTERM, s.nextBinary(victim))
}

// nextBinary puts a server back on the real binary and clock.
func (s *site) nextBinary(server *rig.Server) string {
	if server.Binary == s.run.stepping {
		return s.run.real
	}
	return server.Binary
}

func (s *site) replace(name string, victim *rig.Server, signal syscall.Signal, binary string) {
	start := time.Now()
	victim.Stop(signal)
	s.expose(name, victim.Sender, start, rig.Patience) // the receiver may yet read what it sent
	victim.Start(binary)
}

// freeze lasts long enough for the victim's leases to run out and be taken.
func (s *site) freeze(name string, victim *rig.Server) {
	start := time.Now()
	victim.Freeze()
	s.pause(lease+lease/4, 2*lease)
	victim.Signal(syscall.SIGCONT)
	s.expose(name, victim.Sender, start, lease)
}

// flap excuses no repeat but that of a send whose answer was lost.
func (s *site) flap(string, *rig.Server) {
	for _, mood := range []witness.Mood{witness.Failing, witness.Forgetting, witness.HangingUp} {
		upset := s.receiver.Upset()
		s.receiver.SetMood(mood)
		s.pause(50*time.Millisecond, 400*time.Millisecond)
		rig.Await(s, "a send to meet the flapping receiver", func() bool { return s.receiver.Upset() > upset })
		s.receiver.SetMood(witness.Healthy)
		s.pause(0, 200*time.Millisecond)
	}
}

// stepClock excuses no repeat. It shows in the timestamps of the victim's webhooks.
func (s *site) stepClock(_ string, victim *rig.Server) {
	if victim.Binary != s.run.stepping {
		s.replace("a restart to change the clock", victim, syscall.SIGTERM, s.run.stepping)
		s.awaitTraffic()
	}
	s.clockBehind += time.Duration(60+s.random.IntN(7200)) * time.Second
	rig.Must(s, os.WriteFile(s.clockFile, []byte(strconv.Itoa(int(s.clockBehind.Seconds()))), 0o600))
	rig.Await(s, "the clock to step back", func() bool { return s.receiver.Sender(victim.Sender).Lag >= s.clockBehind })
}

// fillDisk lets the victim write less and less of its file, until it refuses messages.
func (s *site) fillDisk(name string, victim *rig.Server) {
	info, err := os.Stat(s.boltFile)
	rig.Must(s, err)
	start, refused, limit := time.Now(), s.overflows.Load(), uint64(info.Size())
	rig.Await(s, "Enqueue to be refused on a full disk", func() bool {
		victim.LimitFiles(limit)
		limit -= limit / 32
		return s.overflows.Load() > refused
	})
	s.pause(0, lease)
	victim.LimitFiles(math.MaxUint64)
	s.exposeServers(name, start, lease, true, false)
}

func (s *site) restartRedis(name string, _ *rig.Server) { s.restart(name, s.redis) }

func (s *site) restartPostgres(name string, _ *rig.Server) { s.restart(name, s.postgres.Master()) }

func (s *site) restart(name string, server *testserver.Server) {
	start := time.Now()
	server.Kill()
	s.pause(0, lease)
	server.Restart()
	s.exposeServers(name, start, lease, server != s.redis, server == s.redis)
}

// failOver promotes a replica that has missed the last writes, so that any which did not wait for it are lost.
// It may have been behind for so long that writes gave up waiting, and were sent again.
func (s *site) failOver(group *testserver.Group) func(string, *rig.Server) {
	return func(name string, _ *rig.Server) {
		start := time.Now()
		group.FailoverBehind(lease/8 + time.Duration(s.random.Int64N(int64(storeTimeout+lease))))
		f := faultOf(name, 0, start, storeTimeout+lease)
		f.Forgets = group == s.group // a consumer's acknowledgement waits for no replica
		f.SparesSources = group == s.postgres
		s.history.Record(f)
	}
}

// moveSlots gives another master the slot of the outbox, and about half of those of the sources and dead letters.
func (s *site) moveSlots(name string, _ *rig.Server) {
	outboxKey, others := "{"+liveStore+":@outbox}:meta", []string{liveStore + ":@store", "stream", "copy", "copy.dead", "list"}
	for _, w := range s.workloads() {
		others = append(others, liveStore+":"+w.name)
	}
	keys := append([]string{outboxKey}, slices.DeleteFunc(others, func(string) bool { return s.random.IntN(2) == 0 })...)
	start, redirected := time.Now(), s.redirections()
	if moved := s.group.MoveSlots(lease/200+time.Duration(s.random.Int64N(int64(lease/40))), keys...); !slices.Contains(moved, outboxKey) {
		s.Fatalf("the slots moved with %v, and not with %s", moved, outboxKey)
	}
	if s.redirections() == redirected {
		s.Fatalf("no command met a slot while it moved")
	}
	s.expose(name, 0, start, lease)
}

// redirections counts the commands that a Cluster has turned away from a slot that was moving.
func (s *site) redirections() (n int) {
	s.eachStoreNode(func(node *redis.Client) {
		info := node.InfoMap(s.Context(), "errorstats")
		rig.Must(s, info.Err())
		for _, answer := range []string{"ASK", "TRYAGAIN"} {
			count, _ := strconv.Atoi(strings.TrimPrefix(info.Item("Errorstats", "errorstat_"+answer), "count="))
			n += count
		}
	})
	return n
}

func (s *site) eachStoreNode(use func(*redis.Client)) {
	for _, node := range s.storeNodes {
		client := redis.NewClient(&redis.Options{Addr: node.Addr, ReadTimeout: rig.Patience})
		use(client)
		rig.Must(s, client.Close())
	}
}

func (s *site) exhaustMemory(name string, _ *rig.Server) {
	limit := func(bytes string) {
		s.eachStoreNode(func(node *redis.Client) { rig.Must(s, node.ConfigSet(s.Context(), "maxmemory", bytes).Err()) })
	}
	start, refused := time.Now(), s.overflows.Load()
	limit("1")
	s.pause(lease/4, lease)
	rig.Await(s, "Enqueue to be refused by a full Redis", func() bool { return s.overflows.Load() > refused })
	limit("0")
	s.expose(name, 0, start, lease)
}

// damage strikes the first link, and each other one half of the time.
func (s *site) damage(d rig.Damage) func(string, *rig.Server) {
	return func(name string, _ *rig.Server) {
		start, hits := time.Now(), map[*rig.Link]int64{}
		for i, link := range s.links {
			if i == 0 || s.random.IntN(2) == 0 {
				hits[link] = link.Hits()
				link.Set(d)
			}
		}
		longest, aftermath := lease/2, lease
		switch d {
		case rig.Stall:
			longest = storeTimeout + lease/2
		case rig.HalfOpen:
			aftermath += storeTimeout
		}
		s.pause(longest/10, longest)
		for link, before := range hits {
			rig.Await(s, name+" to meet traffic", func() bool { return link.Hits() > before })
			link.Set(rig.Intact)
		}
		_, sources := hits[s.links[len(s.links)-1]]
		s.exposeServers(name, start, aftermath, s.postgres != nil, sources)
	}
}
