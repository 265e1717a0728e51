package smtpsink_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/emersion/go-smtp"

	"github.com/parsec/parsec/internal/errcode"
	"github.com/parsec/parsec/sink/internal/sinktest"
	"github.com/parsec/parsec/sink/smtpsink"
)

func reply(code int) error {
	return &smtp.SMTPError{Code: code, EnhancedCode: smtp.EnhancedCode{code / 100, 3, 0}, Message: "try later"}
}

// at runs act the n-th time that a server reaches step.
func at(step string, n int, act func(net.Conn) error) func(string, int, net.Conn) error {
	return func(gotStep string, gotN int, conn net.Conn) error {
		if gotStep == step && gotN == n {
			return act(conn)
		}
		return nil
	}
}

// stall says nothing until the client hangs up.
func stall(conn net.Conn) error {
	_, _ = io.Copy(io.Discard, conn)
	return io.EOF
}

func TestInvalidConfigNamesTheFieldAndNoSecret(t *testing.T) {
	for want, change := range map[string]func(*smtpsink.Config){
		"Host is empty": func(c *smtpsink.Config) { c.Host = "" },
		"Host must":     func(c *smtpsink.Config) { c.Host = "smtp://shop:" + password + "@mail.example:25" },
		"Port":          func(c *smtpsink.Config) { c.Port = 65536 },
		"TLS":           func(c *smtpsink.Config) { c.TLS = "ssl" },
		"From":          func(c *smtpsink.Config) { c.From = "" },
		"Timeout":       func(c *smtpsink.Config) { c.Timeout = -1 },
		"Username":      func(c *smtpsink.Config) { c.Username = "" },
		"Hello":         func(c *smtpsink.Config) { c.Hello = "a\r\nb" },
		"unencrypted":   func(c *smtpsink.Config) { c.TLS = smtpsink.NoTLS },
	} {
		cfg := smtpsink.Config{Host: "mail.example", From: "shop@example.com", Username: "shop", Password: password}
		change(&cfg)
		_, err := smtpsink.New("email", cfg)
		if !errors.Is(err, errcode.ConfigInvalid) || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), password) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestEachModeSignsInAndReusesItsConnection(t *testing.T) {
	for _, srv := range []*server{{}, {mode: "STARTTLS", mechanism: "LOGIN"}, {mode: smtpsink.ImplicitTLS}, {mode: smtpsink.NoTLS}} {
		s := open(t, srv.start(t))
		sinktest.Deliver(t, s, toAda())
		sinktest.Deliver(t, s, toAda())
		for _, got := range srv.want(t, 2, 1) {
			if got.user != "shop" || got.from != "shop@example.com" || got.to != "ada@example.com" || got.encrypted != (srv.mode != smtpsink.NoTLS) {
				t.Errorf("mode %q: %+v", srv.mode, got)
			}
		}
	}
}

func TestNothingIsSentWithoutTrustedTLSAndSignIn(t *testing.T) {
	for _, c := range []struct {
		srv    *server
		change func(*smtpsink.Config)
		text   string
	}{
		{&server{mode: smtpsink.NoTLS}, func(c *smtpsink.Config) { c.TLS = "" }, "does not offer STARTTLS"},
		{&server{}, func(c *smtpsink.Config) { c.TLSConfig = nil }, "ca_file"},
		{&server{mode: smtpsink.ImplicitTLS}, func(c *smtpsink.Config) { c.TLSConfig = nil }, "certificate"},
		{&server{}, func(c *smtpsink.Config) { c.Password = "hunter23" }, "smtp send: 535 5.7.8 wrong password ***"},
		{&server{mechanism: "XOAUTH2"}, func(*smtpsink.Config) {}, "XOAUTH2"},
	} {
		cfg := c.srv.start(t)
		c.change(&cfg)
		sinktest.WantFailure(t, open(t, cfg).Send(t.Context(), toAda()), false, c.text)
		c.srv.want(t, 0, 1)
	}
}

func TestReplyDecidesTheOutcome(t *testing.T) {
	for step, want := range map[string]struct{ mails, conns int }{"RCPT": {2, 1}, "DATA": {3, 1}} {
		for _, code := range []int{451, 550} {
			srv := &server{on: at(step, 2, func(net.Conn) error { return reply(code) })}
			s := open(t, srv.start(t))
			sinktest.Deliver(t, s, toAda())
			sinktest.WantFailure(t, s.Send(t.Context(), toAda()), code == 550, fmt.Sprintf(": %d %d.3.0 try later", code, code/100))
			sinktest.Deliver(t, s, toAda())
			srv.want(t, want.mails, want.conns)
		}
	}
}

