package dlq_test

import (
	"context"
	"fmt"
	"io"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/dlq/memdlq"
	"github.com/parsec/parsec/retrier"
	"github.com/parsec/parsec/sink"
)

// richFixture has every kind of item: 10 in all.
func richFixture(t *testing.T) *fixture {
	t.Helper()
	f := newFixture(t)
	const raw = "\x00\xff<&>"
	f.park("probe")
	first := f.parkWith(sink.Message{ID: raw, Subject: raw, Body: []byte(raw), Recipient: map[string]string{raw: raw}, Headers: map[string]string{"Cookie": raw}}, retrier.Exhausted, raw)
	// A failure counts as a round only once a probe has been delivered.
	f.answer = func(_ context.Context, m sink.Message) error { return map[string]error{raw: errDown}[m.ID] }
	f.rounds(1, dlq.Recovery{})
	second := f.park("second")
	f.fail(errDown)
	must(f.Replay(t.Context(), second))
	must(f.Replay(t.Context(), first))
	must(f.Discard(t.Context(), must(f.Replay(t.Context(), second)).NewID))
	must(f.Park(t.Context(), "mail", sink.Message{}, dlq.Failure{Reason: retrier.Panic}))
	double := must(f.store.Get(t.Context(), []dlq.ID{must(dlq.ParseID(f.park("double")))}))[0].Record
	must(f.store.Add(t.Context(), dlq.AddRequest{Sink: "orders", Key: dlq.Key{Writer: "w", Seq: 1}, Records: []dlq.Record{double, {At: time.Unix(9, 0).UTC(), Data: []byte(raw)}}}))
	f.park("last")
	return f
}

// renumbered replaces each id by the order in which it first appears.
func renumbered(export string) string {
	numbers := map[string]int{}
	return regexp.MustCompile(`"\d{10,}-\d+"`).ReplaceAllStringFunc(export, func(id string) string {
		if numbers[id] == 0 {
			numbers[id] = len(numbers) + 1
		}
		return fmt.Sprint(numbers[id])
	})
}

func (f *fixture) load(text string, opts dlq.CopyOptions) (dlq.Copied, error) {
	return f.Import(f.t.Context(), io.MultiReader(strings.NewReader(text)), opts)
}

func TestImportAndCopyChangeNothingButIDs(t *testing.T) {
	source := richFixture(t)
	export := source.export()
	for _, field := range []string{"body_base64", "headers_base64", "message_id_base64", "replay_of", "rounds", "lineage_discarded", "raw_base64"} {
		equal(t, "the export has "+field, strings.Contains(export, `"`+field+`"`), true)
	}
	for name, copyTo := range map[string]func(*fixture) (dlq.Copied, error){
		"import": func(f *fixture) (dlq.Copied, error) { return f.load(export, dlq.CopyOptions{}) },
		"import from Windows": func(f *fixture) (dlq.Copied, error) {
			return f.load("\ufeff"+strings.ReplaceAll(export, "\n", "\r\n\r\n"), dlq.CopyOptions{})
		},
		"copy": func(f *fixture) (dlq.Copied, error) { return f.CopyFrom(t.Context(), source.Queue, dlq.CopyOptions{}) },
	} {
		// An earlier run may have stopped after any line.
		for done := range int64(11) {
			target := newFixture(t)
			must(target.load(strings.Join(strings.SplitAfter(export, "\n")[:done], ""), dlq.CopyOptions{}))
			equal(t, name, must(copyTo(target)), dlq.Copied{Total: 10, Imported: 10 - done, Skipped: done})
			equal(t, name, renumbered(target.export()), renumbered(export))
		}
	}
}

func TestALineageWithoutItsFirstEntryStaysTogether(t *testing.T) {
	source, target := newFixture(t), newFixture(t)
	id := source.park("m")
	source.fail(errDown)
	must(source.Replay(t.Context(), id))
	must(source.Replay(t.Context(), id))
	must(source.Discard(t.Context(), id))
	must(target.load(source.export(), dlq.CopyOptions{}))
	equal(t, "bulk replay", tally(must(target.ReplayAll(t.Context(), dlq.Bulk{Sink: "orders", All: true}))), "matched 1 delivered 0 failed 0 skipped 1 ")
}

const goodLine = `{"sink":"orders","at":"2027-01-01T00:00:00Z","body":"x"}` + "\n"

