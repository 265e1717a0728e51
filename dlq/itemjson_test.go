package dlq_test

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/retrier"
	"github.com/parsec/parsec/sink"
)

const attemptText = `{"at":"2027-01-01T00:00:00Z","error":"503","duration_ms":12.345,"status":503,"answer":"busy"}`

func TestTenantsAndAttemptDetailsSurviveImportAndExport(t *testing.T) {
	const fields = `"at":"2027-01-01T00:00:01Z","accepted_at":"2026-12-31T00:00:00Z","tenant":"acme","order_key":"k"`
	line := `{"sink":"orders",` + fields + `,"history":[` + attemptText + "]}\n"
	f := newFixture(t)
	must(f.Import(t.Context(), strings.NewReader(line), dlq.CopyOptions{}))
	equal(t, f.export(), strings.Contains(f.export(), fields) && strings.Contains(f.export(), attemptText), true)
	other := must(f.Import(t.Context(), strings.NewReader(strings.Replace(line, "acme", "other", 1)), dlq.CopyOptions{Merge: true}))
	equal(t, "another tenant's like item is imported", other.Imported, 1)

	for mention, bad := range map[string][2]string{"duration_ms": {"12.345", "-1"}, "tenant": {"acme", strings.Repeat("x", 257)}, "accepted_at": {"2026", "1969"}} {
		_, err := f.Import(t.Context(), strings.NewReader(strings.Replace(line, bad[0], bad[1], 1)), dlq.CopyOptions{Merge: true})
		refused(t, err, dlq.ErrInvalidArgument, mention)
	}
	refused(t, f.Check(sink.Message{OrderKey: "\xff"}), dlq.ErrInvalidArgument, "order key")
}

func TestAnAttemptAloneHasTheSameJSON(t *testing.T) {
	var a retrier.Attempt
	equal(t, "error", json.Unmarshal([]byte(attemptText), &a), nil)
	equal(t, "JSON", string(must(json.Marshal(a))), attemptText)
}

func TestAnOutboxsFieldsAreWrittenOnlyIfSet(t *testing.T) {
	const fields = `"state":"held","next_attempt_at":"2027-01-01T00:00:00Z","held_by":"1-0"`
	var item dlq.Item
	equal(t, "unset", string(must(json.Marshal(item))),
		`{"id":"","sink":"","at":"0001-01-01T00:00:00Z","subject":"","body":"","attempts":0,"last_error":"","recipient":{},"message_id":"","reason":"","headers":{},"history":[]}`)
	equal(t, "error", json.Unmarshal([]byte("{"+fields+"}"), &item), nil)
	equal(t, "set", strings.Contains(string(must(json.Marshal(item))), fields), true)
}
