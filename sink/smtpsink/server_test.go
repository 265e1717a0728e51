package smtpsink_test

import (
	"bytes"
	"crypto/tls"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/emersion/go-sasl"
	"github.com/emersion/go-smtp"
	"go.uber.org/goleak"

	"github.com/parsec/parsec/sink"
	"github.com/parsec/parsec/sink/smtpsink"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const password = "hunter22"

type received struct {
	from, to, user string
	encrypted      bool
	content        []byte
}

// server is a mail server that keeps what it receives. Set its options before start.
type server struct {
	mode      smtpsink.TLSMode
	mechanism string
	utf8      bool
	discard   bool
	// on is called at AUTH, MAIL, RCPT and after DATA's content, with the count of that step from 1.
	on func(step string, n int, conn net.Conn) error

	mu    sync.Mutex
	steps map[string]int
	conns []net.Conn
	mails []received
}

// start listens, and returns the config that reaches s.
func (s *server) start(tb testing.TB) smtpsink.Config {
	tb.Helper()
	certified := httptest.NewTLSServer(nil) // for its loopback certificate
	certified.Close()
	listener, err := new(net.ListenConfig).Listen(tb.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		tb.Fatal(err)
	}
	cfg := smtpsink.Config{
		Host: "127.0.0.1", Port: listener.Addr().(*net.TCPAddr).Port, TLS: s.mode,
		TLSConfig: certified.Client().Transport.(*http.Transport).TLSClientConfig,
		Username:  "shop", Password: password, From: "Shop <shop@example.com>",
	}
	s.steps = map[string]int{}
	srv := smtp.NewServer(smtp.BackendFunc(func(c *smtp.Conn) (smtp.Session, error) { return &session{server: s, conn: c}, nil }))
	srv.ErrorLog, srv.AllowInsecureAuth, srv.EnableSMTPUTF8, srv.MaxLineLength = log.New(io.Discard, "", 0), true, s.utf8, 1000
	listener = &notingListener{listener, s}
	switch certificate := (&tls.Config{Certificates: certified.TLS.Certificates}); s.mode {
	case smtpsink.ImplicitTLS:
		listener = tls.NewListener(listener, certificate)
	case smtpsink.NoTLS:
	default:
		srv.TLSConfig = certificate
	}
	var serving sync.WaitGroup
	serving.Go(func() { _ = srv.Serve(listener) })
	tb.Cleanup(func() {
		_ = listener.Close()
		serving.Wait()
		s.hangUp()
	})
	return cfg
}

type notingListener struct {
	net.Listener
	server *server
}

func (l *notingListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err == nil {
		l.server.mu.Lock()
		defer l.server.mu.Unlock()
		l.server.conns = append(l.server.conns, conn)
	}
	return conn, err
}

func (s *server) hangUp() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, conn := range s.conns {
		_ = conn.Close()
	}
}

// want checks the counts so far, and returns the mails.
func (s *server) want(t *testing.T, mails, conns int) []received {
	t.Helper()
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.mails) != mails || len(s.conns) != conns {
		t.Fatalf("%d mails on %d connections, want %d on %d", len(s.mails), len(s.conns), mails, conns)
	}
	return slices.Clone(s.mails)
}

type session struct {
	server *server
	conn   *smtp.Conn
	mail   received
}

func (s *session) step(name string) error {
	s.server.mu.Lock()
	s.server.steps[name]++
	n := s.server.steps[name]
	s.server.mu.Unlock()
	if s.server.on == nil {
		return nil
	}
	return s.server.on(name, n, s.conn.Conn())
}

func (s *session) AuthMechanisms() []string {
	if s.server.mechanism != "" {
		return []string{s.server.mechanism}
	}
	return []string{sasl.Plain}
}

func (s *session) Auth(mechanism string) (sasl.Server, error) {
	check := func(_, user, given string) error {
		if err := s.step("AUTH"); err != nil {
			return err
		}
		if given != password {
			return &smtp.SMTPError{Code: 535, EnhancedCode: smtp.EnhancedCode{5, 7, 8}, Message: "wrong password " + given}
		}
		s.mail.user = user
		return nil
	}
	if mechanism == sasl.Login {
		return &login{check: check}, nil
	}
	if mechanism == "XOAUTH2" {
		return &xoauth2{check: check}, nil
	}
	return sasl.NewPlainServer(check), nil
}

// login is the server's side of AUTH LOGIN, which go-sasl lacks.
type login struct {
	check   sasl.PlainAuthenticator
	answers []string
}

func (l *login) Next(answer []byte) (challenge []byte, done bool, err error) {
	if l.answers = append(l.answers, string(answer)); len(l.answers) < 3 {
		return []byte([]string{"Username:", "Password:"}[len(l.answers)-1]), false, nil
	}
	return nil, true, l.check("", l.answers[1], l.answers[2])
}

// xoauth2 takes the password as the token. As Gmail does, it sends a challenge before a refusal.
type xoauth2 struct {
	check   sasl.PlainAuthenticator
	refusal error
}

func (x *xoauth2) Next(answer []byte) (challenge []byte, done bool, err error) {
	if x.refusal != nil {
		return nil, true, x.refusal
	}
	user, token, _ := strings.Cut(strings.TrimPrefix(string(answer), "user="), "\x01auth=Bearer ")
	if x.refusal = x.check("", user, strings.TrimSuffix(token, "\x01\x01")); x.refusal != nil {
		return []byte(`{"status":"401"}`), false, nil
	}
	return nil, true, nil
}

// count returns how often a step was reached.
func (s *server) count(step string) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.steps[step]
}

func (s *session) Mail(from string, _ *smtp.MailOptions) error {
	s.mail.from = from
	_, s.mail.encrypted = s.conn.TLSConnectionState()
	return s.step("MAIL")
}

func (s *session) Rcpt(to string, _ *smtp.RcptOptions) error {
	s.mail.to = strings.TrimSpace(s.mail.to + " " + to)
	return s.step("RCPT")
}

func (s *session) Data(r io.Reader) (err error) {
	if s.server.discard {
		_, err = io.Copy(io.Discard, r)
		return err
	}
	var content bytes.Buffer
	if _, err = content.ReadFrom(r); err != nil {
		return err
	}
	s.mail.content = content.Bytes()
	s.server.mu.Lock()
	s.server.mails = append(s.server.mails, s.mail)
	s.server.mu.Unlock()
	return s.step("DATA")
}

func (s *session) Reset()        { s.mail = received{user: s.mail.user} }
func (s *session) Logout() error { return nil }

func open(tb testing.TB, cfg smtpsink.Config) *smtpsink.Sink {
	tb.Helper()
	s, err := smtpsink.New("email", cfg)
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() { _ = s.Close() })
	return s
}

func to(address string) sink.Message {
	return sink.Message{ID: "invoice-88", Recipient: map[string]string{"address": address}, Subject: "Invoice 88", Body: []byte("Paid.\r\n")}
}

func toAda() sink.Message { return to("ada@example.com") }