func TestABadLineIsNamedAndNothingIsImported(t *testing.T) {
	for line, mention := range map[string]string{
		`{"sink":"orders"`:                                          "does not end",
		`[{"sink":"orders"}]`:                                       "one JSON object",
		`{"sink":"orders"} x`:                                       "text follows",
		`{"sink":"orders","bdy":"x"}`:                               `unknown field "bdy"`,
		`{"sink":"orders","body":{"a":1}}`:                          "body holds a JSON object",
		`{"at":"2027-01-01"}`:                                       "sink is missing",
		`{"sink":"orders"}`:                                         "at is missing",
		`{"sink":"orders","at":"01/02/2027"}`:                       "could be",
		`{"sink":"orders","at":"1969-01-02"}`:                       "1970",
		`{"sink":"orders","at":"2027-01-01","reason":"x"}`:          "not a reason",
		`{"sink":"orders","body":"a","body_base64":"Yg=="}`:         "keep one",
		`{"sink":"orders","body_base64":"!"}`:                       "base64",
		`{"sink":"orders","masked":true}`:                           "output of export",
		`{"sink":"orders","at":"2027-01-01","body_truncated":true}`: "output of export",
		"{\"sink\":\"orders\",\"body\":\"\xe9\"}":                   "not UTF-8",
	} {
		f := newFixture(t)
		_, err := f.load(goodLine+"\n"+line, dlq.CopyOptions{})
		refused(t, err, dlq.ErrInvalidArgument, mention)
		refused(t, err, dlq.ErrInvalidArgument, "line 3: ")
		equal(t, "count", f.count(), 0)
	}
}

func TestImportRefusals(t *testing.T) {
	f := newFixture(t, memdlq.WithMaxLen(2))
	f.park("other")
	got, err := f.load(goodLine, dlq.CopyOptions{})
	refused(t, err, dlq.ErrInvalidArgument, "1 other items")
	equal(t, "others", got.Others, 1)
	_, err = f.load(goodLine+goodLine, dlq.CopyOptions{Merge: true})
	refused(t, err, dlq.ErrOverflow, "limit of 2")
	_, err = f.CopyFrom(t.Context(), newFixtureOn(t, f.store, dlq.Options{}).Queue, dlq.CopyOptions{Merge: true})
	refused(t, err, dlq.ErrInvalidArgument, "same store")
	_, err = f.load(`{"sink":"a","at":"2027-01-01","replay_of":"1-1"}`+"\n"+`{"sink":"a","at":"2027-01-01","id":"1-1"}`, dlq.CopyOptions{Merge: true})
	refused(t, err, dlq.ErrInvalidArgument, "oldest first")
	equal(t, "count", f.count(), 1)
	equal(t, "merged", must(f.load(goodLine, dlq.CopyOptions{Merge: true})).Imported, 1)
	equal(t, "merged again", must(f.load(goodLine, dlq.CopyOptions{Merge: true})).Imported, 0)
}

func FuzzImportLine(f *testing.F) {
	f.Add(goodLine)
	f.Add(`{"id":"1-1","sink":"a","at":"31 Jan 2027","headers_base64":{"/w==":"AA=="},"history":[{"at":"2027-01-01","error":"x"}],"rounds":2}`)
	f.Add(`{"sink":"a","damaged":true,"raw_base64":"AQ=="}`)
	f.Fuzz(func(t *testing.T, text string) {
		first, second := newFixture(t), newFixture(t)
		got, err := first.Import(context.Background(), strings.NewReader(text), dlq.CopyOptions{})
		if err != nil {
			refused(t, err, dlq.ErrInvalidArgument, "line ")
			equal(t, "export after a refusal", first.export(), "")
			return
		}
		equal(t, "imported again", must(first.Import(context.Background(), strings.NewReader(text), dlq.CopyOptions{})), dlq.Copied{Total: got.Total, Skipped: got.Total})
		must(second.Import(context.Background(), strings.NewReader(first.export()), dlq.CopyOptions{}))
		equal(t, "round trip", renumbered(second.export()), renumbered(first.export()))
	})
}

func TestImportNeitherJoinsNorSplitsLineages(t *testing.T) {
	const (
		first  = `{"id":"1-1","sink":"orders","at":"2027-01-01","message_id":"a"}` + "\n"
		copied = `{"id":"1-1","sink":"orders","at":"2027-01-01","message_id":"b"}` + "\n"
		replay = `{"id":"2-1","sink":"orders","at":"2027-01-02","message_id":"a","replay_of":"1-1"}` + "\n"
	)
	f := newFixture(t)
	_, err := f.load(first+copied+replay, dlq.CopyOptions{})
	refused(t, err, dlq.ErrInvalidArgument, `line 1: a later item also has the id "1-1"`)

	must(f.load(replay, dlq.CopyOptions{}))
	must(f.load(first+replay, dlq.CopyOptions{}))
	must(f.ReplayAll(t.Context(), dlq.Bulk{Sink: "orders", All: true}))
	sameList(t, "sent", f.sentIDs(), "a")
}
