//go:build linux

package main

import (
	"syscall"

	"github.com/parsec/parsec/test/system/faults/witness"
	"github.com/parsec/parsec/test/system/rig"
)

const upgradeName = "rolling upgrade"

// upgrade replaces the released servers one at a time, while the workloads that they know flow.
func (s *site) upgrade() {
	s.exercise(func() {
		signals := []syscall.Signal{syscall.SIGTERM, syscall.SIGKILL}
		s.random.Shuffle(len(signals), func(i, j int) { signals[i], signals[j] = signals[j], signals[i] })
		for i, server := range s.servers {
			s.awaitEveryServer()
			s.pause(lease/2, lease)
			s.note("%s begins (process %d)", upgradeName, server.Sender)
			s.buildBacklog()
			server.Configure(s.config)
			s.replace(upgradeName, server, signals[i], s.run.real)
			s.note("%s is over", upgradeName)
		}
		s.awaitEveryServer()
	})
	s.released = false
	s.injected.add(upgradeName, 1)
}

// buildBacklog has the receiver fail until a breaker keeps enqueued messages waiting.
func (s *site) buildBacklog() {
	const backlog = 30
	unsent := s.history.Flow(enqueueName).Unsent
	s.receiver.SetMood(witness.Failing)
	rig.Await(s, "a backlog in the outbox", func() bool { return s.history.Flow(enqueueName).Unsent >= unsent+backlog })
	s.receiver.SetMood(witness.Healthy)
}

// awaitEveryServer waits until the workloads flow, and each server has sent more.
func (s *site) awaitEveryServer() {
	s.awaitTraffic()
	for _, server := range s.servers {
		s.awaitSend(server)
	}
}
