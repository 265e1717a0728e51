package parsec_test

import (
	"encoding/binary"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/cespare/xxhash/v2"

	"github.com/parsec/parsec"
)

// withEnd gives lines a last line that matches them, or the fuzzer would never get past the checksum.
func withEnd(lines string) string {
	var hashes []byte
	for line := range strings.Lines(lines) {
		hashes = binary.BigEndian.AppendUint64(hashes, xxhash.Sum64String(strings.TrimSuffix(line, "\n")))
	}
	return fmt.Sprintf("%s\n"+`{"parsec":"end","contents":{},"checksum":"%016x"}`, lines, xxhash.Sum64(hashes))
}

const backupOfFormat1 = `{"parsec":"backup","format":1,"id":"A"}
{"parsec":"unique","digest":"AAECAwQFBgcICQoLDA0ODw==","until":"2200-01-01T00:00:00Z"}
{"parsec":"progress","replay":true,"since":"2027-01-01T00:00:01Z","throttled":2,"deaths":1}
{"sink":"a","at":"2027-01-01","state":"waiting","order_key":"k","message_id":"m","attempts":1,"next_attempt_at":"2027-01-02"}
{"sink":"a","state":"waiting","damaged":true,"raw_base64":"AQ=="}
{"id":"1-1","sink":"a","at":"2027-01-01","order_key":"k","reason":"terminal"}
{"parsec":"hold","sink":"a","tenant":"","order_key":"k"}
{"parsec":"pause","sink":"a","tenant":"t"}
{"parsec":"receipt","sink":"a","at":"2027-01-01T00:00:00Z","message_id":"d","history":[{"at":"2027-01-01","status":200}]}`

func TestABackupOfFormat1IsRestored(t *testing.T) {
	p := open(t, parsec.Options{NoWorkers: true})
	must(restore(t, p, withEnd(backupOfFormat1)))
	equal(t, "contents", must(p.Backup(t.Context(), &strings.Builder{}, parsec.BackupOptions{})),
		parsec.BackupContents{DLQ: 1, Outbox: 2, HeldKeys: 1, Pauses: 1, Receipts: 1})
}

func FuzzRestore(f *testing.F) {
	f.Add(backupOfFormat1)
	f.Add(withEnd(backupOfFormat1))
	f.Fuzz(func(t *testing.T, lines string) {
		first := open(t, parsec.Options{NoWorkers: true})
		if _, err := restore(t, first, withEnd(lines)); err != nil {
			equal(t, err.Error()+" is for bad input", errors.Is(err, parsec.ErrInvalidArgument), true)
			equal(t, "after a refusal", withoutIDs(t, first), "")
			return
		}
		second := open(t, parsec.Options{NoWorkers: true})
		must(restore(t, second, backupOf(t, first)))
		equal(t, "round trip", withoutIDs(t, second), withoutIDs(t, first))
	})
}
