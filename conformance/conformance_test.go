package conformance_test

import (
	"testing"

	"github.com/parsec/parsec/conformance"
	"github.com/parsec/parsec/internal/storetest/brokenstore"
)

func TestSoundStorePasses(t *testing.T) {
	conformance.Run(t, brokenstore.Fault{}.Harness())
}
