package upgrade_test

import (
	"testing"

	"github.com/parsec/parsec/test/onethread"
)

func TestMain(m *testing.M) {
	onethread.Use()
	m.Run()
}
