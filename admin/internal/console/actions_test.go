package console_test

import (
	"encoding/json"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/sink"
)

func TestEditSendsOnlyWhatChanged(t *testing.T) {
	for name, c := range map[string]struct {
		stored, posted, want string
		edited               []string
	}{
		"untouched mixed line ends": {"a\nb\r\nc\r", "a\r\nb\r\nc\r\n", "a\nb\r\nc\r", []string{"subject"}},
		"edited LF":                 {"a\nb", "a\r\nc", "a\nc", []string{"subject", "body"}},
		"edited CRLF":               {"a\r\nb", "a\r\nc", "a\r\nc", []string{"subject", "body"}},
		"emptied":                   {"a", "", "", []string{"subject", "body"}},
		"untouched binary":          {"\x00\xff", "", "\x00\xff", []string{"subject"}},
		"replaced binary":           {"\x00\xff", "text", "text", []string{"subject", "body"}},
		"untouched huge":            {strings.Repeat("x", 1<<20), "", strings.Repeat("x", 1<<20), []string{"subject"}},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t)
			id := s.Park(sink.Message{Subject: "old", Body: []byte(c.stored), Headers: map[string]string{"Authorization": "Bearer kept"}}, "refused")
			s.signIn(manageToken).post("edit?id="+id, url.Values{
				"subject": {"new"}, "body": {c.posted}, "headers.0": {""}, "headers.name": {""}, "headers.value": {""},
			}).want(http.StatusOK, "Delivered")
			if m := s.Received()[0]; string(m.Body) != c.want || m.Subject != "new" || m.Headers["Authorization"] != "Bearer kept" {
				t.Errorf("sent %.40q", m)
			}
			if e := s.Audited()[0]; e.Actor != "token:management" || !slices.Equal(e.Edited, c.edited) {
				t.Errorf("the audit line is %+v", e)
			}
		})
	}
}

func TestRefusedEditKeepsWhatWasTyped(t *testing.T) {
	s := newSite(t)
	edit := "edit?id=" + s.Park(sink.Message{Subject: "old", Headers: map[string]string{"Authorization": "Bearer kept"}}, "refused")
	u := s.signIn(manageToken)
	u.post(edit, url.Values{"subject": {"old"}}).want(http.StatusBadRequest, "changes nothing")
	u.post(edit, url.Values{"body": {"my work"}, "headers.0": {"***"}}).want(http.StatusBadRequest, "is masked", "my work")
	u.post(edit, url.Values{"recipient.name": {""}, "recipient.value": {"my work"}}).want(http.StatusBadRequest, "no name", "my work")
	u.post(edit, url.Values{"headers.name": {"A", "A"}, "headers.value": {"1", "2"}}).want(http.StatusBadRequest, "given twice")
	u.post(edit, url.Values{"body": {strings.Repeat("x", 8<<20)}}).want(http.StatusRequestEntityTooLarge, "8 MiB")
	if sent := s.Received(); len(sent) > 0 {
		t.Errorf("sent %q", sent)
	}
}

// confirm opens a confirmation, and returns the URL of its run.
func (u *user) confirm(query, heading string) string {
	u.Helper()
	return u.get("bulk?"+query).want(http.StatusOK, "<h1>"+heading+"</h1>").find(`id="run" action="(.*?)"`)[0]
}

// finish performs a run at full speed, and returns its last line.
func (u *user) finish(run string) (last struct {
	dlq.Summary
	Error string
},
) {
	u.Helper()
	lines := strings.Split(strings.TrimSpace(u.post(run, url.Values{"rate": {"0"}}).want(http.StatusOK, `"ended":true`).html), "\n")
	if err := json.Unmarshal([]byte(lines[len(lines)-1]), &last); err != nil {
		u.Fatal(err)
	}
	return last
}

func TestRunCoversOnlyWhatWasCounted(t *testing.T) {
	s := newSite(t)
	s.ParkMany(3, "refused")
	u := s.signIn(manageToken)
	run := u.confirm("action=discard&sink=orders&all=true", "Discard 3 messages")
	s.WantDepth(3)
	s.ParkMany(2, "refused")
	if got := u.finish(run); got.Discarded != 3 {
		t.Errorf("the run ended as %+v", got)
	}
	s.WantDepth(2)
	if e := s.Audited()[1]; e.Actor != "token:management" || e.Counts["discarded"] != 3 {
		t.Errorf("the audit line is %+v", e)
	}

	// An age is fixed at the count, or items would grow old enough while the page is open.
	s.Load(dlq.Item{Sink: "orders", At: time.Now().Add(-3 * time.Hour)})
	run = u.confirm("action=discard&sink=orders&until=2h", "Discard 1 message")
	until := must(time.Parse(time.RFC3339, must(url.Parse(run))(t).Query().Get("until")))(t)
	if got := u.finish(run); got.Discarded != 1 || time.Since(until) < 2*time.Hour {
		t.Errorf("the run until %s ended as %+v", until, got)
	}
}

