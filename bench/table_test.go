package main

import (
	"bytes"
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/pprof/profile"
)

func TestMain(m *testing.M) {
	// Every benchmark here does a fixed amount of work, so it needs no calibration.
	check(flag.Set("test.benchtime", "1x"))
	m.Run()
}

// scoped runs f, and fails tb if f gives up.
func scoped(tb testing.TB, f func(*scope)) {
	tb.Helper()
	if err := try(func() { within(tb.Context(), f) }); err != nil {
		tb.Fatal(err)
	}
}

func TestEverySideIsChecked(t *testing.T) {
	byServer := map[string][]row{}
	for _, r := range rows() {
		kind := fmt.Sprintf("%p", r.start)
		byServer[kind] = append(byServer[kind], r)
	}
	for _, alike := range byServer {
		t.Run(alike[0].name+" and others", func(t *testing.T) {
			t.Parallel()
			scoped(t, func(s *scope) {
				server := alike[0].server(s)
				for _, r := range alike {
					// Sides that differ only in a setting, named after a comma, share their check.
					for _, sd := range slices.CompactFunc(r.sides(), func(a, b side) bool { return strings.HasPrefix(b.name, strings.Split(a.name, ",")[0]) }) {
						testCheck(t, s, server, r.name, sd)
					}
				}
			})
		})
	}
}

func testCheck(t *testing.T, s *scope, server backend, rowName string, sd side) {
	const n = 130
	do := func(work int) error {
		return try(func() { sd.once(s.ctx, server, trial{work: work, want: n, handlers: 4}) })
	}
	if err := do(n); err != nil {
		t.Errorf("%s: %s did all its work, and failed: %v", rowName, sd.name, err)
	}
	if err := do(n - 1); err == nil || !strings.Contains(err.Error(), ": got 129") {
		t.Errorf("%s: %s left out one operation of %d, and its check said: %v", rowName, sd.name, n, err)
	}
}

func TestTallyNoticesRepeatsAndCutBodies(t *testing.T) {
	bodies := numbered(2)
	for name, second := range map[string][]byte{"repeat": bodies[0], "cut": bodies[1][:bodyBytes-1]} {
		handled := newTally(2, nil)
		_, _ = handled.handle(bodies[0]), handled.handle(second)
		if try(func() { handled.verify(2) }) == nil {
			t.Errorf("a %s body passed the check", name)
		}
	}
}

func TestTallyNoticesDisorder(t *testing.T) {
	handled := (&desk{keys: 2}).admit(3, nil)
	_, _, _ = handled.note(1), handled.note(2), handled.note(0)
	if try(func() { handled.verify(3) }) == nil {
		t.Error("a message that overtook one of its key passed the check")
	}
}

func TestShortRunsDoNotCount(t *testing.T) {
	e := entrant{work: 10, least: 5 * time.Second, side: side{run: func(t *trial) { t.took = time.Duration(t.work) * time.Millisecond }}}
	if got := e.next(t.Context(), row{}.server(nil), settings{}); got.took < e.least {
		t.Errorf("a run of %s counted", got.took)
	}
}

func TestShorterDelayWins(t *testing.T) {
	r := row{unit: delayUnit, peers: []side{{name: "slow"}, {name: "quick"}}}
	got := r.summarize([][]float64{{100}, {1000}, {0.1}, {0.5}})
	if want := (result{Ours: 10_000, Peer: 2_000_000, PeerName: "quick", Ratio: 200, Ceiling: 1000, Unit: delayUnit}); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestFastestPeersMedianCounts(t *testing.T) {
	r := row{name: "row", peers: []side{{name: "erratic"}, {name: "steady"}}}
	got := r.summarize([][]float64{{900, 599, 1}, {1000, 1000, 1000}, {5000, 100, 90}, {300, 299, 301}})
	if want := (result{Name: "row", Ours: 599, Peer: 300, PeerName: "steady", Ratio: 1.99, Ceiling: 1000}); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestJSONAndProfile(t *testing.T) {
	scoped(t, func(s *scope) {
		var out bytes.Buffer
		path := filepath.Join(s.tempDir(), "cpu.prof")
		run(s.ctx, []string{"-json", "-only", "retry-success", "-runs", "2", "-scale", "0.01", "-cpuprofile", path}, &out)
		var line map[string]json.RawMessage
		check(json.Unmarshal(out.Bytes(), &line))
		for _, field := range []string{"name", "ours", "peer", "peer_name", "ratio", "ceiling", "target", "unit"} {
			if line[field] == nil {
				t.Errorf("%s has no %q", &out, field)
			}
		}
		must(profile.ParseData(must(os.ReadFile(path))))
	})
}
