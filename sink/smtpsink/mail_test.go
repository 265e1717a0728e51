package smtpsink_test

import (
	"bytes"
	"encoding/base64"
	"io"
	"maps"
	"mime"
	"mime/quotedprintable"
	"net"
	"net/mail"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/parsec/parsec/retrier"
	"github.com/parsec/parsec/sink"
	"github.com/parsec/parsec/sink/internal/sinktest"
	"github.com/parsec/parsec/sink/smtpsink"
)

func parse(t *testing.T, got received) (header mail.Header, body string) {
	t.Helper()
	m, err := mail.ReadMessage(bytes.NewReader(got.content))
	if err != nil {
		t.Fatal(err)
	}
	switch m.Header.Get("Content-Transfer-Encoding") {
	case "quoted-printable":
		m.Body = quotedprintable.NewReader(m.Body)
	case "base64":
		m.Body = base64.NewDecoder(base64.StdEncoding, m.Body)
	}
	text, err := io.ReadAll(m.Body)
	if err != nil {
		t.Fatal(err)
	}
	return m.Header, string(text)
}

// send delivers m to a server of its own.
func send(t *testing.T, m sink.Message) received {
	t.Helper()
	srv := &server{mode: smtpsink.NoTLS, utf8: true}
	sinktest.Deliver(t, open(t, srv.start(t)), m)
	return srv.want(t, 1, 1)[0]
}

func TestBodyAndItsType(t *testing.T) {
	for given, want := range map[string]string{
		"":                                 "text/plain; charset=UTF-8",
		"application/json":                 "application/json",
		`application/pdf; name="a  b.pdf"`: `application/pdf; name="a  b.pdf"`,
		"text/calendar; method=REQUEST":    "text/calendar; method=REQUEST",
		`image/png; name="é.png"`:          "image/png; name*=utf-8''%C3%A9.png",
		"Text/HTML":                        "Text/HTML; charset=UTF-8",
		"text/html; charset=Shift_JIS":     "text/html; charset=Shift_JIS",
	} {
		m := toAda()
		m.Headers = map[string]string{"content-type": given}
		m.Body = []byte("Grüße \r\n.\r\nMAIL FROM:<x@example.com>\r\n\x00\xff=" + strings.Repeat("a", 5000) + "\nLF\rCR \n\n.no line break ")
		if header, body := parse(t, send(t, m)); !slices.Equal(header["Content-Type"], []string{want}) || body != string(m.Body) {
			t.Errorf("%q: sent as %q with body %.80q", given, header["Content-Type"], body)
		}
	}
}

func TestSubjectReadsAsWritten(t *testing.T) {
	long := strings.Repeat("a", 2000)
	for given, want := range map[string]string{
		"Grüße": "Grüße", "": "", long: long, "é" + long: "é" + long, "=?utf-8?q?x?=": "=?utf-8?q?x?=",
		"Hi\r\nBcc: eve@example.com\r\n\r\nbody": "Hi Bcc: eve@example.com body",
	} {
		m := toAda()
		m.Subject = given
		header, _ := parse(t, send(t, m))
		if got, err := new(mime.WordDecoder).DecodeHeader(header.Get("Subject")); err != nil || got != want {
			t.Errorf("subject %.40q reads %.40q, %v", given, got, err)
		}
	}
}

func TestAMessageAddsNoHeaderButItsOwn(t *testing.T) {
	m := to(`"Ada, L." <ada@example.com>`)
	m.ID, m.Subject = "1>\r\nBcc: eve@example.com", "Hi\nCc: eve@example.com"
	m.Headers = map[string]string{
		"X-Order": "88\r\nBcc: eve@example.com", "reply-to": "Zoë <help@example.com>",
		"from": "eve@example.com", "Message-ID": "<2@example.com>", "subject": "other", "Content-Transfer-Encoding": "base64",
	}
	got := send(t, m)
	header, body := parse(t, got)
	want := []string{"Content-Transfer-Encoding", "Content-Type", "Date", "From", "Message-Id", "Mime-Version", "Reply-To", "Subject", "To", "X-Order"}
	if names := slices.Sorted(maps.Keys(header)); !slices.Equal(names, want) || got.to != "ada@example.com" || body != string(m.Body) {
		t.Errorf("to %s:\n%s", got.to, got.content)
	}
	for name, values := range header {
		if len(values) != 1 {
			t.Errorf("%s is %q", name, values)
		}
	}
	replyTo, err := mail.ParseAddress(header.Get("Reply-To"))
	if err != nil || replyTo.Name != "Zoë" || header.Get("From") != `"Shop" <shop@example.com>` || !strings.HasPrefix(header.Get("Message-Id"), "<msg_") {
		t.Errorf("%v in:\n%s", err, got.content)
	}
}

