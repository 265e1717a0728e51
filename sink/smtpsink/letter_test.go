package smtpsink_test

import (
	"bytes"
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
	text, err := io.ReadAll(quotedprintable.NewReader(m.Body))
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
		"":                             "text/plain; charset=UTF-8",
		"application/json":             "text/plain; charset=UTF-8",
		"Text/HTML":                    "text/html; charset=UTF-8",
		"text/html; charset=Shift_JIS": "text/html; charset=Shift_JIS",
	} {
		m := toAda()
		m.Headers = map[string]string{"content-type": given}
		m.Body = []byte("Grüße \r\n.\r\nMAIL FROM:<x@example.com>\r\n\x00\xff=" + strings.Repeat("a", 5000) + "\r\n")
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
		"", "ada", "ada@example.com, eve@example.com", "ada@example.com\r\nRCPT TO:<eve@example.com>",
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
