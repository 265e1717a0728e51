package pgdlq

import (
	"fmt"
	"hash/crc32"
	"testing"
)

// A change to a routine reaches existing schemas only with a higher revision.
func TestRevisionFollowsRoutines(t *testing.T) {
	for want, l := range map[string]layout{"2/ae90d407": dlqLayout(""), "6/ca495cfe": outboxLayout("")} {
		routines, err := readAll(l.dir + "/routines")
		if err != nil {
			t.Fatal(err)
		}
		if got := fmt.Sprintf("%d/%08x", l.revision, crc32.ChecksumIEEE([]byte(routines))); got != want {
			t.Errorf("the revision and checksum of %s are %s, not %s; raise the revision with each change, and record both here", l.dir, got, want)
		}
	}
}
