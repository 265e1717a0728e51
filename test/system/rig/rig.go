// Package rig is the fault harness's equipment: builds of the parsec binary,
// its processes, and network links that can be broken. Processes run on Linux only.
package rig

import (
	"context"
	"time"

	"github.com/parsec/parsec/internal/work"
	"github.com/parsec/parsec/test/testserver"
)

// TB is the part of testing.TB that the equipment needs.
type TB interface {
	testserver.TB
	Errorf(format string, args ...any)
	Context() context.Context
	TempDir() string
}

// Patience bounds every wait. Only a real failure should reach it, not a busy machine.
const Patience = 2 * time.Minute

// Await polls until done reports true.
func Await(tb TB, what string, done func() bool) {
	tb.Helper()
	for began := time.Now(); !done(); {
		// A condition that stays false is asked about less and less often.
		pause := min(time.Millisecond+time.Since(began)/20, 200*time.Millisecond)
		if !work.Sleep(tb.Context(), pause) || time.Since(began) > Patience {
			tb.Fatalf("waited %s for %s", time.Since(began).Round(time.Second), what)
		}
	}
}

// Must ends the run if err is not nil.
func Must(tb TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatalf("%v", err)
	}
}