func TestAStaleConnectionCostsNoAttempt(t *testing.T) {
	t.Parallel()
	for name, on := range map[string]func(string, int, net.Conn) error{
		"closed while idle": nil,
		"421":               at("MAIL", 2, func(net.Conn) error { return reply(421) }),
		"451":               at("MAIL", 2, func(net.Conn) error { return reply(451) }),
		"554":               at("MAIL", 2, func(net.Conn) error { return reply(554) }),
		"closed at RCPT":    at("RCPT", 2, net.Conn.Close),
		"silent":            at("MAIL", 2, stall),
	} {
		t.Run(name, func(t *testing.T) {
			srv := &server{on: on}
			cfg := srv.start(t)
			cfg.Timeout = 6 * time.Second
			s := open(t, cfg)
			sinktest.Deliver(t, s, toAda())
			if on == nil {
				srv.hangUp()
			}
			sinktest.Deliver(t, s, toAda())
			srv.want(t, 2, 2)
		})
	}
}

func TestAMailThatMayHaveArrivedIsNotResentUnseen(t *testing.T) {
	for _, act := range []func(net.Conn) error{net.Conn.Close, func(net.Conn) error { return reply(421) }} {
		srv := &server{on: at("DATA", 2, act)}
		s := open(t, srv.start(t))
		sinktest.Deliver(t, s, toAda())
		sinktest.WantFailure(t, s.Send(t.Context(), toAda()), false, "smtp send: ")
		srv.want(t, 2, 1)
	}
}

// rawServer serves one connection. done is closed when serve has returned.
func rawServer(t *testing.T, serve func(net.Conn)) (cfg smtpsink.Config, done <-chan struct{}) {
	t.Helper()
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	served := make(chan struct{})
	go func() {
		defer close(served)
		if conn, err := listener.Accept(); err == nil {
			defer conn.Close()
			serve(conn)
		}
	}()
	return smtpsink.Config{Host: "127.0.0.1", Port: listener.Addr().(*net.TCPAddr).Port, From: "shop@example.com"}, served
}

func TestAServerThatNeverGreets(t *testing.T) {
	t.Parallel()
	for _, mode := range []smtpsink.TLSMode{smtpsink.StartTLS, smtpsink.ImplicitTLS} {
		cfg, _ := rawServer(t, func(conn net.Conn) { _ = stall(conn) })
		cfg.TLS, cfg.Timeout = mode, 100*time.Millisecond
		sinktest.WantFailure(t, open(t, cfg).Send(t.Context(), toAda()), false, "smtp send: no answer within 100ms")

		ctx, cancel := context.WithCancel(t.Context())
		cfg, closed := rawServer(t, func(conn net.Conn) { cancel(); _ = stall(conn) })
		cfg.TLS = mode
		if err := open(t, cfg).Send(ctx, toAda()); !errors.Is(err, context.Canceled) {
			t.Errorf("got %v, want the cancellation", err)
		}
		<-closed
	}
}

func TestAGreetingWithoutEndIsCutOff(t *testing.T) {
	cfg, closed := rawServer(t, func(conn net.Conn) {
		for err := error(nil); err == nil; {
			_, err = io.WriteString(conn, strings.Repeat("220-hello\r\n", 1000))
		}
	})
	sinktest.WantFailure(t, open(t, cfg).Send(t.Context(), toAda()), false, "exceed 1 MiB")
	<-closed
}

func TestCancellationClosesAPooledConnection(t *testing.T) {
	for _, step := range []string{"MAIL", "RCPT", "DATA"} {
		ctx, cancel := context.WithCancel(t.Context())
		closed := make(chan struct{})
		srv := &server{on: at(step, 2, func(conn net.Conn) error { defer close(closed); cancel(); return stall(conn) })}
		s := open(t, srv.start(t))
		sinktest.Deliver(t, s, toAda())
		if err := s.Send(ctx, toAda()); !errors.Is(err, context.Canceled) {
			t.Errorf("%s: got %v, want the cancellation", step, err)
		}
		<-closed
		sinktest.Deliver(t, s, toAda())
	}
}

func TestConcurrentSendsShareThePoolUntilClose(t *testing.T) {
	const senders, rounds = 16, 3
	var arrived [rounds]sync.WaitGroup
	for i := range arrived {
		arrived[i].Add(senders)
	}
	srv := &server{mode: smtpsink.NoTLS, on: func(step string, n int, _ net.Conn) error {
		if round := (n - 1) / senders; step == "DATA" && round < rounds {
			arrived[round].Done()
			arrived[round].Wait()
		}
		return nil
	}}
	cfg := srv.start(t)
	cfg.Concurrency = senders
	s := open(t, cfg)
	for range rounds {
		var wg sync.WaitGroup
		for range senders {
			wg.Go(func() {
				if err := s.Send(t.Context(), toAda()); err != nil {
					t.Error(err)
				}
			})
		}
		wg.Wait()
	}
	srv.want(t, senders*rounds, senders)
	if err := s.Close(); err != nil {
		t.Fatal(err)
	}
	sinktest.Deliver(t, s, toAda())
	sinktest.Deliver(t, s, toAda())
	srv.want(t, senders*rounds+2, senders+2)
}
