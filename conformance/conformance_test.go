package conformance_test

import (
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/parsec/parsec/conformance"
	"github.com/parsec/parsec/test/brokenstore"
)

func TestSoundStorePasses(t *testing.T) {
	conformance.Run(t, brokenstore.Fault{}.Harness())
}

// Fake time spares the wait for what a broken store never does, and makes a
// race that a store leaves open happen every time.
func TestEachFaultIsCaughtByItsCase(t *testing.T) {
	for _, b := range slices.Concat(brokenAdds(), brokenReads(), brokenLeases(), brokenUpkeep()) {
		t.Run(b.fault+"/"+b.caughtBy, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				if err := conformance.Check(t, brokenstore.Fault{}.Harness(), b.caughtBy); err != nil {
					t.Fatalf("the case fails without the fault: %v", err)
				}
				err := conformance.Check(t, b.store.Harness(), b.caughtBy)
				if err == nil || !strings.Contains(err.Error(), b.finding) {
					t.Fatalf("the case found %v, want a finding with %q", err, b.finding)
				}
			})
		})
	}
}