func TestBadRunsChangeNothing(t *testing.T) {
	s := newSite(t)
	id := s.Park(sink.Message{}, "refused")
	u := s.signIn(manageToken)
	for query, want := range map[string]string{
		"action=discard&sink=orders":                     "needs a filter, or all",
		"action=discard&sink=orders&error=+":             "needs a filter, or all",
		"action=discard&sink=orders&all=true&error=ref":  "not both",
		"action=discard&error=ref&id=" + id:              "not both",
		"action=purge&sink=orders&all=true":              "must be replay, discard, cancel or send-now",
		"action=discard" + strings.Repeat("&id="+id, 51): "over the limit of 50",
	} {
		u.get("bulk?"+query).want(http.StatusBadRequest, want)
		r := u.post("run?through="+id+"&"+query, nil)
		r.want(r.StatusCode, want)
	}
	u.post("run?action=discard&sink=orders&all=true", nil).want(http.StatusBadRequest, "not counted first")
	for _, rate := range []string{"", "-1", "fast", "NaN"} {
		u.post("run?action=replay&id="+id, url.Values{"rate": {rate}}).want(http.StatusBadRequest, "0 for no limit")
	}
	u.post("stop", url.Values{"run": {"on another replica"}}).want(http.StatusOK, "false")
	s.WantDepth(1)
}

func TestRunSaysWhyItEndedEarly(t *testing.T) {
	s := newSite(t)
	s.ParkMany(200, "refused")
	s.Load(dlq.Item{Sink: "retired", At: time.Now()})
	s.Down.Store(true)
	u := s.signIn(manageToken)
	if got := u.finish(u.confirm("action=replay&sink=orders&all=true", "Replay 200 messages")); got.Stopped != dlq.StopSinkDown {
		t.Errorf("with the sink down, the run ended as %+v", got)
	}
	for _, query := range []string{"sink=retired&all=true", "id=" + s.Newest("retired").ID} {
		if got := u.finish(u.confirm("action=replay&"+query, "Replay 1 message")); !strings.Contains(got.Error, "not configured") {
			t.Errorf("with no such sink, the run ended as %+v", got)
		}
	}
}

func TestSelectedRowsSendEachLineageOnce(t *testing.T) {
	s := newSite(t)
	ids := append(s.ParkMany(3, "refused"), s.LoadDamaged(), "1-1")
	s.Down.Store(true)
	edited := must(s.Parsec.DLQ().EditAndReplay(t.Context(), ids[0], dlq.Patch{Subject: new("Corrected")}))(t)
	s.Down.Store(false)
	u := s.signIn(manageToken)
	run := u.confirm(url.Values{"action": {"replay"}, "id": append(ids, edited.NewID)}.Encode(), "Replay 4 messages")
	must(s.Parsec.DLQ().Discard(t.Context(), ids[2]))(t)
	if got := u.finish(run); got.Done != 4 || got.Delivered != 2 || got.Skipped != 2 {
		t.Errorf("the run ended as %+v", got)
	}
	var subjects []string
	for _, m := range s.Received()[1:] {
		subjects = append(subjects, m.Subject)
	}
	if slices.Sort(subjects); !slices.Equal(subjects, []string{"Corrected", "Order 1"}) {
		t.Errorf("sent %q", subjects)
	}
	s.WantDepth(1)
}

func TestAnEditCannotStoreAMaskedAddress(t *testing.T) {
	s := newSite(t)
	edit := "edit?id=" + s.Park(sink.Message{Recipient: map[string]string{"webhook_url": "https://example.com/s3cret"}}, "refused")
	u := s.signIn(manageToken)
	for _, masked := range []string{"https://example.com/***", "https://example.org/***", "***"} {
		u.post(edit, url.Values{"recipient.0": {masked}}).want(http.StatusBadRequest, "recipient.webhook_url is masked")
	}
}