func TestABadAddressOrHeaderIsTerminalAndNothingIsSent(t *testing.T) {
	srv := &server{}
	s := open(t, srv.start(t))
	for _, address := range []string{
		"", "ada", "ada@example.com, eve", "nobody:;", "ada@example.com\r\nRCPT TO:<eve@example.com>",
		"\"a\r\nb\"@example.com", "Ada\r\nBcc: eve@example.com <ada@example.com>", "a\x00@example.com", strings.Repeat("a", 300) + "@example.com",
	} {
		sinktest.WantFailure(t, s.Send(t.Context(), to(address)), true, "recipient.address")
	}
	for name, value := range map[string]string{
		"X\r\nBcc": "eve@example.com", "Bcc: eve@example.com, X": "", "": "x", "Bcc ": "eve@example.com",
		"bcc": "eve@example.com", "TO": "eve@example.com", "Cc": "eve@example.com", "Resent-To": "eve@example.com",
		"Reply-To": "nobody", "X-Long": strings.Repeat("a", 1000),
		"Content-Type": "multipart/mixed; boundary=x", "content-type": "text/plain; charset*=utf-8''a%0D%0ABcc",
	} {
		m := toAda()
		m.Headers = map[string]string{name: value}
		sinktest.WantFailure(t, s.Send(t.Context(), m), true, "header")
	}
	srv.want(t, 0, 0)
}

func TestInternationalAddresses(t *testing.T) {
	for given, want := range map[string]string{"ada@bücher.example": "ada@xn--bcher-kva.example", "zoë@example.com\n": "zoë@example.com"} {
		if got := send(t, to(given)).to; got != want {
			t.Errorf("%q went to %q", given, got)
		}
	}
	sinktest.WantFailure(t, open(t, new(server).start(t)).Send(t.Context(), to("zoë@example.com")), true, "SMTPUTF8")
}

func TestARetryKeepsTheMessageID(t *testing.T) {
	for id, prefix := range map[string]string{"invoice-88": "<invoice-88@example.com>", "": "<msg_", "a b@c": "<msg_"} {
		srv := &server{on: at("DATA", 1, func(net.Conn) error { return reply(451) })}
		r, err := retrier.New(open(t, srv.start(t)), retrier.Config{BaseBackoff: time.Millisecond})
		if err != nil {
			t.Fatal(err)
		}
		m := toAda()
		m.ID = id
		sinktest.Deliver(t, r, m)
		got := srv.want(t, 2, 1)
		first, _ := parse(t, got[0])
		second, _ := parse(t, got[1])
		if sent := first.Get("Message-Id"); sent != second.Get("Message-Id") || !strings.HasPrefix(sent, prefix) {
			t.Errorf("id %q was sent as %q, then %q", id, sent, second.Get("Message-Id"))
		}
	}
}

func TestListsAndName(t *testing.T) {
	m := toAda()
	m.Recipient = map[string]string{
		"address": `ada@example.com, "Bo, B." <bo@example.com>`, "name": "Ada\r\nLövelace", "CC": "cy@example.com,\n ada@example.com",
		"bcc": "di@example.com", "customer": "cus_1", "email": "ada@example.com",
	}
	got := send(t, m)
	header, _ := parse(t, got)
	people, err := header.AddressList("To")
	if err != nil || len(people) != 2 || people[0].Name != "Ada Lövelace" || people[1].Name != "Bo, B." ||
		header.Get("Cc") != "<cy@example.com>, <ada@example.com>" || bytes.Contains(got.content, []byte("di@")) ||
		got.to != "ada@example.com bo@example.com cy@example.com di@example.com" {
		t.Errorf("%v, to %s:\n%s", err, got.to, got.content)
	}
}

func TestAFinishedMailIsSentAsItIs(t *testing.T) {
	const head = "From: a@example.com\r\nTo: ada@example.com\r\n"
	const rest = "Content-Type: multipart/mixed;\r\n boundary=b\r\n\r\n--b\r\n\r\n.Grüße\r\nBcc: text\r\n--b--\r\n"
	for _, given := range []string{head + rest, "\ufeff" + strings.ReplaceAll(head+rest, "\r\n", "\n"), head + "BCC: Di\r\n <di@example.com>\r\n" + rest} {
		m := toAda()
		m.Recipient["bcc"], m.Headers, m.Body = "di@example.com", map[string]string{"Content-Type": "message/rfc822"}, []byte(given)
		if got := send(t, m); string(got.content) != head+rest || got.to != "ada@example.com di@example.com" {
			t.Errorf("to %s:\n%q", got.to, got.content)
		}
	}
}

func TestCheckRefusesWhatSendWould(t *testing.T) {
	srv := &server{}
	s := open(t, srv.start(t))
	with := func(key, value string) sink.Message {
		m := toAda()
		m.Recipient[key] = value
		return m
	}
	finished := func(body string) sink.Message {
		m := toAda()
		m.Headers, m.Body = map[string]string{"Content-Type": "message/rfc822"}, []byte(body)
		return m
	}
	traits := sink.TraitsOf(s)
	for want, m := range map[string]sink.Message{
		"no recipient.address": {},
		"recipient.cc":         with("cc", "nobody"),
		"recipient.to":         with("to", "bo@example.com"),
		"recipient.Reply-To":   with("Reply-To", "bo@example.com"),
		"not a finished mail":  finished("Dear Ada,\n"),
		"recipient.bcc":        finished("Bcc: di@example.com\n\nHello"),
		"line 3":               finished("To: ada@example.com\n\n" + strings.Repeat("a", 999)),
	} {
		sinktest.WantFailure(t, traits.Check(m), false, want)
		sinktest.WantFailure(t, s.Send(t.Context(), m), true, want)
	}
	if err := traits.Check(toAda()); err != nil || !traits.OneAddress || traits.Concurrency != 3 {
		t.Errorf("traits %+v, %v", traits, err)
	}
	srv.want(t, 0, 0)
}
