//go:build linux

package main

import (
	"context"
	_ "embed"
	"fmt"
	"hash/crc64"
	"math/rand/v2"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"text/template"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/parsec/parsec/internal/redisurl"
	"github.com/parsec/parsec/internal/work"
	"github.com/parsec/parsec/test/system/faults/witness"
	"github.com/parsec/parsec/test/system/rig"
)

const (
	lease        = 2 * time.Second
	storeTimeout = 3 * time.Second
)

//go:embed site.yaml
var siteConfig string

// site is one backend with its parsec servers, traffic, receiver and history.
// It has one fault at a time.
type site struct {
	*scope
	*backend
	run  *run
	name string
	// random belongs to the goroutine that injects the faults.
	random   *rand.Rand
	history  *witness.History
	receiver *witness.Receiver
	servers  []*rig.Server
	client   redis.UniversalClient
	log      *os.File

	// rate is how many messages a second it is offered.
	rate            float64
	plain, promises []*workload
	shop            *shop

	// config is the servers' file as it was before any reload.
	config   string
	editions editions
	// released is set until the upgrade is over. It changes only while no traffic flows.
	released bool

	clockFile   string
	clockBehind time.Duration
	// overflows counts the calls of Enqueue that were refused for the store's sake.
	overflows atomic.Int64

	// injected counts faults by kind, and done the work by workload.
	injected, done counts
	// audits are of the migrations, and at the end of the site's own history.
	audits []witness.Audit
	stuck  int
	// moves are the migrations that have yet to be audited.
	moves []move
}

func newSite(sc *scope, r *run, name, kind, binary string, env ...string) *site {
	s := &site{scope: sc, backend: newBackend(sc, kind), run: r, name: name, rate: r.rate, clockFile: filepath.Join(sc.TempDir(), "behind")}
	s.random = s.newRandom("faults")
	s.history = witness.NewHistory(s.newRandom("messages").Uint64(), lease)
	s.receiver = witness.NewReceiver(s.history)
	endpoint := httptest.NewServer(s.editions.watch(s.receiver))
	s.Cleanup(endpoint.Close)

	sources, err := redisurl.Parse(s.sourcesDirect)
	rig.Must(s, err)
	s.client = sources.Client()
	s.Cleanup(func() { _ = s.client.Close() })
	s.log, err = os.Create(filepath.Join(r.logs, name+".log"))
	rig.Must(s, err)
	s.Cleanup(func() { _ = s.log.Close() })

	s.plain, s.promises = s.plainWorkloads(), s.promiseWorkloads()
	for _, w := range s.workloads() {
		s.history.Define(w.name, w.rules)
	}

	// A soak must see unique ids expire, and in other runs they must outlast every step of the clock.
	uniqueFor := 365 * 24 * time.Hour
	if r.soak > 0 {
		uniqueFor = 10 * time.Second
	}
	config := func(released bool) string {
		var text strings.Builder
		rig.Must(s, template.Must(template.New("").Parse(siteConfig)).Execute(&text, struct {
			Lease, StoreTimeout, UniqueFor time.Duration
			Receiver                       string
			Released                       bool
		}{lease, storeTimeout, uniqueFor, endpoint.URL, released}))
		return text.String()
	}
	s.config, s.released = config(false), binary == r.released
	setup := rig.Setup{
		Config: config(s.released), Log: s.log, Runs: new(atomic.Int32),
		Env: append([]string{"STORE=" + s.store(liveStore), "SOURCES=" + s.sources, rig.ClockVariable + "=" + s.clockFile}, env...),
	}
	s.servers = []*rig.Server{rig.NewServer(s, binary, setup)}
	if s.boltFile == "" {
		s.servers = append(s.servers, rig.NewServer(s, binary, setup))
	}
	return s
}

// newRandom returns a source that depends only on the seed, the site and its purpose.
func (s *site) newRandom(purpose string) *rand.Rand {
	return rand.New(rand.NewPCG(s.run.seed, crc64.Checksum([]byte(s.name+" "+purpose), crc64.MakeTable(crc64.ISO))))
}

// exercise keeps the traffic flowing while the jobs run, side by side.
func (s *site) exercise(jobs ...func()) {
	if s.postgres != nil && !s.released {
		s.openShop()
	}
	// A call is never cancelled: that would be a fault that nobody recorded.
	flowing, stop := context.WithCancel(s.Context())
	defer stop()
	var traffic, running sync.WaitGroup
	for _, server := range s.servers {
		for _, w := range s.workloads() {
			traffic.Go(func() { s.offer(flowing, w, server) })
		}
		traffic.Go(func() { s.operate(flowing, server) })
	}
	for _, job := range jobs {
		running.Go(job)
	}
	running.Wait()
	stop()
	stopped := make(chan struct{})
	s.Go(func() {
		defer close(stopped)
		traffic.Wait()
	})
	rig.Await(s, "the last calls to return", func() bool { return closed(stopped) })
}

// note puts a line among the servers' logs.
func (s *site) note(format string, args ...any) {
	fmt.Fprintf(s.log, "harness: %s %s\n", time.Now().Format("15:04:05.000"), fmt.Sprintf(format, args...))
}

// pause sleeps for a seeded time between two bounds.
func (s *site) pause(least, most time.Duration) {
	work.Sleep(s.Context(), least+time.Duration(s.random.Int64N(int64(most-least)+1)))
}

// counts is a tally by name, safe for concurrent use.
type counts struct {
	mu     sync.Mutex
	byName map[string]int
}

func (c *counts) add(name string, n int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.byName == nil {
		c.byName = map[string]int{}
	}
	c.byName[name] += n
}

func (c *counts) get(name string) int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.byName[name]
}

func (c *counts) total() (sum int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, n := range c.byName {
		sum += n
	}
	return sum
}
