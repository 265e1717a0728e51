//go:build linux

package main

import (
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"syscall"

	"github.com/parsec/parsec/test/system/rig"
)

// editions numbers the versions of a site's config file. Each has its number in
// the URL of every sink, so the receiver sees which one a send was made under.
type editions struct {
	// latest and inUse belong to the goroutine that injects the faults.
	latest int
	inUse  map[*rig.Server]int

	mu    sync.Mutex
	sends map[int]int
}

const editionOption = "edition"

// watch counts the sends of each edition on their way to the receiver.
func (e *editions) watch(receiver http.Handler) http.Handler {
	e.inUse, e.sends = map[*rig.Server]int{}, map[int]int{}
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		edition, _ := strconv.Atoi(req.URL.Query().Get(editionOption))
		e.mu.Lock()
		e.sends[edition]++
		e.mu.Unlock()
		receiver.ServeHTTP(w, req)
	})
}

func (e *editions) sent(edition int) int {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.sends[edition]
}

// edition returns a version of the site's file. Every other one has a further sink.
func (s *site) edition(n int) string {
	config := strings.ReplaceAll(s.config, "${SENDER}", "${SENDER}?"+editionOption+"="+strconv.Itoa(n))
	if n%2 == 1 {
		config = regexp.MustCompile(`(?m)^  list: (.*)$`).ReplaceAllString(config, "$0\n  spare: $1")
	}
	return config
}

// reload replaces every sink of the victim, several times over. It excuses no repeat.
func (s *site) reload(_ string, victim *rig.Server) {
	for range 3 {
		s.editions.latest++
		edition := s.editions.latest
		s.editions.inUse[victim] = edition
		victim.Configure(s.edition(edition))
		victim.Signal(syscall.SIGHUP)
		rig.Await(s, "a send under the reloaded file", func() bool {
			victim.Check()
			return s.editions.sent(edition) > 0
		})
		s.pause(0, lease/8)
	}
}

// reloadBadFile offers files that would change every sink, but for one mistake each. It excuses no repeat.
func (s *site) reloadBadFile(_ string, victim *rig.Server) {
	s.editions.latest++
	edition := s.editions.latest
	config := s.edition(edition)
	for _, bad := range []string{
		config[:strings.LastIndexByte(config, '}')],
		config + "no_such_key: 1\n",
		strings.Replace(config, "\n  list: {", "\n  renamed: {", 1), // a consumer sends to it
		"",
	} {
		victim.Configure(bad)
		victim.ReloadRefused()
	}
	sends := s.receiver.Sender(victim.Sender).Sends
	rig.Await(s, "sends after the refused reloads", func() bool { return s.receiver.Sender(victim.Sender).Sends > sends+20 })
	if n := s.editions.sent(edition); n > 0 {
		s.Errorf("process %d made %d sends under a file that it refused", victim.Sender, n)
	}
	victim.Configure(s.edition(s.editions.inUse[victim]))
}
