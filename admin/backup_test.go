package admin

import (
	"errors"
	"net/http"
	"strings"
	"testing"

	"github.com/parsec/parsec"
	"github.com/parsec/parsec/sink"
)

func TestBackupAndRestoreOverRPC(t *testing.T) {
	from, to := newRig(t), newRig(t)
	for range 8 {
		from.park(sink.Message{Body: []byte(strings.Repeat("x", 300<<10))})
	}
	var backup strings.Builder
	var done int64
	saved, err := from.dial(rigToken).Backup(t.Context(), &backup, parsec.BackupOptions{Progress: func(n, _ int64) { done = n }})
	from.check(err)
	if saved.DLQ != 8 || done != 8 || from.lastAudit().Action != "backup" {
		t.Errorf("saved %+v, with progress up to %d and the audit event %+v", saved, done, from.lastAudit())
	}
	restore := func(r *rig, text string) (parsec.BackupContents, error) {
		return r.dial(rigToken).Restore(t.Context(), strings.NewReader(text), parsec.BackupOptions{})
	}
	if _, err := restore(from, backup.String()); !errors.Is(err, parsec.ErrInvalidArgument) || !strings.Contains(err.Error(), "empty store") {
		t.Errorf("restoring over the source: %v", err)
	}
	if _, err := restore(to, backup.String()[:1<<20]); !errors.Is(err, parsec.ErrInvalidArgument) || to.count() != 0 {
		t.Errorf("restoring a cut backup: %v, and %d items", err, to.count())
	}
	if restored, err := restore(to, backup.String()); err != nil || restored != saved || to.count() != 8 {
		t.Errorf("restored %+v, %v, and %d items", restored, err, to.count())
	}
}

func TestBackupWithCurlIsForManagers(t *testing.T) {
	from, to := newRig(t), newRig(t)
	from.parkMany(2)
	post := func(r *rig, token, method, body string) answer {
		a, err := r.request(t.Context(), http.MethodPost, backupPrefix+method, token, strings.NewReader(body))
		r.check(err)
		return a
	}
	backup := post(from, rigToken, "Backup", "{}")
	from.expect(backup, http.StatusOK, `{"parsec":"end"`)
	for _, method := range []string{"Backup", "Restore", "RestoreProgress"} {
		to.refused(post(to, "", method, "{}"), http.StatusUnauthorized, parsec.ErrAuthDenied)
		for _, token := range []string{rigReader, rigPublisher} {
			to.refused(post(to, token, method, "{}"), http.StatusForbidden, parsec.ErrAuthDenied)
		}
	}
	to.expect(post(to, rigToken, "Restore", backup.text), http.StatusOK, `"dlq":2`)
	to.expect(post(to, rigToken, "RestoreProgress", `{"call_id":"gone"}`), http.StatusOK, `"total":0`)
}
